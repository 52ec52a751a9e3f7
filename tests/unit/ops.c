/* The kernel library's refusals, and its cases that are too large for the harness. */
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include "base/bits.h"
#include "base/memory.h"
#include "base/random.h"
#include "gander/kernels.h"

#include <cmocka.h>

enum { ROWS = 4, HEADS = 4, SIZE = 16, WIDTH = HEADS * SIZE, CELLS = WIDTH * SIZE, PAGES = 3 };

static gander_runtime *runtime;

/* Every buffer of a call, so that one comparison shows that nothing was written. */
static struct {
    float q[ROWS * WIDTH], out[ROWS * WIDTH], gates[ROWS * HEADS], states[3][CELLS];
    float keys[PAGES * ROWS * WIDTH], values[PAGES * ROWS * WIDTH];
} memory, before;

static gander_tensor heads_of(float *data)
{
    return gander_dense(data, GANDER_FLOAT32, HEADS, SIZE);
}

static gander_delta_args good_delta(void)
{
    const gander_tensor in = heads_of(memory.q),
                        gates = gander_dense(memory.gates, GANDER_FLOAT32, HEADS, 1);
    const gander_slots pool = {memory.states, 3, CELLS};
    return (gander_delta_args){{2, ROWS}, HEADS, HEADS,       SIZE, SIZE,
                               false,     in,    in,          in,   heads_of(memory.out),
                               gates,     gates, {pool, pool}};
}

static gander_conv_args good_conv(void)
{
    const gander_tensor x = gander_dense(memory.out, GANDER_FLOAT32, WIDTH, 1);
    const gander_slots pool = {memory.states, 3, CELLS};
    return (gander_conv_args){{2, ROWS},
                              WIDTH,
                              4,
                              x,
                              x,
                              gander_dense(memory.q, GANDER_FLOAT32, WIDTH, 1),
                              .windows = {pool, pool}};
}

static gander_cache good_cache(void)
{
    static const int32_t table[] = {2, 0, 1, -1}, lengths[] = {5, 2};
    return (gander_cache){GANDER_FLOAT32,
                          PAGES,
                          ROWS,
                          HEADS,
                          SIZE,
                          {memory.keys, (size_t)ROWS * WIDTH, WIDTH, SIZE},
                          {memory.values, (size_t)ROWS * WIDTH, WIDTH, SIZE},
                          .table = table,
                          .table_stride = 2,
                          .lengths = lengths};
}

static gander_attention_args good_attention(void)
{
    return (gander_attention_args){
        {2, ROWS}, HEADS, heads_of(memory.q), heads_of(memory.out), good_cache()};
}

static gander_cache_write_args good_cache_write(void)
{
    return (gander_cache_write_args){
        {2, ROWS}, heads_of(memory.q), heads_of(memory.q), good_cache()};
}

static gander_error error;

static void assert_refusal(gander_status status, const char *named)
{
    assert_int_equal(status, GANDER_BAD_ARGUMENT);
    if (!strstr(error.message, named))
        fail_msg("'%s' does not name '%s'", error.message, named);
    assert_memory_equal(&memory, &before, sizeof memory);
}

