/* Checks of attention, with its features in random combinations. */
#include "plan/plan.h"
#include "selftest/harness.h"

#define MAX_KEYS ((size_t)700)

typedef struct {
    gander_attention_args args;
    gander_ragged keys; /* the rows of k and v */
    gander_tensor k, v; /* what was written to the cache */
    bool rounds;        /* the products may round to bf16 */
} attention_case;

/* ---- Drawing a case ---- */

static void draw_lengths(harness *h, attention_case *c)
{
    const size_t sequences = c->args.batch.sequences;
    int32_t *lengths = gander_test_memory(h, sequences * sizeof *lengths);
    int32_t *starts = gander_test_memory(h, (sequences + 1) * sizeof *starts);
    for (size_t s = 0; s < sequences; s++) {
        const size_t edge = PAGE_TOKENS * draw(h, 1, draw(h, 0, 2) ? 2 : 9);
        lengths[s] =
            (int32_t)(draw(h, 0, 2) ? edge + 2 - draw(h, 0, 4) : draw(h, 0, s ? 40 : MAX_KEYS));
        starts[s + 1] = starts[s] + lengths[s];
    }
    c->keys = (gander_ragged){sequences, (size_t)starts[sequences], starts};
    c->args.cache.lengths = lengths;
}

static gander_paged draw_paged(harness *h, const gander_cache *c, gander_dtype type, size_t size,
                               size_t tokens)
{
    gander_paged p = {NULL, c->heads * tokens * size, size, tokens * size};
    if (draw(h, 0, 1))
        p = (gander_paged){NULL, p.page_stride, c->heads * size, size};
    p.data = gander_test_nans(h, c->pages * p.page_stride * dtype_bytes(type));
    return p;
}

static gander_paged draw_scales(harness *h, const gander_cache *c)
{
    const size_t kind = c->type == GANDER_FLOAT8 ? draw(h, 0, 2) : 0;
    if (kind == 2)
        return draw_paged(h, c, GANDER_FLOAT32, 1, c->page_tokens);
    return (gander_paged){kind ? gander_test_copy(h, &(float){0.25f}, sizeof(float)) : NULL};
}

/* The pages lie in reverse. Unused entries of the table are wild, and unwritten slots hold NaN. */
static void draw_cache(harness *h, attention_case *c)
{
    gander_cache *cache = &c->args.cache;
    const size_t sequences = c->args.batch.sequences;
    size_t longest = 1;
    for (size_t s = 0; s < sequences; s++)
        longest = max_size(longest, keys_of(cache, s));
    cache->pages = sequences;
    cache->page_tokens = longest;
    if (cache->packed || draw(h, 0, 3)) {
        cache->page_tokens = cache->packed ? PAGE_TOKENS : draw(h, 0, 1) ? 16 : draw(h, 1, 100);
        cache->table_stride = div_up(longest, cache->page_tokens);
        cache->pages *= cache->table_stride;
        int32_t *table = gander_test_nans(h, cache->pages * sizeof *table);
        for (size_t i = 0; i < cache->pages; i++)
            if (i % cache->table_stride * cache->page_tokens <
                keys_of(cache, i / cache->table_stride))
                table[i] = (int32_t)(cache->pages - 1 - i);
        cache->table = table;
    }
    const size_t size = cache->head_size, tokens = cache->packed ? 1 : cache->page_tokens;
    cache->keys = draw_paged(h, cache, cache->type, cache->packed ? page_keys(size) : size, tokens);
    cache->values =
        draw_paged(h, cache, cache->type, cache->packed ? page_values(size) : size, tokens);
    cache->key_scales = draw_scales(h, cache);
    cache->value_scales = draw_scales(h, cache);
}

/* Values that the cache holds exactly. With scales for each token, the largest code is always used.
 */
