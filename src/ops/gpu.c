/* Checks that the tensors are on the GPU, and sends the indices after them. */
#include "ops/gpu.h"

#include "gpu/launch.h"
#include "ops/check.h"

typedef struct {
    const char *name;
    const void *data;
} operand;

#define OPERAND(args, field) \
    {                        \
#field, (args).field \
    }
#define TENSOR(args, field)       \
    {                             \
#field, (args).field.data \
    }

static gander_status check_operands(gander_gpu *gpu, const operand *operands, size_t count,
                                    gander_error *error)
{
    for (const operand *o = operands; o < operands + count; o++)
        REQUIRE(!o->data || gpu->driver->reaches(gpu, o->data), "%s is not in this GPU's memory",
                o->name);
    return GANDER_OK;
}

static gander_status check_states(gander_gpu *gpu, const char *name, const gander_states *states,
                                  size_t sequences, gander_error *error)
{
    for (size_t set = 0; set < SLOT_SETS; set++) {
        const used_slots used = slots_of(states, sequences, set);
        /* One address stands for a pool, since each costs a call to the driver. */
        for (size_t i = 0; i < used.count && (!i || used.slots->each); i++)
            TRY(check_operands(gpu, &(operand){name, slot_at(used.slots, GANDER_FLOAT8, i)}, 1,
                               error));
    }
    return GANDER_OK;
}

static gander_status check_cache(gander_gpu *gpu, const gander_cache *cache, gander_error *error)
{
    const struct {
        gander_cache cache;
    } a = {*cache};
    const operand operands[] = {TENSOR(a, cache.keys), TENSOR(a, cache.values),
                                TENSOR(a, cache.key_scales), TENSOR(a, cache.value_scales)};
    REQUIRE(!cache->packed, "cache.packed is only for the CPU");
    return check_operands(gpu, operands, COUNT_OF(operands), error);
}

static const int32_t *stage_words(gander_gpu *gpu, const int32_t *words, size_t count)
{
    return gander_gpu_stage_copy(gpu, words, count * sizeof *words);
}

static void stage_batch(gander_gpu *gpu, gander_ragged *batch)
{
    batch->starts = stage_words(gpu, batch->starts, batch->sequences + 1);
    batch->lengths = stage_words(gpu, batch->lengths, batch->sequences);
}

static void stage_slots(gander_gpu *gpu, gander_slots *slots, size_t count)
{
    slots->indices = stage_words(gpu, slots->data || slots->each ? slots->indices : NULL, count);
    slots->each = gander_gpu_stage_copy(gpu, slots->each, count * sizeof *slots->each);
}

static void send_recurrence(gander_gpu *gpu, gander_ragged *batch, gander_states *states)
{
    stage_slots(gpu, &states->in, batch->sequences);
    stage_slots(gpu, &states->out, batch->sequences);
    stage_slots(gpu, &states->checkpoints, states->checkpoint_count);
    states->checkpoint_rows = stage_words(gpu, states->checkpoint_rows, states->checkpoint_count);
    stage_batch(gpu, batch);
    gander_gpu_send(gpu);
}

static void send_cache(gander_gpu *gpu, gander_ragged *batch, gander_cache *cache)
{
    cache->table = stage_words(gpu, cache->table, batch->sequences * cache->table_stride);
    cache->lengths = stage_words(gpu, cache->lengths, batch->sequences);
    stage_batch(gpu, batch);
    gander_gpu_send(gpu);
}

gander_status gander_conv_on_gpu(gander_gpu *gpu, gander_conv_args a, gander_error *error)
{
    const operand operands[] = {TENSOR(a, x), TENSOR(a, out), TENSOR(a, weight), TENSOR(a, bias)};
    TRY(check_operands(gpu, operands, a.batch.rows ? COUNT_OF(operands) : 0, error));
    TRY(check_states(gpu, "windows", &a.windows, a.batch.sequences, error));
    const gander_route route = gander_gpu_route(&a.batch, &a.windows, a.window_type);
    send_recurrence(gpu, &a.batch, &a.windows);
    gander_gpu_conv(gpu, &a, &route);
    return gander_gpu_check(gpu, error);
}

gander_status gander_delta_on_gpu(gander_gpu *gpu, gander_delta_args d, bool replays,
                                  gander_error *error)
{
    const operand operands[] = {OPERAND(d, trace),   TENSOR(d, q),           TENSOR(d, k),
                                TENSOR(d, v),        TENSOR(d, out),         TENSOR(d, g),
                                TENSOR(d, beta),     TENSOR(d, gate),        OPERAND(d, a_log),
                                OPERAND(d, dt_bias), OPERAND(d, norm_weight)};
    REQUIRE(replays || d.form != GANDER_CHUNKWISE || d.round_to_bf16,
            "on a GPU, the chunkwise form needs round_to_bf16");
    TRY(check_operands(gpu, operands, !d.batch.rows ? 0 : replays ? 1 : COUNT_OF(operands), error));
    TRY(check_states(gpu, "states", &d.states, d.batch.sequences, error));
    gander_route route = gander_gpu_route(&d.batch, &d.states, GANDER_FLOAT32);
    if (!replays)
        gander_gpu_stage_chunks(&route, gpu, &d);
    send_recurrence(gpu, &d.batch, &d.states);
    if (replays)
        gander_gpu_delta_replay(gpu, &d);
    else
        gander_gpu_delta(gpu, &d, &route);
    return gander_gpu_check(gpu, error);
}

gander_status gander_cache_write_on_gpu(gander_gpu *gpu, gander_cache_write_args a,
                                        gander_error *error)
{
    const operand operands[] = {TENSOR(a, k), TENSOR(a, v)};
    TRY(check_operands(gpu, operands, a.batch.rows ? COUNT_OF(operands) : 0, error));
    TRY(check_cache(gpu, &a.cache, error));
    send_cache(gpu, &a.batch, &a.cache);
    gander_gpu_cache_write(gpu, &a);
    return gander_gpu_check(gpu, error);
}

gander_status gander_reserve_on_gpu(gander_plan *plan, gander_gpu *gpu, gander_attention_args a,
                                    gander_error *error)
{
    REQUIRE(a.round_to_bf16 || a.cache.type == GANDER_BFLOAT16 || a.cache.type == GANDER_FLOAT8,
            "on a GPU, an fp32 or fp16 cache needs round_to_bf16");
    REQUIRE(a.batch.rows * a.heads <= INT32_MAX,
            "on a GPU, batch.rows times heads must be below 2^31");
    const gander_problem problem = gander_problem_of(&a);
    TRY(gander_plan_attention(plan, &problem, &gpu->target, &a.plan, error));
    a.plan = *plan;
    gander_gpu_workspace(gpu, gander_gpu_attention_bytes(&a));
    return gander_gpu_check(gpu, error);
}

gander_status gander_attention_on_gpu(gander_gpu *gpu, gander_attention_args a, gander_error *error)
{
    const operand operands[] = {TENSOR(a, q),       TENSOR(a, out),           TENSOR(a, gate),
                                TENSOR(a, qq_bias), OPERAND(a, alibi_slopes), OPERAND(a, sinks)};
    const size_t longest = gander_problem_of(&a).queries;
    TRY(check_operands(gpu, operands, a.batch.rows ? COUNT_OF(operands) : 0, error));
    TRY(check_cache(gpu, &a.cache, error));
    TRY(gander_reserve_on_gpu(&a.plan, gpu, a, error));
    send_cache(gpu, &a.batch, &a.cache);
    gander_gpu_attention(gpu, &a, longest);
    return gander_gpu_check(gpu, error);
}
