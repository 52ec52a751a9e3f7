/* What the planner needs to know of a call. */
#include <math.h>

#include "kernels/operands.h"

static double spanned_bytes(const gander_cache *c, const gander_paged *p)
{
    const double elements = (double)(c->pages - 1) * (double)p->page_stride +
                            (double)(c->page_tokens - 1) * (double)p->token_stride +
                            (double)(c->heads - 1) * (double)p->head_stride + (double)c->head_size;
    return elements * (double)dtype_bytes(c->type);
}

gander_problem gander_problem_of(const gander_attention_args *a)
{
    const gander_cache *c = &a->cache;
    const size_t right = a->causal ? 1 : a->window_right;
    gander_problem p = {
        .sequences = a->batch.sequences,
        .queries = 1,
        .heads = a->heads,
        .kv_heads = c->heads,
        .head_size = c->head_size,
        .window = a->window_left && right ? a->window_left + right - 1 : 0,
        .cache_type = a->round_to_bf16 && c->type != GANDER_FLOAT8 ? GANDER_BFLOAT16 : c->type,
        .layout = c->packed                                    ? GANDER_PACKED
                  : c->keys.head_stride < c->keys.token_stride ? GANDER_HEADS_IN_TOKENS
                                                               : GANDER_TOKENS_IN_HEADS,
        .biased = is_biased(a),
        .cache_bytes =
            (uint64_t)fmin(fmax(spanned_bytes(c, &c->keys), spanned_bytes(c, &c->values)), 0x1p63),
    };
    for (size_t s = 0; s < a->batch.sequences; s++) {
        p.queries = max_size(p.queries, rows_of(&a->batch, s).count);
        p.keys = max_size(p.keys, keys_of(c, s));
    }
    return p;
}
