/* The Tensix back end on host threads: random calls against the CPU's kernels, and its refusals. */
#include <math.h>
#include <string.h>

#include "fixture.h"
#include "kernels/scalars.h"
#include "model.h"
#include "tensix/layouts.h"

enum { SEQUENCES = 3, MOST_CHECKPOINTS = 5, SLOTS = 2 * SEQUENCES + MOST_CHECKPOINTS };

static const gander_tensix_node cores[] = {{1, 2}, {2, 2}, {3, 2}, {4, 2}};
static const gander_tensix_node banks[] = {{0, 0}, {0, 1}, {0, 2}};
/* The model runs the card's sources, so an image needs only its word. */
static const uint32_t image[] = {0, 0, 0, IMAGE_WORD};

static gander_tensix_options options;
static gander_tensix *card;
static gander_runtime *runtime;
static gander_error error;
static uint64_t seed = 1;

static size_t between(size_t low, size_t high) { return random_between(&seed, low, high); }
static bool maybe(void) { return between(0, 1); }

static void must(gander_status status)
{
    if (status)
        fail_msg("%s", error.message);
}

static void refused(gander_status status, const char *words)
{
    assert_int_not_equal(status, GANDER_OK);
    if (!strstr(error.message, words))
        fail_msg("\"%s\" lacks \"%s\"", error.message, words);
}

/* ---- A random layer ---- */

typedef struct {
    gander_conv_args conv;
    gander_delta_args delta;
    int32_t starts[SEQUENCES + 1], lengths[SEQUENCES], checkpoints[MOST_CHECKPOINTS];
    size_t floats[2]; /* of a window, and of a state */
    float *pools[2];  /* of SLOTS of each: in, out and checkpoints */
    float *mixed, *out;
    void *blocks[16];
    size_t block_count;
} layer;

static float *numbers(layer *l, size_t count, float middle, float spread)
{
    float *x = l->blocks[l->block_count++] = malloc((count + 1) * sizeof *x);
    assert_non_null(x);
    for (size_t i = 0; i < count; i++)
        x[i] = middle + spread * random_signed(&seed);
    return x;
}

static gander_tensor random_tensor(layer *l, gander_dtype type, size_t rows, size_t heads,
                                   size_t size)
{
    float *x = numbers(l, rows * heads * size, 0, 2);
    for (size_t i = 0; i < rows * heads * size; i++)
        set_value_at(type, element_at(x, type, i), x[i]);
    return gander_dense(x, type, heads, size);
}

static gander_ragged random_batch(layer *l, size_t longest)
{
    const size_t sequences = between(1, SEQUENCES);
    for (size_t s = 0; s < sequences; s++) {
        l->lengths[s] = (int32_t)(s == 0 ? between(1, longest) : between(0, maybe() ? 2 : 20));
        l->starts[s + 1] = l->starts[s] + l->lengths[s] + maybe();
    }
    return (gander_ragged){sequences, (size_t)l->starts[sequences], l->starts, l->lengths};
}

static gander_states random_states(layer *l, size_t which, size_t checkpoints)
{
    const size_t floats = l->floats[which];
    float *pool = l->pools[which] = numbers(l, SLOTS * floats, 0, 0.5f);
    gander_states s = {.checkpoint_rows = l->checkpoints, .checkpoint_count = checkpoints};
    if (between(0, 3))
        s.in = (gander_slots){pool, SEQUENCES, floats};
    if (between(0, 3))
        s.out = (gander_slots){pool + maybe() * SEQUENCES * floats, SEQUENCES, floats};
    if (checkpoints)
        s.checkpoints = (gander_slots){pool + 2 * SEQUENCES * floats, checkpoints, floats};
    return s;
}

