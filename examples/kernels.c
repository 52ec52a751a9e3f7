/* Verifies four rows of the delta rule, then rolls the state back to the first two. */
#include <stdio.h>

#include "gander/kernels.h"

enum { ROWS = 4, SIZE = 2 };

int main(void)
{
    /* With no decay and a beta of 1, each row stores its value under its key. */
    const float keys[ROWS][SIZE] = {{1, 0}, {0, 1}, {1, 0}, {0, 1}};
    const float values[ROWS][SIZE] = {{1, 2}, {3, 4}, {5, 6}, {7, 8}};
    const float g[ROWS] = {0}, beta[ROWS] = {1, 1, 1, 1};
    float out[ROWS][SIZE] = {{0}}, trace[ROWS][2 * SIZE + 1], state[SIZE][SIZE] = {{0}};

    const gander_delta_args verify = {
        .batch = {.sequences = 1, .rows = ROWS},
        .key_heads = 1,
        .value_heads = 1,
        .key_size = SIZE,
        .value_size = SIZE,
        .q = gander_dense(keys, GANDER_FLOAT32, 1, SIZE),
        .k = gander_dense(keys, GANDER_FLOAT32, 1, SIZE),
        .v = gander_dense(values, GANDER_FLOAT32, 1, SIZE),
        .out = gander_dense(out, GANDER_FLOAT32, 1, SIZE),
        .g = gander_dense(g, GANDER_FLOAT32, 1, 1),
        .beta = gander_dense(beta, GANDER_FLOAT32, 1, 1),
        .states.in = {.data = state, .count = 1},
        .scale = 1,
        .trace = &trace[0][0],
    };
    const int32_t accepted = 2;
    gander_delta_args keep = verify;
    keep.batch.lengths = &accepted;
    keep.states.out = keep.states.in;

    gander_runtime *runtime = NULL;
    gander_error error;
    const bool failed = gander_runtime_create(&runtime, NULL, &error) ||
                        gander_delta(runtime, &verify, &error) ||
                        gander_delta_replay(runtime, &keep, &error);
    if (failed)
        fprintf(stderr, "%s\n", error.message);
    else
        printf("The last row read %g %g. The first key now holds %g %g.\n", out[3][0], out[3][1],
               state[0][0], state[1][0]);
    gander_runtime_destroy(runtime);
    return failed;
}
