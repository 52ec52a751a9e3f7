/* A decoder's layers. */
#include "backend/gpu/internal.h"

void gander_gpu_gated_delta(gander_backend *self, gander_rows out, gander_rows in,
                            const gander_delta_weights *host)
{
    gpu_backend *b = gpu_of(self);
    const gpu_step *step = &b->step;
    const gander_delta_weights w = {
        host->layer, gander_gpu_vector(b, host->conv), gander_gpu_vector(b, host->a_log),
        gander_gpu_vector(b, host->dt_bias), placed_norm(b, host->out_norm)};
    void *const *states = step->states + 2 * w.layer * step->batch.sequences;

    gander_conv_args conv = gander_layer_conv(&b->shape.delta, step->batch, in, &w);
    conv.windows = in_place(states + step->batch.sequences);
    gander_gpu_conv(b->gpu, &conv, &step->route);
    gander_delta_args delta = gander_layer_delta(&b->shape.delta, step->batch, out, in, &w);
    delta.states = in_place(states);
    gander_gpu_delta(b->gpu, &delta, &step->route);
}

/* A layer of a page is its keys, its values, and for FP8 their scales, each as [head][slot]. */
static gander_cache layer_cache(const gpu_backend *b, size_t layer)
{
    const gander_attention_shape *a = &b->shape.attention;
    const gander_dtype type = attention_cache_type(a);
    const size_t page_bytes = attention_page_bytes(a), slots = a->kv_heads * PAGE_TOKENS;
    gander_cache c = {type,
                      b->shape.pages,
                      PAGE_TOKENS,
                      a->kv_heads,
                      a->head_size,
                      .table = b->step.table,
                      .table_stride = b->step.shape.table_stride,
                      .lengths = b->step.lengths};
    c.keys = c.values =
        (gander_paged){b->cache.data + layer * attention_layer_bytes(a),
                       page_bytes / dtype_bytes(type), a->head_size, PAGE_TOKENS * a->head_size};
    c.values.data = element_at(c.keys.data, type, slots * a->head_size);
    if (a->fp8) {
        c.key_scales = c.value_scales =
            (gander_paged){element_at(c.values.data, type, slots * a->head_size),
                           page_bytes / sizeof(float), 1, PAGE_TOKENS};
        c.value_scales.data = (float *)c.key_scales.data + slots;
    }
    return c;
}

void gander_gpu_attend(gander_backend *self, gander_rows out, gander_rows in,
                       const gander_attention_weights *w)
{
    gpu_backend *b = gpu_of(self);
    const gander_attention_shape *a = &b->shape.attention;
    const gpu_step *step = &b->step;
    const unsigned rows = (unsigned)step->batch.rows;
    gander_attention_args args = {step->batch, a->heads, .cache = layer_cache(b, w->layer),
                                  .causal = true, .plan = step->plan};
    const gander_cache_write_args write = gander_layer_attention(&args, a, out, in);
    gander_gpu_rope(
        b->gpu, &(rope_job){args.q, write.k, placed_norm(b, w->q_norm), placed_norm(b, w->k_norm),
                            rows, (unsigned)a->heads, (unsigned)a->kv_heads, (unsigned)a->head_size,
                            (unsigned)a->rope_pairs, step->turns, 2 * a->rope_pairs, rows});
    gander_gpu_cache_write(b->gpu, &write);
    gander_gpu_attention(b->gpu, &args, step->shape.longest);
}

void gander_gpu_keep_outputs(gander_backend *self, gander_rows rows)
{
    gpu_backend *b = gpu_of(self);
    const step_shape *shape = &b->step.shape;
    const rows_job job = {gander_gpu_rows(b, rows), .rows = (unsigned)shape->outputs,
                          .columns = (unsigned)rows.stride, .picks = b->step.outputs};
    if (shape->outputs < shape->rows)
        gander_gpu_launch(b->gpu, (gander_launch){"keep_rows", &job,
                                                  div_up(rows.stride, (size_t)4 * ROW_THREADS),
                                                  ROW_THREADS});
}

gander_status gander_gpu_pick(gander_backend *self, gander_token *tokens, gander_rows logits,
                              gander_error *error)
{
    gpu_backend *b = gpu_of(self);
    const size_t count = b->step.shape.picks;
    const gander_token *picked = gander_gpu_sample(
        b->gpu,
        (sample_job){b->step.picks, logits.data, logits.stride, (unsigned)b->shape.vocabulary},
        count);
    gander_gpu_end_step(b);
    gander_gpu_copy(b->gpu, tokens, picked, count * sizeof *tokens);
    return gander_gpu_wait(b->gpu, error);
}