static void make_layer(layer *l, size_t largest, size_t longest)
{
    const gander_ragged batch = random_batch(l, longest);
    const size_t key_heads = between(1, 2), heads = key_heads * between(1, 3), rows = batch.rows;
    const size_t k = TILE * between(1, largest / TILE), v = TILE * between(1, largest / TILE);
    const size_t keys = key_heads * k, channels = 2 * keys + heads * v, taps = between(2, 8);
    size_t checkpoints = 0;
    for (size_t row = between(0, 40); checkpoints < MOST_CHECKPOINTS && row < (size_t)l->lengths[0];
         row += maybe() ? between(1, 3) : TILE - (row + 1) % TILE)
        l->checkpoints[checkpoints++] = (int32_t)row;
    l->floats[0] = (taps - 1) * channels, l->floats[1] = heads * v * k;
    l->mixed = numbers(l, rows * channels, 0, 0.1f), l->out = numbers(l, rows * heads * v, 0, 1);

    const gander_dtype type = (gander_dtype)between(0, GANDER_DTYPE_COUNT - 1);
    l->conv = (gander_conv_args){
        batch,
        channels,
        taps,
        .x = random_tensor(l, type, rows, channels, 1),
        .out = gander_dense(l->mixed, GANDER_FLOAT32, channels, 1),
        .weight = random_tensor(l, type, taps, channels, 1),
        .bias = maybe() ? random_tensor(l, type, 1, channels, 1) : (gander_tensor){0},
        .linear = !between(0, 3),
        .windows = random_states(l, 0, maybe() * checkpoints),
    };
    l->delta = (gander_delta_args){
        batch,
        key_heads,
        heads,
        k,
        v,
        .interleaved = maybe(),
        .q = {l->mixed, GANDER_FLOAT32, channels, k},
        .k = {l->mixed + keys, GANDER_FLOAT32, channels, k},
        .v = {l->mixed + 2 * keys, GANDER_FLOAT32, channels, v},
        .out = gander_dense(l->out, GANDER_FLOAT32, heads, v),
        .g = random_tensor(l, type, rows, heads, 1),
        .beta = random_tensor(l, type, rows, heads, 1),
        .states = random_states(l, 1, maybe() * checkpoints),
        .keys_first = maybe(),
        .scale = maybe() ? 0.3f : 0,
        .l2_norm = true,
        .a_log = numbers(l, heads, -3, 2),
        .dt_bias = maybe() ? numbers(l, heads, 0, 1) : NULL,
        .beta_sigmoid = 1,
        .norm_weight = maybe() ? numbers(l, v, 1, 0.5f) : NULL,
        .norm_epsilon = 1e-6f,
        .gate = maybe() ? random_tensor(l, type, rows, heads, v) : (gander_tensor){0},
        .form = (gander_delta_form)between(0, GANDER_CHUNKWISE),
    };
}

static void free_layer(layer *l)
{
    while (l->block_count)
        free(l->blocks[--l->block_count]);
}

/* ---- The same call on the card ---- */

static void copy_pool(float *to, const float *from, const layer *l, size_t which)
{
    const size_t floats = l->floats[which];
    for (size_t at = 0; at < SLOTS * floats; at += floats)
        must(which ? gander_tensix_copy_state(card, to + at, from + at, &l->delta, &error)
                   : gander_tensix_copy(card, to + at, from + at, floats * sizeof *to, &error));
}

static float *move_to_card(gander_states *states, const layer *l, size_t which)
{
    void *pool = NULL;
    must(gander_tensix_alloc(&pool, card, SLOTS * l->floats[which] * sizeof(float), &error));
    copy_pool(pool, l->pools[which], l, which);
    gander_slots *sets[] = {&states->in, &states->out, &states->checkpoints};
    for (size_t i = 0; i < COUNT_OF(sets); i++)
        if (sets[i]->data)
            sets[i]->data = (float *)pool + ((float *)sets[i]->data - l->pools[which]);
    return pool;
}