static gander_tensor draw_contents(harness *h, const attention_case *c, const gander_paged *scales,
                                   bool extreme)
{
    const gander_cache *cache = &c->args.cache;
    const size_t size = cache->head_size;
    const gander_dtype type = cache->type;
    const double largest = type == GANDER_FLOAT8 ? FP8_MAX : c->rounds ? 65280 : 65504;
    const gander_tensor t =
        gander_test_tensor(h, GANDER_FLOAT32, c->keys.rows, cache->heads, size, 0);
    for (size_t at = 0; at < c->keys.rows * cache->heads; at++) {
        const double scale = scales->token_stride ? ldexp(1, -(int)draw(h, 7, 9))
                             : scales->data       ? 0.25
                                                  : 1;
        for (size_t i = 0; i < size; i++) {
            double value = random_signed(&h->random) * (scales->token_stride ? FP8_MAX : 2);
            if (extreme || (scales->token_stride && i == at % size))
                value = copysign(largest, value);
            if (c->rounds)
                value = float_from_bf16(bf16_from_float((float)value));
            float stored;
            gander_test_put(type, &stored, value);
            put(&t, at / cache->heads, at % cache->heads, i,
                scale * gander_test_value(type, &stored));
        }
    }
    return t;
}

static void draw_features(harness *h, gander_attention_args *a)
{
    a->causal = draw(h, 0, 2);
    a->scale = draw(h, 0, 1) ? 0 : 0.2f;
    a->window_left = draw(h, 0, 2) ? 0 : draw(h, 1, draw(h, 0, 1) ? 10 : 400);
    a->window_right = a->causal || draw(h, 0, 1) ? 0 : draw(h, 1, 10);
    a->softcap = draw(h, 0, 3) ? 0 : draw(h, 0, 1) ? 1.5f : 50;
    a->alibi_slopes = draw(h, 0, 3) ? NULL : gander_test_floats(h, a->heads, 0.1f);
    a->sinks = draw(h, 0, 3) ? NULL : gander_test_floats(h, a->heads, 8);
    a->out_scale = draw(h, 0, 3) ? 0 : 2;
    if (!draw(h, 0, 3)) {
        a->qq_size = a->batch.rows;
        a->qq_bias = gander_test_tensor(h, draw_type(h), a->qq_size, a->qq_size, 1, 3);
        for (size_t i = 0; i < a->qq_size * a->qq_size / 2; i++)
            put(&a->qq_bias, draw(h, 0, a->qq_size - 1), draw(h, 0, a->qq_size - 1), 0, -INFINITY);
    }
    if (!draw(h, 0, 3))
        a->gate =
            gander_test_tensor(h, draw_type(h), a->batch.rows, a->heads, a->cache.head_size, 3);
}

static gander_plan draw_plan(harness *h)
{
    gander_plan plan = {.segments = draw(h, 0, h->gpu && !draw(h, 0, 3) ? 300 : 4),
                        .key_buffers = draw(h, 0, 2)};
    plan.value_buffers = draw(h, 0, 2);
    plan.tile_queries = draw(h, 0, 1) ? 0 : draw(h, 1, 40);
    return plan;
}

/* Huge scores are exact, so that the largest is not in doubt. Tiny queries give constant rows. */
static void draw_queries(harness *h, attention_case *c, bool extreme)
{
    gander_attention_args *a = &c->args;
    const gander_cache *cache = &a->cache;
    const double range = draw(h, 0, 1) ? 1 : draw(h, 0, 5) ? 10 : 1e-30;
    a->q = gander_test_tensor(h, draw_type(h), a->batch.rows, a->heads, cache->head_size, range);
    for (size_t at = 0; at < a->batch.rows * a->heads * cache->head_size; at++) {
        const size_t i = at % cache->head_size, head = at / cache->head_size % a->heads,
                     row = at / cache->head_size / a->heads;
        const double value = get(&a->q, row, head, i);
        if (extreme)
            put(&a->q, row, head, i, i ? 0 : copysign(32768, value));
        else if (c->rounds)
            put(&a->q, row, head, i, float_from_bf16(bf16_from_float((float)value)));
    }
    if (extreme) { /* beside such scores, a bias is lost to rounding */
        a->alibi_slopes = NULL;
        a->qq_bias.data = NULL;
    }
}

static void draw_out(harness *h, attention_case *c, bool extreme)
{
    gander_attention_args *a = &c->args;
    const gander_cache *cache = &a->cache;
    const gander_dtype out =
        extreme ? cache->type == GANDER_FLOAT16 && !c->rounds ? GANDER_FLOAT16 : GANDER_FLOAT32
        : draw(h, 0, 7) ? draw_type(h)
                        : GANDER_FLOAT8;
    a->out_padding = h->plain || draw(h, 0, 1) ? 0 : draw(h, 1, 20);
    const size_t width = a->heads * cache->head_size + a->out_padding;
    a->out = (gander_tensor){gander_test_nans(h, a->batch.rows * width * dtype_bytes(out)), out,
                             width, cache->head_size};
}

