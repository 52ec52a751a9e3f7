/* Measures a GPU: a large copy, counting the bytes read and written, and a large bf16 product. */
#include <stdlib.h>

#include "backend/gpu/gpu.h"
#include "base/bits.h"
#include "base/random.h"

#define SIDE ((size_t)8192)
#define MATRIX_BYTES (SIDE * SIDE * sizeof(uint16_t))
#define NOISE_BYTES ((size_t)1 << 20)
#define REPEATS 10

/* Zeroes would multiply faster than real values do. */
static void fill(gander_gpu *gpu, uint8_t *to, size_t bytes)
{
    uint16_t *noise = malloc(NOISE_BYTES);
    uint64_t seed = 0;
    for (size_t i = 0; noise && i < NOISE_BYTES / sizeof *noise; i++)
        noise[i] = bf16_from_float(random_signed(&seed));
    gander_gpu_copy(gpu, to, noise, NOISE_BYTES);
    for (size_t done = NOISE_BYTES; done < bytes; done *= 2)
        gander_gpu_copy(gpu, to + done, to, done);
    free(noise);
}

/* The first round warms up. */
static double seconds_each(gander_gpu *gpu, uint8_t *memory, bool multiplies)
{
    const gander_product product = {
        gander_dense(memory + 2 * MATRIX_BYTES, GANDER_BFLOAT16, 1, SIDE),
        gander_dense(memory, GANDER_BFLOAT16, 1, SIDE),
        gander_dense(memory + MATRIX_BYTES, GANDER_BFLOAT16, 1, SIDE),
        .rows = SIDE,
        SIDE,
        SIDE};
    double start = 0;
    for (int round = 0; round < 2; round++) {
        start = gander_now();
        for (int i = 0; i < REPEATS; i++) {
            if (multiplies)
                gander_gpu_multiply(gpu, &product);
            else
                gander_gpu_copy(gpu, memory + 2 * MATRIX_BYTES, memory, 2 * MATRIX_BYTES);
        }
        gpu->driver->wait(gpu);
    }
    return (gander_now() - start) / REPEATS;
}

gander_status gander_gpu_measure(gander_ceilings *ceilings, gander_gpu *gpu, gander_error *error)
{
    gander_gpu_region memory;
    gander_gpu_allocate(gpu, &memory, 4 * MATRIX_BYTES);
    if (!gpu->status) {
        fill(gpu, memory.data, 2 * MATRIX_BYTES);
        ceilings->read_bytes_per_s = 4.0 * MATRIX_BYTES / seconds_each(gpu, memory.data, false);
        ceilings->operations_per_s = ceilings->float_operations_per_s =
            2.0 * SIDE * SIDE * SIDE / seconds_each(gpu, memory.data, true);
    }
    gander_gpu_release(gpu, &memory);
    return gander_gpu_check(gpu, error);
}