static void assert_near(const float *got, const float *want, size_t count, double bound)
{
    double wrong = 0, size = 0;
    for (size_t i = 0; i < count; i++)
        wrong += pow((double)got[i] - want[i], 2), size += pow(want[i], 2);
    if (!(wrong <= bound * bound * size))
        fail_msg("an error of %g is above %g", sqrt(wrong / size), bound);
}

/* The bounds are those of formulas.py, doubled in fp32, where the CPU rounds too. */
static void compare(layer *l, bool convolves, bool recurs)
{
    gander_conv_args conv = l->conv;
    gander_delta_args delta = l->delta;
    const size_t count = conv.batch.rows * (recurs ? delta.out.row_stride : conv.channels);
    const float *want = recurs ? l->out : l->mixed;
    float *got = memcpy(numbers(l, count, 0, 0), want, count * sizeof *got);
    (recurs ? &delta.out : &conv.out)->data = got;
    float *pools[] = {move_to_card(&conv.windows, l, 0), move_to_card(&delta.states, l, 1)};
    must(gander_tensix_run(card, convolves ? &conv : NULL, recurs ? &delta : NULL, &error));
    if (convolves)
        must(gander_conv(runtime, &l->conv, &error));
    if (recurs)
        must(gander_delta(runtime, &l->delta, &error));

    bool chunked = false;
    for (size_t s = 0; s < conv.batch.sequences; s++)
        chunked |= recurs && delta.form ? delta.form == GANDER_CHUNKWISE : l->lengths[s] > 16;
    const double bound = 2 * (double)(delta.key_size + 64) * 0x1p-24 +
                         chunked * (convolves * 1.1 * 0x1p-9 + recurs * 9 * 0x1p-10);
    assert_near(got, want, count, bound);
    float *back = numbers(l, SLOTS * max_size(l->floats[0], l->floats[1]), 0, 0);
    for (size_t which = 0; which < 2; which++) {
        const size_t floats = l->floats[which];
        copy_pool(back, pools[which], l, which);
        for (size_t at = 0; at < SLOTS * floats; at += floats)
            assert_near(back + at, l->pools[which] + at, floats, which ? bound : 0);
        gander_tensix_free(card, pools[which]);
    }
}

static size_t rounds = 40;

TEST(random_calls_match_the_cpu)
{
    for (size_t i = 0; i < rounds; i++) {
        layer l = {0};
        const bool large = i % 8 == 7, convolves = i % 3 != 0, recurs = i % 3 != 1;
        make_layer(&l, large ? MAX_SIZE : 64, large ? 4 : 70);
        if (!recurs) {
            const size_t first = TILE * between(0, l.conv.channels / TILE - 1);
            l.conv.slice =
                (gander_range){first, TILE * between(1, (l.conv.channels - first) / TILE)};
        } else if (maybe()) {
            const size_t first = between(0, l.delta.value_heads - 1);
            l.delta.slice = (gander_range){first, between(1, l.delta.value_heads - first)};
        }
        l.delta.l2_norm = convolves || maybe(); /* without a conv, the keys are short */
        compare(&l, convolves, recurs);
        free_layer(&l);
    }
}

/* More than 16 chunks make several runs, and more than 32 runs several waves. */
TEST(long_sequences_match_the_cpu)
{
    for (gander_delta_form form = GANDER_RECURRENT; form <= GANDER_CHUNKWISE; form++) {
        layer l = {0};
        while (make_layer(&l, TILE, 600), l.lengths[0] < 530 || l.delta.value_heads > 1) {
            free_layer(&l);
            l = (layer){0};
        }
        l.delta.form = form;
        compare(&l, true, true);
        free_layer(&l);
    }
}

/* ---- Refusals ---- */

#define REFUSES(change, words)                                   \
    do {                                                         \
        gander_conv_args c = conv;                               \
        gander_delta_args d = delta;                             \
        change;                                                  \
        refused(gander_tensix_run(card, &c, &d, &error), words); \
    } while (0)