static attention_case draw_attention(harness *h, size_t edge)
{
    attention_case c = {.args = {.batch = gander_test_batch(h, edge)}};
    gander_attention_args *a = &c.args;
    gander_cache *cache = &a->cache;
    cache->packed = !h->gpu && !draw(h, 0, 2);
    cache->type = cache->packed ? draw(h, 0, 1) ? GANDER_BFLOAT16 : GANDER_FLOAT8
                                : (gander_dtype)draw(h, 0, GANDER_FLOAT8);
    cache->type = h->plain && draw(h, 0, 3) ? GANDER_BFLOAT16 : cache->type;
    cache->head_size = round_up(draw_head_size(h), cache->packed ? HEAD_UNIT : 1);
    cache->heads = draw(h, 1, cache->head_size > 64 ? 2 : 3);
    a->heads = cache->heads * draw(h, 1, cache->head_size > 64 ? 2 : 5);
    a->round_to_bf16 = h->gpu || !draw(h, 0, 3);
    c.rounds = h->kernels.multiplies_bf16 &&
               (a->round_to_bf16 || cache->type == GANDER_BFLOAT16 || cache->type == GANDER_FLOAT8);
    draw_lengths(h, &c);
    draw_cache(h, &c);
    draw_features(h, a);
    a->plan = draw_plan(h);

    const bool extreme = !draw(h, 0, 7);
    c.k = draw_contents(h, &c, &cache->key_scales, extreme);
    c.v = draw_contents(h, &c, &cache->value_scales, extreme);
    succeeds(h, gander_cache_write(h->runtime, &(gander_cache_write_args){c.keys, c.k, c.v, *cache},
                                   NULL));

    draw_queries(h, &c, extreme);
    draw_out(h, &c, extreme);
    return c;
}

/* ---- Float64 attention ---- */

typedef struct {
    size_t sequence, row, head; /* the row is within the sequence */
} query;

/* Also raises *slack to the error that fp32 sums may leave in it. */
static double logit(const attention_case *c, query at, size_t key, double *slack)
{
    const gander_attention_args *a = &c->args;
    const gander_range rows = rows_of(&a->batch, at.sequence),
                       keys = rows_of(&c->keys, at.sequence);
    const double among_new = (double)key - ((double)keys.count - (double)rows.count);
    const double ahead = among_new - (double)at.row;
    if ((a->causal && ahead > 0) || (a->window_left && -ahead >= (double)a->window_left) ||
        (a->window_right && ahead >= (double)a->window_right))
        return -INFINITY;
    const size_t size = a->cache.head_size;
    const float *k = tensor_at(&c->k, keys.first + key, at.head / (a->heads / a->cache.heads));
    double score = 0;
    for (size_t i = 0; i < size; i++)
        score += get(&a->q, rows.first + at.row, at.head, i) * k[i];
    score *= a->scale != 0 ? a->scale : 1 / sqrt((double)size);
    if (a->softcap != 0)
        score = a->softcap * tanh(score / a->softcap);
    if (a->alibi_slopes)
        score += a->alibi_slopes[at.head] * among_new;
    *slack = fmax(*slack, 16 * FLOAT_UNIT * fmin(fabs(score), 200));
    if (a->qq_bias.data && among_new >= 0)
        score += get(&a->qq_bias, at.row, (size_t)among_new, 0);
    return score;
}

