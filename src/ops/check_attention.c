/* Validates the calls of attention. */
#include <math.h>

#include "kernels/layout.h"
#include "ops/buffers.h"
#include "ops/check.h"

static gander_status check_cache_shape(buffer_list *list, const gander_cache *c, size_t sequences,
                                       gander_error *error)
{
    REQUIRE((size_t)c->type < GANDER_DTYPE_COUNT, "cache.type is not a gander_dtype");
    REQUIRE_WITHIN("cache.heads", c->heads, 1, GANDER_MAX_HEADS);
    REQUIRE_WITHIN("cache.head_size", c->head_size, 1, GANDER_MAX_HEAD_SIZE);
    REQUIRE_WITHIN("cache.page_tokens", c->page_tokens, 1, INT32_MAX);
    REQUIRE_WITHIN("cache.pages", c->pages, c->table ? 1 : sequences, (size_t)1 << 40);
    REQUIRE_WITHIN("cache.table_stride", c->table_stride, c->table != NULL, INT32_MAX);
    REQUIRE(c->type == GANDER_FLOAT8 || !(c->key_scales.data || c->value_scales.data),
            "cache.key_scales and cache.value_scales are only for an FP8 cache");
    REQUIRE(!c->packed || ((c->type == GANDER_BFLOAT16 || c->type == GANDER_FLOAT8) &&
                           c->page_tokens == PAGE_TOKENS && c->head_size % HEAD_UNIT == 0),
            "cache.packed needs bf16 or FP8, %zu page_tokens and a head_size in multiples of %zu",
            PAGE_TOKENS, HEAD_UNIT);
    TRY(add_words(list, "cache.lengths", c->lengths, sequences, error));
    const size_t room = (c->table ? c->table_stride : 1) * c->page_tokens;
    for (size_t s = 0; c->lengths && s < sequences; s++)
        REQUIRE(c->lengths[s] >= 0 && (size_t)c->lengths[s] <= room,
                "cache.lengths[%zu] is %d, but a sequence has room for %zu keys", s, c->lengths[s],
                room);
    return GANDER_OK;
}

/* A head has `size` elements for each token, or if packed for all of them. */
static gander_status add_paged(buffer_list *list, const char *name, unsigned use,
                               const gander_cache *c, const gander_paged *p, gander_dtype type,
                               size_t size, size_t tokens, gander_error *error)
{
    return gander_add_buffer(list, name, use, p->data, type,
                             (axis[MAX_AXES]){{size, 1},
                                              {c->heads, p->head_stride},
                                              {c->pages, p->page_stride},
                                              {tokens, p->token_stride}},
                             error);
}

static gander_status add_scales(buffer_list *list, const char *name, unsigned use,
                                const gander_cache *c, const gander_paged *scales,
                                gander_error *error)
{
    return add_paged(list, name, BUFFER_OPTIONAL | (scales->token_stride ? use : BUFFER_READ), c,
                     scales, GANDER_FLOAT32, 1, c->page_tokens, error);
}

static gander_status add_cache(buffer_list *list, unsigned use, const gander_cache *c,
                               size_t sequences, gander_error *error)
{
    const size_t size = c->head_size, tokens = c->packed ? 1 : c->page_tokens;
    TRY(add_paged(list, "cache.keys", use, c, &c->keys, c->type, c->packed ? page_keys(size) : size,
                  tokens, error));
    TRY(add_paged(list, "cache.values", use, c, &c->values, c->type,
                  c->packed ? page_values(size) : size, tokens, error));
    const size_t value_bits =
        (uintptr_t)c->values.data |
        (c->values.page_stride | c->values.head_stride) * dtype_bytes(c->type);
    REQUIRE(!c->packed || value_bits % STEP_BYTES == 0,
            "cache.values must be aligned to 4 bytes when packed");
    TRY(add_scales(list, "cache.key_scales", use, c, &c->key_scales, error));
    TRY(add_scales(list, "cache.value_scales", use, c, &c->value_scales, error));
    return add_words(list, "cache.table", c->table, sequences * c->table_stride, error);
}

/* Entries that are not used may hold anything. */
static gander_status check_table(const gander_cache *c, size_t sequence, gander_range keys,
                                 gander_error *error)
{
    if (!c->table || !keys.count)
        return GANDER_OK;
    const int32_t *pages = c->table + sequence * c->table_stride;
    for (size_t i = keys.first / c->page_tokens, end = div_up(range_end(keys), c->page_tokens);
         i < end; i++)
        REQUIRE((size_t)pages[i] < c->pages, "cache.table[%zu][%zu] is %d, outside the %zu pages",
                sequence, i, pages[i], c->pages);
    return GANDER_OK;
}

