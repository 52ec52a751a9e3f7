/* The back end's memory: activations and states. */
#include <stdlib.h>
#include <string.h>

#include "backend/cpu/internal.h"
#include "base/buffer.h"

#define COPY_BLOCK_BYTES ((size_t)256 << 10)

static void destroy(gander_backend *self)
{
    cpu_backend *cpu = cpu_of(self);
    for (size_t i = 0; i < cpu->activation_count; i++)
        gander_region_release(&cpu->activations[i]);
    free(cpu->activations);
    free(cpu->step.table);
    gander_runtime_destroy(cpu->runtime);
    gander_region_release(&cpu->cache);
    gander_region_release(&cpu->packed);
    gander_region_release(&cpu->rooms);
    gander_region_release(&cpu->experts);
    gander_region_release(&cpu->traces);
    free(cpu);
}

static gander_status rows_create(gander_backend *self, gander_rows *rows, gander_rows_shape shape,
                                 gander_error *error)
{
    cpu_backend *cpu = cpu_of(self);
    const size_t stride = odd_stride(shape.columns);
    gander_region region;
    if (!gander_reserve(&cpu->activations, &cpu->activation_capacity, cpu->activation_count + 1,
                        sizeof region) ||
        !gander_region_reserve(&region, shape.rows * stride * sizeof(float)))
        return gander_out_of_memory(error);
    cpu->activations[cpu->activation_count++] = region;
    *rows = (gander_rows){(float *)region.data, stride};
    return GANDER_OK;
}

static gander_status fetch(gander_backend *self, gander_rows *host, gander_rows rows, size_t count,
                           gander_error *error)
{
    (void)self, (void)count, (void)error;
    *host = rows;
    return GANDER_OK;
}

static size_t state_bytes(gander_backend *self)
{
    return delta_state_bytes(&cpu_of(self)->shape.delta);
}

static gander_status state_create(gander_backend *self, gander_state **state, gander_error *error)
{
    gander_state *made = malloc(sizeof *made);
    if (!made || !gander_region_reserve(&made->memory, state_bytes(self))) {
        free(made);
        return gander_out_of_memory(error);
    }
    *state = made;
    return GANDER_OK;
}

static void state_destroy(gander_backend *self, gander_state *state)
{
    (void)self;
    gander_region_release(&state->memory);
    free(state);
}

typedef struct {
    uint8_t *to;
    const uint8_t *from; /* NULL: zeroes */
    size_t bytes;
} copy_job;

static void copy_blocks(void *argument, gander_range blocks, size_t thread)
{
    (void)thread;
    const copy_job *job = argument;
    const size_t at = blocks.first * COPY_BLOCK_BYTES,
                 bytes = min_size(blocks.count * COPY_BLOCK_BYTES, job->bytes - at);
    if (job->from)
        memcpy(job->to + at, job->from + at, bytes);
    else
        memset(job->to + at, 0, bytes);
}

static void state_copy(gander_backend *self, gander_state *to, const gander_state *from)
{
    copy_job job = {to->memory.data, from ? from->memory.data : NULL, state_bytes(self)};
    gander_cpu_run(cpu_of(self), (phase){"state copy", GANDER_MEMORY_BOUND, (double)job.bytes},
                   copy_blocks, &job, div_up(job.bytes, COPY_BLOCK_BYTES));
}

static void state_read(gander_backend *self, float *out, const gander_state *state)
{
    memcpy(out, state->memory.data, state_bytes(self));
}

static gander_status state_carry(gander_backend *self, gander_state *state, gander_porter porter,
                                 gander_error *error)
{
    (void)error;
    porter.carry(porter.user, state->memory.data, state_bytes(self));
    return GANDER_OK;
}

static gander_status plan(gander_backend *self, const gander_batch *batch, gander_error *error)
{
    cpu_backend *cpu = cpu_of(self);
    cpu->batch = batch;
    for (size_t i = 0; i < batch->span_count; i++)
        cpu->step.starts[i + 1] = (int32_t)range_end(batch->spans[i].rows);
    cpu->step.batch = (gander_ragged){batch->span_count, batch->rows, cpu->step.starts};
    TRY(gander_cpu_plan_delta(cpu, error));
    return cpu->shape.attention.layers ? gander_cpu_plan_attention(cpu, error) : GANDER_OK;
}

static void run_phase(void *cpu, gander_task *task, void *job, size_t count)
{
    gander_cpu_run(cpu, ((cpu_backend *)cpu)->phase, task, job, count);
}

static void keep_outputs(gander_backend *self, gander_rows rows)
{
    const gander_batch *batch = cpu_of(self)->batch;
    for (size_t i = 0; i < batch->output_count; i++)
        if (batch->outputs[i] != i)
            memcpy(row_at(rows, i), row_at(rows, batch->outputs[i]), rows.stride * sizeof(float));
}

gander_status gander_cpu_backend_extend(gander_backend **backend, size_t bytes,
                                        const gander_cpu *host, const gander_backend_shape *shape,
                                        gander_error *error)
{
    cpu_backend *cpu = calloc(1, bytes);
    if (!cpu)
        return gander_out_of_memory(error);
    cpu->interface = (gander_backend){
        .destroy = destroy,
        .rows_create = rows_create,
        .fetch = fetch,
        .state_create = state_create,
        .state_destroy = state_destroy,
        .state_copy = state_copy,
        .state_read = state_read,
        .page_copy = gander_cpu_page_copy,
        .state_carry = state_carry,
        .page_carry = gander_cpu_page_carry,
        .plan = plan,
        .embed = gander_cpu_embed,
        .linear = gander_cpu_linear,
        .gated_delta = gander_cpu_gated_delta,
        .attention = gander_cpu_attention,
        .experts = gander_cpu_experts,
        .keep_outputs = keep_outputs,
        .keep_rows = gander_cpu_keep_rows,
        .plan_windows = gander_cpu_plan_windows,
        .window_attention = gander_cpu_window_attention,
        .layer_norm = gander_cpu_layer_norm,
        .put_rows = gander_cpu_put_rows,
        .cut_patches = gander_cpu_cut_patches,
    };
    cpu->kernels = &host->kernels;
    cpu->pool = host->pool;
    cpu->profile = host->profile;
    cpu->threads = gander_pool_size(host->pool);
    cpu->l2_bytes = gander_cpu_cache_bytes();
    cpu->shape = *shape;
    const gander_runtime_options options = {cpu->threads, gander_isa_name(host->kernels.isa),
                                            run_phase, cpu};

    gander_format widest = gander_format_of(GANDER_TYPE_BF16, shape->widest_input, MAX_SCALE_WIDTH);
    if (!gander_region_reserve(&cpu->cache, gander_cpu_cache_size(shape)) ||
        !gander_region_reserve(&cpu->packed, PACKED_ROWS * cpu->kernels->row_bytes(&widest)) ||
        !gander_region_reserve(&cpu->rooms, cpu->threads * product_room_bytes(shape)) ||
        !gander_region_reserve(&cpu->experts, gander_cpu_experts_bytes(cpu)) ||
        gander_runtime_create(&cpu->runtime, &options, NULL)) {
        destroy(&cpu->interface);
        return gander_out_of_memory(error);
    }
    *backend = &cpu->interface;
    return GANDER_OK;
}

gander_status gander_cpu_backend_create(gander_backend **backend, const gander_cpu *host,
                                        const gander_backend_shape *shape, gander_error *error)
{
    return gander_cpu_backend_extend(backend, sizeof(cpu_backend), host, shape, error);
}