/* An output is off by at most the weights' relative error times sum p |v|. */
static void compare_query(harness *h, const attention_case *c, query at)
{
    const gander_attention_args *a = &c->args;
    const gander_range keys = rows_of(&c->keys, at.sequence);
    const size_t size = a->cache.head_size, row = rows_of(&a->batch, at.sequence).first + at.row;
    double logits[MAX_KEYS], top = a->sinks ? a->sinks[at.head] : -1e300, slack = 0;
    for (size_t key = 0; key < keys.count; key++)
        top = fmax(top, logits[key] = logit(c, at, key, &slack));

    double sum = a->sinks ? exp(a->sinks[at.head] - top) : 0, out[MAX_HEAD_SIZE] = {0},
           bound[MAX_HEAD_SIZE] = {0};
    for (size_t key = 0; key < keys.count; key++) {
        const double weight = exp(logits[key] - top);
        const float *v = tensor_at(&c->v, keys.first + key, at.head / (a->heads / a->cache.heads));
        sum += weight;
        for (size_t i = 0; i < size && weight > 0; i++) {
            out[i] += weight * v[i];
            bound[i] += weight * fabsf(v[i]);
        }
    }
    const double share = slack + (c->rounds ? BF16_UNIT + 2e-4 : 256 * FLOAT_UNIT);
    for (size_t i = 0; i < size; i++) {
        double factor = sum > 0 ? 1 / (sum * (a->out_scale != 0 ? a->out_scale : 1)) : 0;
        factor /= a->gate.data ? 1 + exp(-get(&a->gate, row, at.head, i)) : 1;
        gander_test_close(h, get(&a->out, row, at.head, i), out[i] * factor,
                          share * bound[i] * factor +
                              gander_test_rounding(a->out.type, out[i] * factor) + 1e-30);
    }
    for (size_t i = 0; i < a->out_padding; i++)
        gander_test_close(h, get(&a->out, row, a->heads - 1, size + i), 0, 0);
}

/* The rules' own plan, or any other that the validator allows. */
static gander_plan draw_gpu_plan(harness *h, gander_attention_args a)
{
    a.plan = (gander_plan){0};
    for (bool overrides = draw(h, 0, 3); overrides;) {
        a.plan = draw_plan(h);
        a.plan.instruction =
            (gander_instruction)draw(h, GANDER_MMA_16X8X16, GANDER_INSTRUCTION_COUNT - 1);
        a.plan.waves = draw(h, 1, 8);
        a.plan.tile_queries =
            a.plan.waves * gander_instruction_rows(a.plan.instruction) * draw(h, 1, 2);
        a.plan.tile_keys = GPU_STEP_KEYS * draw(h, 0, 3);
        a.plan.scores = (gander_scores)draw(h, GANDER_ANY_SCORES, GANDER_SCORES_LOCAL);
        a.plan.address_bits = 32 * draw(h, 1, 2);
        overrides = gander_attention_reserve(NULL, h->runtime, &a, NULL) == GANDER_BAD_ARGUMENT;
    }
    return a.plan;
}

void gander_check_attention(harness *h)
{
    attention_case c = draw_attention(h, h->gpu && !draw(h, 0, 3) ? 24 : 9);
    if (h->gpu)
        c.args.plan = draw_gpu_plan(h, c.args);
    else if (rows_of(&c.args.batch, 0).count > GANDER_EXACT_ROWS)
        c.args.plan.tile_keys = PAGE_TOKENS * draw(h, 0, MAX_STEP_KEYS / PAGE_TOKENS);
    succeeds(h, gander_attention(h->runtime, &c.args, NULL));
    for (size_t s = 0; s < c.args.batch.sequences; s++)
        for (size_t i = 0; i < rows_of(&c.args.batch, s).count * c.args.heads; i++)
            compare_query(h, &c, (query){s, i / c.args.heads, i % c.args.heads});
}

/* A row of a short causal run has the bits of decoding it alone, under any two plans. */
void gander_check_exact_rows(harness *h)
{
    attention_case c = draw_attention(h, 5);
    gander_attention_args a = c.args;
    a.causal = true;
    a.window_right = 0;
    a.alibi_slopes = NULL; /* these two count from a run's first row */
    a.qq_bias.data = NULL;
    succeeds(h, gander_attention(h->runtime, &a, NULL));

    const gander_range rows = rows_of(&a.batch, 0);
    const size_t row = rows.first + draw(h, 0, rows.count - 1),
                 bytes = a.out.row_stride * dtype_bytes(a.out.type);
    const void *together = gander_test_copy(h, tensor_at(&a.out, row, 0), bytes);
    const int32_t starts[] = {(int32_t)row, (int32_t)row + 1};
    const int32_t length = (int32_t)less_or_zero(keys_of(&a.cache, 0), range_end(rows) - 1 - row);
    memset(tensor_at(&a.out, row, 0), 0xff, bytes);
    a.batch = (gander_ragged){1, a.batch.rows, starts};
    a.cache.lengths = &length;
    a.plan = draw_plan(h);
    a.plan.tile_heads = a.cache.packed ? 0 : draw(h, 0, 3);
    succeeds(h, gander_attention(h->runtime, &a, NULL));
    gander_test_same(h, tensor_at(&a.out, row, 0), together, bytes);
}