/* Spoils a good call, whose arguments are `a`. */
#define REFUSES(call, named, ...)                                  \
    do {                                                           \
        gander_##call##_args a = good_##call();                    \
        assert_int_equal(gander_##call(runtime, &a, &error), 0);   \
        before = memory;                                           \
        __VA_ARGS__;                                               \
        assert_refusal(gander_##call(runtime, &a, &error), named); \
    } while (0)
#define INTS(...) ((const int32_t[]){__VA_ARGS__})

static void delta_names_the_bad_field(void **state)
{
    (void)state;
    REFUSES(delta, "batch.sequences", a = (gander_delta_args){0});
    REFUSES(delta, "batch.rows", a.batch.sequences = 3);
    REFUSES(delta, "batch.starts[2]", a.batch.starts = INTS(0, 2, 5));
    REFUSES(delta, "batch.starts[1]", a.batch.starts = INTS(2, 1, 4));
    REFUSES(delta, "batch.lengths[1]", a.batch.lengths = INTS(2, -1));
    REFUSES(delta, "multiple of key_heads", a.key_heads = 3);
    REFUSES(delta, "key_size", a.key_size = 257);
    REFUSES(delta, "slice", a.slice = (gander_range){3, 2});
    REFUSES(delta, "slice", a.slice = (gander_range){SIZE_MAX, 2});
    REFUSES(delta, "v is not set", a.v.data = NULL);
    REFUSES(delta, "k has a type", a.k.type = GANDER_DTYPE_COUNT);
    REFUSES(delta, "q is not aligned", a.q.data = (char *)memory.q + 1);
    REFUSES(delta, "q has a stride", a.q.head_stride = SIZE - 1);
    REFUSES(delta, "g has a stride", a.g.row_stride = SIZE_MAX);
    REFUSES(delta, "out has a stride", a.out.row_stride = 0);
    REFUSES(delta, "out overlaps q", a.out.data = memory.q + SIZE);
    REFUSES(delta, "states.in overlaps out", a.out.data = memory.states[1]);
    REFUSES(delta, "states.in.count", a.states.in.count = 1);
    REFUSES(delta, "states.out.stride", a.states.out.stride = CELLS - 1);
    REFUSES(delta, "states.in.indices[1]", a.states.in.indices = INTS(0, 3));
    REFUSES(delta, "states.out[0] overlaps states.in[1]", a.states.out.indices = INTS(1, 2));
    REFUSES(delta, "states.out[0] overlaps states.in[0]", a.states.out.data = memory.states[0] + 1);
    REFUSES(delta, "states.out[0] overlaps states.out[1]",
            a.states.in.indices = a.states.out.indices = INTS(2, 2);
            a.states.in.data = NULL);
    REFUSES(delta, "states.checkpoints is not set", a.states.checkpoint_count = 1);
    REFUSES(delta, "states.checkpoints[0] overlaps", a.states.checkpoint_count = 1;
            a.states.checkpoints = a.states.in);
    REFUSES(delta, "states.checkpoint_rows[0]", a.states.checkpoint_count = 1;
            a.states.checkpoint_rows = INTS(ROWS);
            a.states.checkpoints = (gander_slots){memory.states[2], 1});
    REFUSES(delta, "trace", a.trace = memory.keys; a.form = GANDER_CHUNKWISE);
    const gander_delta_args untraced = good_delta();
    assert_refusal(gander_delta_replay(runtime, &untraced, &error), "trace is not set");
}

static void conv_names_the_bad_field(void **state)
{
    (void)state;
    REFUSES(conv, "batch.sequences", a = (gander_conv_args){0});
    REFUSES(conv, "taps", a.taps = 9);
    REFUSES(conv, "window_rows", a.window_rows = 2);
    REFUSES(conv, "slice", a.slice = (gander_range){1, WIDTH});
    REFUSES(conv, "out overlaps x", a.out.data = memory.out + 1);
    REFUSES(conv, "x overlaps weight", a.weight = a.x);
    REFUSES(conv, "windows.out.each[1]", a.windows.out.each = (void *[]){memory.states, NULL});
}

static void attention_names_the_bad_field(void **state)
{
    (void)state;
    REFUSES(attention, "batch.sequences", a = (gander_attention_args){0});
    REFUSES(attention, "multiple of cache.heads", a.heads = 6);
    REFUSES(attention, "cache.table[0][1]", a.cache.table = INTS(0, PAGES, 0, 0));
    REFUSES(attention, "cache.table[1][1]", a.cache.lengths = INTS(5, 5));
    REFUSES(attention, "cache.lengths[0]", a.cache.lengths = INTS(9, 1));
    REFUSES(attention, "cache.lengths[1]", a.cache.lengths = INTS(1, -1));
    REFUSES(attention, "cache.pages", a.cache.table = NULL; a.cache.pages = 1);
    REFUSES(attention, "cache.keys has a stride", a.cache.keys.token_stride = SIZE + 1);
    REFUSES(attention, "cache.packed", a.cache.packed = true);
    REFUSES(attention, "cache.key_scales", a.cache.key_scales.data = memory.gates);
    REFUSES(attention, "out overlaps cache.values", a.out.data = memory.values);
    REFUSES(attention, "out_padding", a.out_padding = 1);
    REFUSES(attention, "scale", a.scale = NAN);
    REFUSES(attention, "softcap", a.softcap = -1);
    REFUSES(attention, "qq_size", a.qq_bias = a.q; a.qq_size = 1);
    REFUSES(attention, "plan.waves", a.plan.waves = 2);
    REFUSES(attention, "plan.instruction", a.plan.instruction = GANDER_MFMA_32X32X8);
    REFUSES(cache_write, "cache.lengths[1]", a.cache.lengths = INTS(5, 1));
    REFUSES(cache_write, "cache.table[0][1]", a.cache.table = INTS(0, -1, 1, 1));
    REFUSES(cache_write, "cache.keys overlaps cache.values", a.cache.values = a.cache.keys);
}

/* Two pages, 5 GiB apart, of memory that is otherwise never touched. */
static void a_cache_may_pass_4_gib(void **state)
{
    (void)state;
    enum { TOKENS = GANDER_PAGE_TOKENS, HEAD = 64, PAGE = TOKENS * HEAD, KEYS = 2 * TOKENS };
    const size_t pages = ((size_t)5 << 30) / (2 * sizeof(uint16_t) * PAGE);
    const int32_t table[] = {(int32_t)pages - 1, 0}, length = KEYS;
    static float k[KEYS][HEAD], v[KEYS][HEAD], q[KEYS][HEAD], out[KEYS][HEAD];
    for (int key = 0; key < KEYS; key++)
        v[key][0] = (float)key;
    gander_region region;
    assert_true(gander_region_reserve(&region, (size_t)5 << 30));
    for (int kind = 0; kind < 4; kind++) {
        const size_t rows = kind % 2 ? KEYS : 1;
        const gander_cache cache = {GANDER_BFLOAT16,
                                    pages,
                                    TOKENS,
                                    1,
                                    HEAD,
                                    {region.data, (size_t)2 * PAGE, HEAD},
                                    {(uint16_t *)region.data + PAGE, (size_t)2 * PAGE, HEAD},
                                    .packed = kind / 2,
                                    .table = table,
                                    .table_stride = 2,
                                    .lengths = &length};
        const gander_cache_write_args write = {{1, KEYS},
                                               gander_dense(k, GANDER_FLOAT32, 1, HEAD),
                                               gander_dense(v, GANDER_FLOAT32, 1, HEAD),
                                               cache};
        const gander_attention_args read = {{1, rows},
                                            1,
                                            gander_dense(q, GANDER_FLOAT32, 1, HEAD),
                                            gander_dense(out, GANDER_FLOAT32, 1, HEAD),
                                            cache};
        memset(out, 0, sizeof out);
        assert_int_equal(gander_cache_write(runtime, &write, NULL), GANDER_OK);
        assert_int_equal(gander_attention(runtime, &read, NULL), GANDER_OK);
        assert_true(out[rows - 1][0] == (KEYS - 1) / 2.0f);
        const uint16_t *last_values = (uint16_t *)region.data + (2 * pages - 1) * PAGE;
        assert_true(float_from_bf16(last_values[cache.packed ? 1 : HEAD]) == 1);
    }
    gander_region_release(&region);
}

static int start(void **state)
{
    (void)state;
    uint64_t random = 1;
    for (size_t i = 0; i < sizeof memory / sizeof(float); i++)
        ((float *)&memory)[i] = 0.1f * random_signed(&random);
    return gander_runtime_create(&runtime, &(gander_runtime_options){3}, NULL) != GANDER_OK;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(delta_names_the_bad_field),
        cmocka_unit_test(conv_names_the_bad_field),
        cmocka_unit_test(attention_names_the_bad_field),
        cmocka_unit_test(a_cache_may_pass_4_gib),
    };
    const int failures = cmocka_run_group_tests(tests, start, NULL);
    gander_runtime_destroy(runtime);
    return failures;
}