TEST(bad_calls_are_refused_by_name_and_write_nothing)
{
    static float x[96], mixed[96], out[32], trace[65], weight[2 * 96] = {1}, host_state[1024];
    void *memory = NULL;
    must(gander_tensix_alloc(&memory, card, 8192, &error));
    const gander_slots window = {memory, 1}, cells = {(float *)memory + 1024, 1};
    const gander_tensor one = gander_dense(weight, GANDER_FLOAT32, 1, 1);
    const gander_conv_args conv = {{1, 1},
                                   96,
                                   2,
                                   gander_dense(x, GANDER_FLOAT32, 96, 1),
                                   gander_dense(mixed, GANDER_FLOAT32, 96, 1),
                                   gander_dense(weight, GANDER_FLOAT32, 96, 1),
                                   .windows = {window, window}};
    const gander_delta_args delta = {{1, 1},
                                     1,
                                     1,
                                     32,
                                     32,
                                     .q = {mixed, GANDER_FLOAT32, 96, 32},
                                     .k = {mixed + 32, GANDER_FLOAT32, 96, 32},
                                     .v = {mixed + 64, GANDER_FLOAT32, 96, 32},
                                     .out = gander_dense(out, GANDER_FLOAT32, 1, 32),
                                     .g = one,
                                     .beta = one,
                                     .states = {cells, cells}};
    x[0] = out[0] = 7;
    REFUSES(d = (gander_delta_args){0}, "batch.sequences");
    REFUSES(d.slice = ((gander_range){1, 1}), "slice is 1 value heads from number 1");
    REFUSES(c.slice = ((gander_range){0, 32}), "may have no slice");
    REFUSES(d.k = d.q, "q | k | v");
    REFUSES(d.batch.lengths = (int32_t[]){0}, "the same batch");
    REFUSES(d.trace = trace, "no trace");
    REFUSES(c.window_rows = 2, "no window_rows");
    REFUSES(c.window_type = GANDER_BFLOAT16, "no window_type");
    REFUSES(c.channels_first = true, "no channels_first");
    REFUSES(d.states.out.data = host_state, "states is not within this card's memory");
    REFUSES(d.states.in.data = d.states.out.data = (float *)memory + 1040, "not within");
    REFUSES(c.windows.out.data = (float *)memory + 97, "windows is not aligned");
    REFUSES(d.gate = gander_dense((float *)memory + 512, GANDER_FLOAT32, 1, 32), "only the rule's");
    gander_delta_args narrow = delta;
    narrow.key_size = 16;
    refused(gander_tensix_run(card, NULL, &narrow, &error), "unsupported shape: key_size");
    gander_conv_args sliced = conv;
    sliced.slice = (gander_range){16, 32};
    refused(gander_tensix_run(card, &sliced, NULL, &error), "unsupported shape: channels");
    refused(gander_tensix_run(card, NULL, NULL, &error), "conv or delta");

    must(gander_tensix_copy(card, host_state, memory, 64, &error));
    assert_true(host_state[0] == 0 && out[0] == 7);
    must(gander_tensix_run(card, &conv, &delta, &error));
    must(gander_tensix_copy(card, host_state, memory, 64, &error));
    assert_true(host_state[0] == 7 && out[0] == 0);
    gander_tensix_free(card, memory);
}

