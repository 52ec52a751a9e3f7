/* Planning a decoder's step. Its indices go to the GPU in one copy, at places that depend only on
 * its shape. So a step of few rows is a graph, which is recorded once and then replayed. */
#include "backend/gpu/internal.h"

#define LEAST_TABLE_PAGES ((size_t)4)

/* Rounding the keys up, by a quarter at most, lets many steps share a shape. */
static size_t table_stride_for(size_t keys)
{
    const size_t pages = max_size(div_up(keys, PAGE_TOKENS), LEAST_TABLE_PAGES);
    return round_up(pages, (size_t)1 << (61 - __builtin_clzll(pages)));
}

static void stage_rows(gpu_backend *b)
{
    const gander_batch *batch = b->batch;
    b->step.tokens = gander_gpu_stage_copy(b->gpu, batch->tokens, batch->rows * sizeof(int32_t));
    b->step.outputs =
        gander_gpu_stage_copy(b->gpu, batch->outputs, batch->output_count * sizeof(uint32_t));
}

static void stage_states(gpu_backend *b)
{
    const gander_delta_shape *d = &b->shape.delta;
    const size_t sequences = b->batch->span_count;
    const gander_staged staged =
        gander_gpu_stage(b->gpu, 2 * d->layers * sequences * sizeof(void *));
    void **each = staged.host;
    for (size_t part = 0; each && part < 2 * d->layers; part++)
        for (size_t s = 0; s < sequences; s++)
            *each++ = (float *)b->batch->spans[s].state->memory.data +
                      (part % 2 ? layer_window_at : layer_state_at)(d, part / 2);
    b->step.states = staged.gpu;
}

static void stage_cache(gpu_backend *b)
{
    const gander_batch *batch = b->batch;
    const size_t stride = b->step.shape.table_stride, turns = 2 * b->shape.attention.rope_pairs;
    const gander_staged lengths = gander_gpu_stage(b->gpu, batch->span_count * sizeof(int32_t));
    const gander_staged table =
        gander_gpu_stage(b->gpu, batch->span_count * stride * sizeof(int32_t));
    const gander_staged angles = gander_gpu_stage(b->gpu, batch->rows * turns * sizeof(float));
    if (b->gpu->status)
        return;
    for (size_t s = 0; s < batch->span_count; s++) {
        const size_t keys = batch->spans[s].past + batch->spans[s].rows.count;
        ((int32_t *)lengths.host)[s] = (int32_t)keys;
        memcpy((int32_t *)table.host + s * stride, batch->spans[s].pages,
               div_up(keys, PAGE_TOKENS) * sizeof(int32_t));
    }
    gander_layer_turns((gander_rows){angles.host, turns}, &b->shape.attention, batch);
    b->step.lengths = lengths.gpu;
    b->step.table = table.gpu;
    b->step.turns = angles.gpu;
}

/* Last come the parts whose size varies within a shape, which are found through pointers. */
static void stage_rest(gpu_backend *b)
{
    const gander_batch *batch = b->batch;
    const gander_staged images = gander_gpu_stage(b->gpu, batch->rows * sizeof(float *));
    b->step.embeddings = images.gpu;
    b->step.picks = gander_gpu_stage_picks(b->gpu, batch->picks, batch->pick_count);
    for (size_t row = 0; images.host && row < batch->rows; row++)
        ((const float **)images.host)[row] =
            gander_gpu_stage_copy(b->gpu, batch->embeddings[row], b->shape.width * sizeof(float));
}

static gander_status plan_attention(gpu_backend *b, gander_error *error)
{
    const gander_attention_shape *a = &b->shape.attention;
    gpu_step *step = &b->step;
    const gander_problem problem = {step->shape.sequences,
                                    step->shape.longest,
                                    step->shape.table_stride * PAGE_TOKENS,
                                    a->heads,
                                    a->kv_heads,
                                    a->head_size,
                                    .cache_type = attention_cache_type(a),
                                    .layout = GANDER_TOKENS_IN_HEADS,
                                    .cache_bytes = b->cache.most_bytes};
    TRY(gander_plan_attention(&step->plan, &problem, &b->gpu->target, NULL, error));
    gander_gpu_workspace(
        b->gpu, gander_gpu_attention_bytes(&(gander_attention_args){
                    step->batch, a->heads, .cache.head_size = a->head_size, .plan = step->plan}));
    return GANDER_OK;
}