gander_status gander_validate_cache_write(const gander_cache_write_args *a, gander_error *error)
{
    const gander_cache *c = &a->cache;
    buffer_list list;
    list.count = 0;
    TRY(gander_add_batch(&list, &a->batch, error));
    TRY(check_cache_shape(&list, c, a->batch.sequences, error));
    TRY(add_cache(&list, BUFFER_WRITTEN, c, a->batch.sequences, error));
    TRY(add_tensor(&list, "k", BUFFER_READ, &a->k, a->batch.rows, c->heads, c->head_size, error));
    TRY(add_tensor(&list, "v", BUFFER_READ, &a->v, a->batch.rows, c->heads, c->head_size, error));
    for (size_t s = 0; s < a->batch.sequences; s++) {
        const size_t rows = rows_of(&a->batch, s).count, keys = keys_of(c, s);
        REQUIRE(rows <= keys, "cache.lengths[%zu] is %zu, but must count the %zu new rows", s, keys,
                rows);
        TRY(check_table(c, s, (gander_range){keys - rows, rows}, error));
    }
    return gander_check_overlaps(&list, error);
}

static gander_status check_options(const gander_attention_args *a, gander_error *error)
{
    REQUIRE_WITHIN("heads", a->heads, 1, GANDER_MAX_HEADS);
    REQUIRE(a->heads % a->cache.heads == 0, "heads (%zu) must be a multiple of cache.heads (%zu)",
            a->heads, a->cache.heads);
    REQUIRE(a->scale == 0 || (a->scale >= 1e-30f && a->scale <= 1e30f),
            "scale must be from 1e-30 to 1e30, or 0");
    REQUIRE(a->softcap == 0 || (isnormal(a->softcap) && a->softcap > 0),
            "softcap must be finite, and not negative");
    REQUIRE(isfinite(a->out_scale), "out_scale is not finite");
    REQUIRE_WITHIN("window_left", a->window_left, 0, INT32_MAX);
    REQUIRE_WITHIN("window_right", a->window_right, 0, a->causal ? 1 : INT32_MAX);
    REQUIRE_WITHIN("out_padding", a->out_padding, 0, INT32_MAX);
    return GANDER_OK;
}

static gander_status add_out(buffer_list *list, const gander_attention_args *a, gander_error *error)
{
    const size_t rows = a->batch.rows, size = a->cache.head_size;
    TRY(add_tensor(list, "out", BUFFER_WRITTEN, &a->out, rows, a->heads, size, error));
    if (!a->out_padding || !rows)
        return GANDER_OK;
    list->count--; /* the padded rows take its place */
    const size_t width = (a->heads - 1) * a->out.head_stride + size + a->out_padding;
    return add_tensor(list, "out, with out_padding,", BUFFER_WRITTEN, &a->out, rows, 1, width,
                      error);
}

gander_status gander_validate_attention(const gander_attention_args *a, bool shapes_only,
                                        gander_error *error)
{
    const gander_cache *c = &a->cache;
    buffer_list list;
    list.count = 0;
    TRY(gander_add_batch(&list, &a->batch, error));
    TRY(check_cache_shape(&list, c, a->batch.sequences, error));
    TRY(check_options(a, error));
    if (shapes_only)
        return GANDER_OK;

    TRY(add_cache(&list, BUFFER_READ, c, a->batch.sequences, error));
    TRY(add_tensor(&list, "q", BUFFER_READ, &a->q, a->batch.rows, a->heads, c->head_size, error));
    TRY(add_tensor(&list, "gate", BUFFER_OPTIONAL, &a->gate, a->batch.rows, a->heads, c->head_size,
                   error));
    TRY(add_tensor(&list, "qq_bias", BUFFER_OPTIONAL, &a->qq_bias, a->qq_size, a->qq_size, 1,
                   error));
    TRY(add_words(&list, "alibi_slopes", a->alibi_slopes, a->heads, error));
    TRY(add_words(&list, "sinks", a->sinks, a->heads, error));
    TRY(add_out(&list, a, error));
    for (size_t s = 0; s < a->batch.sequences; s++) {
        const size_t rows = rows_of(&a->batch, s).count;
        REQUIRE(!a->qq_bias.data || rows <= a->qq_size,
                "qq_size is %zu, but sequence %zu has %zu rows", a->qq_size, s, rows);
        if (rows)
            TRY(check_table(c, s, keys_seen(a, keys_of(c, s), rows, (gander_range){0, rows}),
                            error));
    }
    return gander_check_overlaps(&list, error);
}
