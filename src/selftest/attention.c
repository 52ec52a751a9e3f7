/* Checks of the kernels of attention, and of the softmax over logits. */
#include "selftest/harness.h"

void gander_check_heads(harness *h)
{
    const size_t size = draw_head_size(h), pairs = draw(h, 0, size / 2);
    const float *x = gander_test_floats(h, size, 3);
    const gander_norm norm = {draw(h, 0, 1) ? gander_test_floats(h, size, 2) : NULL, 0.125f};
    const gander_rope rope = {gander_test_floats(h, pairs, 1), gander_test_floats(h, pairs, 1),
                              pairs};
    float *got = gander_test_floats(h, size, 1);
    h->kernels.turn_head(got, x, size, norm, rope);

    const double squares = squares64(x, size);
    for (size_t i = 0; i < size; i++) {
        double want = normed64(x, i, size, squares, norm);
        if (i < pairs)
            want = want * rope.cos[i] - normed64(x, i + pairs, size, squares, norm) * rope.sin[i];
        else if (i < 2 * pairs)
            want = want * rope.cos[i - pairs] +
                   normed64(x, i - pairs, size, squares, norm) * rope.sin[i - pairs];
        gander_test_close(h, got[i], want, 64 * FLOAT_UNIT);
    }
}

typedef struct {
    gander_attend_args args;
    size_t key_count;
    const float *keys, *values; /* [key_count][head_size] */
    const float *gate;
} attention_case;

/* Values that rounding to bf16 leaves alone. */
static const float *draw_bf16(harness *h, size_t count, float range)
{
    float *x = gander_test_floats(h, count, range);
    for (size_t i = 0; i < count; i++)
        x[i] = float_from_bf16(bf16_from_float(x[i]));
    return x;
}

/* The pages lie in reverse, and every slot that is not written holds NaN. */
static attention_case draw_attention(harness *h)
{
    const size_t size = draw_head_size(h), tokens = draw(h, 1, 9), group = draw(h, 1, 4);
    const size_t edge = PAGE_TOKENS * draw(h, 0, 9);
    const size_t position =
        draw(h, 0, 1) ? draw(h, 0, 600) : edge - min_size(edge, draw(h, 0, tokens));
    const size_t count = position + tokens, pages = div_up(count, PAGE_TOKENS);
    attention_case c = {
        .args = {.q = draw_bf16(h, tokens * group * size, draw(h, 0, 1) ? 1 : 30),
                 .rows = tokens * group,
                 .group = group,
                 .position = position,
                 .head_size = size,
                 .scale = 1 / sqrtf((float)size),
                 .page_bytes = page_head_bytes(size)},
        .key_count = count,
    };
    c.keys = draw_bf16(h, count * size, 2);
    c.values = draw_bf16(h, count * size, 1);
    c.gate = draw(h, 0, 1) ? gander_test_floats(h, size, 3) : NULL;

    uint8_t *cache = gander_test_memory(h, pages * c.args.page_bytes);
    uint32_t *table = gander_test_memory(h, pages * sizeof *table);
    memset(cache, 0xff, pages * c.args.page_bytes);
    for (size_t key = 0; key < count; key++) {
        size_t page = table[key / PAGE_TOKENS] = (uint32_t)(pages - 1 - key / PAGE_TOKENS);
        h->kernels.append(cache + page * c.args.page_bytes, size, key % PAGE_TOKENS,
                          c.keys + key * size, c.values + key * size);
    }
    c.args.cache = cache;
    c.args.pages = table;
    return c;
}

/* Cuts the keys into runs of `run`, attends to each, and merges. */
static const float *run_attention(harness *h, const attention_case *c, size_t run)
{
    gander_attend_args a = c->args;
    const size_t runs = div_up(c->key_count, run), size = a.head_size;
    float *values = gander_test_floats(h, runs * a.rows * size, 1e30f);
    gander_softmax *softmax = gander_test_memory(h, runs * a.rows * sizeof *softmax);
    for (size_t i = 0; i < runs; i++) {
        a.keys = (gander_range){i * run, min_size(run, c->key_count - i * run)};
        a.values = values + i * a.rows * size;
        a.softmax = softmax + i * a.rows;
        h->kernels.attend(&a);
    }
    float *out = gander_test_floats(h, a.rows * size, 1);
    for (size_t r = 0; r < a.rows; r++)
        h->kernels.merge(&(gander_merge_args){values + r * size, softmax + r,
                                              (a.position + r / a.group) / run + 1, a.rows, size,
                                              c->gate, out + r * size});
    return out;
}

/* The weights are rounded to bf16, so an output is off by at most that share of sum p |v|. */
static void compare_attention(harness *h, const attention_case *c, const float *got)
{
    const size_t size = c->args.head_size;
    for (size_t r = 0; r < c->args.rows; r++) {
        double sum = 0, out[MAX_HEAD_SIZE] = {0}, bound[MAX_HEAD_SIZE] = {0};
        for (size_t key = 0; key <= c->args.position + r / c->args.group; key++) {
            double score = 0;
            for (size_t i = 0; i < size; i++)
                score += (double)c->args.q[r * size + i] * c->keys[key * size + i];
            double weight = exp(score * c->args.scale);
            sum += weight;
            for (size_t i = 0; i < size; i++) {
                out[i] += weight * c->values[key * size + i];
                bound[i] += weight * fabsf(c->values[key * size + i]);
            }
        }
        for (size_t i = 0; i < size; i++) {
            double divisor = sum * (c->gate ? 1 + exp(-(double)c->gate[i]) : 1);
            gander_test_close(h, got[r * size + i], out[i] / divisor,
                              (BF16_UNIT + 1024 * FLOAT_UNIT) * bound[i] / divisor + 1e-30);
        }
    }
}

void gander_check_attention(harness *h)
{
    attention_case c = draw_attention(h);
    const float *split = run_attention(h, &c, SEGMENT_KEYS);
    compare_attention(h, &c, split);
    compare_attention(h, &c, run_attention(h, &c, c.key_count));

    c.args.rows = 1;
    c.key_count = c.args.position + 1;
    gander_test_same(h, run_attention(h, &c, SEGMENT_KEYS), split,
                     c.args.head_size * sizeof(float));
}

void gander_check_logits(harness *h)
{
    const size_t n = draw(h, 1, draw(h, 0, 1) ? 33 : 1000);
    float *x = gander_test_floats(h, n, 40), top = -INFINITY;
    for (size_t i = 0; i < n; i++)
        top = fmaxf(top, x[i] -= 50);
    gander_test_close(h, h->kernels.largest(x, n), top, 0);

    float *weights = gander_test_copy(h, x, n * sizeof *x);
    double got = h->kernels.exponentiate(weights, n, top, 2), sum = 0;
    for (size_t i = 0; i < n; i++) {
        float exponent = 2 * (x[i] - top);
        double want = exp((double)exponent);
        gander_test_close(h, weights[i], want, 8 * FLOAT_UNIT * want + 2e-38);
        sum += want;
    }
    gander_test_close(h, got, sum, (8 + (double)n) * FLOAT_UNIT * sum);

    x[draw(h, 0, n - 1)] = draw(h, 0, 1) ? NAN : -INFINITY;
    gander_test_close(h, isnan(h->kernels.largest(x, n)) != 0, 1, 0);
}