TEST(memory_is_bounded_cleared_and_used_again)
{
    void *a = NULL, *b = NULL, *again = NULL;
    float ones[32] = {1, [31] = 1}, back[32];
    refused(gander_tensix_alloc(&a, card, SIZE_MAX, &error), "memory is full");
    must(gander_tensix_alloc(&a, card, 128, &error));
    must(gander_tensix_alloc(&b, card, 100, &error));
    must(gander_tensix_copy(card, a, ones, 128, &error));
    must(gander_tensix_copy(card, b, a, 128, &error));
    refused(gander_tensix_copy(card, a, ones, 192, &error), "to is not within");
    refused(gander_tensix_copy(card, a, a, 64, &error), "overlaps");
    refused(gander_tensix_copy(card, back, ones, 64, &error), "one side");
    gander_tensix_free(card, a);
    must(gander_tensix_alloc(&again, card, 128, &error));
    assert_ptr_equal(again, a);
    must(gander_tensix_copy(card, back, again, 128, &error));
    assert_true(back[0] == 0 && back[31] == 0);
    must(gander_tensix_copy(card, back, b, 128, &error));
    assert_memory_equal(back, ones, sizeof ones);
    gander_tensix_free(card, again);
    gander_tensix_free(card, b);
}

#define WILL_NOT_OPEN(change, words)                            \
    do {                                                        \
        gander_tensix_options o = options;                      \
        gander_tensix *other;                                   \
        change;                                                 \
        refused(gander_tensix_open(&other, &o, &error), words); \
    } while (0)

TEST(bad_options_are_refused_by_name)
{
    WILL_NOT_OPEN(o.transport.idle = NULL, "transport needs");
    WILL_NOT_OPEN(o.core_count = 0, "core_count");
    WILL_NOT_OPEN(o.bank_count = 9, "bank_count");
    WILL_NOT_OPEN(o.cores = ((gander_tensix_node[4]){{1, 2}, {1, 2}}), "cores[1] repeats");
    WILL_NOT_OPEN(o.timeout = NAN, "timeout");
    WILL_NOT_OPEN(o.l1_bytes = 1, "l1_bytes");
    WILL_NOT_OPEN(o.image_bytes = 4, "image_bytes");
    WILL_NOT_OPEN(o.image = banks, "mismatched kernel image");
}

/* ---- In the engine ---- */

TEST(forks_snapshots_and_batches_keep_their_states_on_the_card)
{
    gander_model *model = open_fixture((gander_options){.tensix = card});
    gander_sequence *a = create(model), *b = NULL;
    logits_row alone;
    advance(a, 20);
    assert_ok(gander_sequence_snapshot(a, NULL));
    assert_ok(gander_sequence_fork(&b, a, NULL));
    memcpy(alone, advance(a, 1), sizeof alone);
    advance(a, 2);
    assert_int_equal(gander_sequence_rewind(a, 21), 20);
    gander_step_item items[] = {next(a, 1), next(b, 1)};
    assert_ok(gander_step(model, items, 2, NULL));
    assert_memory_equal(items[0].logits, alone, sizeof alone);
    assert_memory_equal(items[1].logits, alone, sizeof alone);
    gander_sequence_destroy(a);
    gander_sequence_destroy(b);
    gander_model_close(model);
}

/* test_tensix [ROUNDS [SEED]] */
int main(int count, char **arguments)
{
    rounds = count > 1 ? strtoul(arguments[1], NULL, 10) : rounds;
    seed = count > 2 ? strtoull(arguments[2], NULL, 10) : seed;
    set_up_fixture();
    options = (gander_tensix_options){
        model_create(seed), cores, banks,          2,
        MODEL_BANKS,        60,    .image = image, .image_bytes = sizeof image};
    must(gander_tensix_open(&card, &options, &error));
    must(gander_runtime_create(&runtime, &(gander_runtime_options){1}, &error));
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_calls_match_the_cpu),
        cmocka_unit_test(long_sequences_match_the_cpu),
        cmocka_unit_test(bad_calls_are_refused_by_name_and_write_nothing),
        cmocka_unit_test(memory_is_bounded_cleared_and_used_again),
        cmocka_unit_test(bad_options_are_refused_by_name),
        cmocka_unit_test(forks_snapshots_and_batches_keep_their_states_on_the_card),
    };
    const int failed = cmocka_run_group_tests(tests, NULL, NULL);
    gander_runtime_destroy(runtime);
    gander_tensix_close(card);
    model_destroy(options.transport.user);
    return failed;
}