static void plan_delta(gpu_backend *b, gander_ragged on_host)
{
    const gander_delta_shape *d = &b->shape.delta;
    const gander_rows rows = {(float *)b->buffers[0].memory.data}; /* any will do for measuring */
    gander_delta_args args = gander_layer_delta(d, on_host, rows, rows, &(gander_delta_weights){0});
    args.round_to_bf16 = true;
    b->step.route = (gander_route){b->step.shape.longest,
                                   (layer_state_at(d, 1) | layer_window_at(d, 0)) % 4 == 0};
    gander_gpu_stage_chunks(&b->step.route, b->gpu, &args);
    gander_gpu_workspace(b->gpu, gander_gpu_delta_bytes(&args, &b->step.route));
}

/* A known shape starts at once, while the host walks through the model's operations. */
static void start_graph(gpu_backend *b)
{
    gander_gpu *gpu = b->gpu;
    for (const kept_graph *kept = b->graphs; kept < b->graphs + KEPT_GRAPHS; kept++) {
        if (kept->graph && memcmp(&kept->shape, &b->step.shape, sizeof kept->shape) == 0) {
            gpu->driver->replay(gpu, kept->graph);
            gpu->muted = true;
            return;
        }
    }
    for (size_t i = 0; i < b->shape.weights->matrix_count; i++)
        if (!gander_gpu_streams(gpu, &b->matrices[i].matrix, b->step.shape.rows))
            return;
    gpu->driver->record(gpu);
    b->recording = true;
}

void gander_gpu_end_step(gpu_backend *b)
{
    gander_gpu *gpu = b->gpu;
    gpu->muted = false;
    if (!b->recording)
        return;
    b->recording = false;
    kept_graph *oldest = &b->graphs[b->graph_count++ % KEPT_GRAPHS];
    gander_graph *graph = gpu->driver->stop_recording(gpu);
    if (oldest->graph)
        gpu->driver->forget(gpu, oldest->graph);
    *oldest = (kept_graph){b->step.shape, graph};
    if (graph)
        gpu->driver->replay(gpu, graph);
}

gander_status gander_gpu_plan(gander_backend *self, const gander_batch *batch, gander_error *error)
{
    gpu_backend *b = gpu_of(self);
    gpu_step *step = &b->step;
    int32_t starts[GANDER_STEP_ROWS + 1] = {0};
    size_t keys = 0;
    b->batch = batch;
    *step = (gpu_step){{batch->rows, batch->span_count, 0, batch->output_count, batch->pick_count},
                       {batch->span_count, batch->rows}};
    for (size_t s = 0; s < batch->span_count; s++) {
        const gander_span *span = &batch->spans[s];
        starts[s + 1] = (int32_t)range_end(span->rows);
        step->shape.longest = max_size(step->shape.longest, span->rows.count);
        keys = max_size(keys, span->past + span->rows.count);
    }
    step->shape.table_stride = table_stride_for(keys);
    if (b->shape.attention.layers)
        TRY(plan_attention(b, error));

    /* Equal shares need no list, which saves each kernel a read. */
    if (step->shape.longest * batch->span_count != batch->rows)
        step->batch.starts =
            gander_gpu_stage_copy(b->gpu, starts, (batch->span_count + 1) * sizeof *starts);
    stage_rows(b);
    stage_states(b);
    stage_cache(b);
    if (b->shape.delta.layers)
        plan_delta(b, (gander_ragged){batch->span_count, batch->rows, starts});
    stage_rest(b);
    gander_gpu_workspace(b->gpu, sample_bytes(batch->pick_count, b->shape.vocabulary));
    gander_gpu_send(b->gpu);
    TRY(gander_gpu_check(b->gpu, error));
    start_graph(b);
    return GANDER_OK;
}
