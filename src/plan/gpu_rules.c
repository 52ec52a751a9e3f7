/* Attention on NVIDIA and AMD GPUs. */
#include "plan/plan.h"

#define DECODE_TILE ((size_t)16)
#define PREFILL_TILE ((size_t)64)
#define GROUPS_A_UNIT 4
#define MOST_GROUPS_A_UNIT ((size_t)8)
#define LEAST_SPLIT_KEYS ((size_t)64)
#define SHORT_PREFILL ((size_t)2048)
#define MOST_GPU_SEGMENTS ((size_t)512)
#define FETCHED_BYTES ((size_t)64 << 10) /* in flight on a unit, which is enough for any memory */
#define RESERVED_BYTES ((size_t)1024)    /* of shared memory, by the system for each workgroup */

static bool decodes_few(situation s)
{
    return decodes(s) && keys_in_view(s.problem) > LEAST_SPLIT_KEYS &&
           tile_count(s.problem, DECODE_TILE) < GROUPS_A_UNIT * s.target->units;
}

static bool prefills_few(situation s)
{
    return keys_in_view(s.problem) >= SHORT_PREFILL &&
           2 * tile_count(s.problem, PREFILL_TILE) <= s.target->units;
}

static bool decodes_few_fp8(situation s)
{
    return decodes_few(s) && s.problem->cache_type == GANDER_FLOAT8;
}
static bool outnumbers_units(situation s, size_t tile_queries)
{
    return tile_count(s.problem, tile_queries) > s.target->units;
}

static bool prefills_many(situation s)
{
    return s.problem->head_size <= GPU_STACKED_SIZE && outnumbers_units(s, 2 * PREFILL_TILE);
}

static bool prefills_one_round(situation s)
{
    return outnumbers_units(s, PREFILL_TILE) && !outnumbers_units(s, 2 * PREFILL_TILE);
}

static bool bf16_at(situation s, size_t head_size)
{
    return s.problem->cache_type == GANDER_BFLOAT16 && s.problem->head_size == head_size;
}

static bool bf16_at_64(situation s) { return bf16_at(s, 64); }
static bool bf16_at_128(situation s) { return bf16_at(s, 128); }
static bool wide_heads(situation s) { return s.problem->head_size > 128; }
static bool biased(situation s) { return s.problem->biased; }

static bool short_single_prefill(situation s)
{
    return s.problem->sequences == 1 && s.problem->keys <= SHORT_PREFILL && !wide_heads(s);
}

#define SPLIT_REASON "a small decode batch cannot fill the GPU, so its keys are cut up"
#define DECODE_REASON "the keys are few, or the batch fills the GPU"

/* clang-format off */
const plan_rule gander_nvidia_rules[] = {
    {"nvidia-split-fp8", "FP8 is widened as it is read, so many small workgroups hide the wait",
     decodes_few_fp8,
     {GANDER_SPLIT, .waves = 1, .instruction = GANDER_MMA_16X8X16, .tile_keys = 32,
      .key_buffers = 1, .value_buffers = 1}},
    {"nvidia-split-decode", SPLIT_REASON, decodes_few,
     {GANDER_SPLIT, .waves = 2, .instruction = GANDER_MMA_16X8X16, .tile_keys = 32}},
    {"nvidia-tiled-decode", DECODE_REASON, decodes,
     {GANDER_TILED, .waves = 1, .instruction = GANDER_MMA_16X8X16, .tile_keys = 32}},
    {"nvidia-split-prefill", "few rows over many keys cannot fill the GPU either", prefills_few,
     {GANDER_SPLIT, .waves = 4, .instruction = GANDER_MMA_16X8X16}},
    {"nvidia-stacked", "with work to spare, a wave uses each key for 32 queries", prefills_many,
     {GANDER_TILED, .waves = 4, .instruction = GANDER_MMA_16X8X16, .tile_queries = 128}},
    {"nvidia-one-round", "eight waves leave no unit with two workgroups to run", prefills_one_round,
     {GANDER_TILED, .waves = 8, .instruction = GANDER_MMA_16X8X16}},
    {"nvidia-prefill", "the tile and stages are the largest that shared memory holds", NULL,
     {GANDER_TILED, .waves = 4, .instruction = GANDER_MMA_16X8X16}},
};

const plan_rule gander_gfx1250_rules[] = {
    {"gfx1250-split-decode", SPLIT_REASON, decodes_few,
     {GANDER_SPLIT, .waves = 1, .instruction = GANDER_WMMA_16X16X32, .tile_keys = 32}},
    {"gfx1250-tiled", "one wave of 32 takes 16 query rows through WMMA", NULL,
     {GANDER_TILED, .waves = 1, .instruction = GANDER_WMMA_16X16X32, .tile_keys = 32}},
};

const plan_rule gander_gfx942_rules[] = {
    {"gfx942-split-decode", SPLIT_REASON, decodes_few,
     {GANDER_SPLIT, .waves = 1, .instruction = GANDER_MFMA_16X16X16, .tile_keys = 32}},
    {"gfx942-tiled-decode", DECODE_REASON, decodes,
     {GANDER_TILED, .waves = 1, .instruction = GANDER_MFMA_16X16X16, .tile_keys = 32}},
    {"gfx942-bf16-64", "at head size 64, four waves share tiles of 64 keys", bf16_at_64,
     {GANDER_TILED, .waves = 4, .instruction = GANDER_MFMA_32X32X8, .tile_keys = 64}},
    {"gfx942-bf16-128", "at head size 128, two waves and one K buffer fit local memory", bf16_at_128,
     {GANDER_TILED, .waves = 2, .instruction = GANDER_MFMA_32X32X8, .key_buffers = 1}},
    {"gfx942-wide-heads", "the sums of a head over 128 fit the registers for 16 rows", wide_heads,
     {GANDER_TILED, .waves = 2, .instruction = GANDER_MFMA_16X16X16}},
    {"gfx942-prefill", "transposed scores are the second product's operand as they lie", NULL,
     {GANDER_TILED, .waves = 4, .instruction = GANDER_MFMA_32X32X8}},
};

const plan_rule gander_gfx950_rules[] = {
    {"gfx950-split-decode", SPLIT_REASON, decodes_few,
     {GANDER_SPLIT, .waves = 1, .instruction = GANDER_MFMA_16X16X32, .tile_keys = 32}},
    {"gfx950-tiled-decode", DECODE_REASON, decodes,
     {GANDER_TILED, .waves = 1, .instruction = GANDER_MFMA_16X16X32, .tile_keys = 32}},
    {"gfx950-biased", "biases need the registers, so probabilities pass through local memory", biased,
     {GANDER_TILED, .waves = 4, .instruction = GANDER_MFMA_16X16X32, .scores = GANDER_SCORES_LOCAL}},
    {"gfx950-short-prefill", "few workgroups hide little latency, so V has two buffers",
     short_single_prefill,
     {GANDER_TILED, .waves = 4, .instruction = GANDER_MFMA_32X32X16, .value_buffers = 2}},
    {"gfx950-wide-heads", "the sums of a head over 128 fit the registers for 16 rows", wide_heads,
     {GANDER_TILED, .waves = 4, .instruction = GANDER_MFMA_16X16X32}},
    {"gfx950-prefill", "probabilities stay in registers", NULL,
     {GANDER_TILED, .waves = 4, .instruction = GANDER_MFMA_32X32X16}},
};
/* clang-format on */

/* The largest tile that fits, with the most buffers that it leaves room for. */
static bool fit_shared_memory(gander_plan *plan, situation s, size_t bytes)
{
    static const size_t buffers[][2] = {{2, 2}, {2, 1}, {1, 1}};
    const bool nvidia = s.target->chip == GANDER_CHIP_NVIDIA;
    const gander_plan chosen = *plan;
    for (size_t keys = 128; keys >= GPU_STEP_KEYS; keys /= 2) {
        /* NVIDIA copies in the background, so there a second buffer beats a larger tile. */
        for (size_t i = nvidia ? 0 : 1;
             i < (nvidia && keys > GPU_STEP_KEYS ? 1 : COUNT_OF(buffers)); i++) {
            *plan = chosen;
            FILL(plan->tile_keys, keys);
            FILL(plan->key_buffers, buffers[i][0]);
            FILL(plan->value_buffers, buffers[i][1]);
            if (gpu_attention_bytes(plan, s.problem->head_size) <= bytes)
                return true;
        }
    }
    return false;
}

/* As many as can all run at once, since a second round would leave most of the GPU idle. */
static size_t segments(const gander_plan *plan, situation s)
{
    const size_t bytes = gpu_attention_bytes(plan, s.problem->head_size) + RESERVED_BYTES;
    const size_t tile_bytes = 2 * sizeof(uint16_t) * plan->tile_keys * s.problem->head_size;
    const size_t useful = decodes(s) && plan->key_buffers == 2 ? div_up(FETCHED_BYTES, tile_bytes)
                                                               : MOST_GROUPS_A_UNIT;
    const size_t groups = min_size(min_size(useful, MOST_GROUPS_A_UNIT),
                                   (s.target->local_bytes + RESERVED_BYTES) / bytes);
    const size_t room =
        groups * s.target->units / tile_count(s.problem, max_size(plan->tile_queries, 1));
    const size_t tiles = div_up(keys_in_view(s.problem), plan->tile_keys);
    const size_t most = min_size(room, MOST_GPU_SEGMENTS);
    return max_size(2, most && tiles ? div_up(tiles, div_up(tiles, most)) : 0);
}

static const char *kernel_name(const gander_plan *plan, size_t head_size)
{
    const bool stacked =
        plan->tile_queries > plan->waves * gander_instruction_rows(plan->instruction);
    switch (gpu_head_class(head_size)) {
    case 64:
        return stacked ? "attention_64x2" : "attention_64x1";
    case 80:
        return stacked ? "attention_80x2" : "attention_80x1";
    case 128:
        return stacked ? "attention_128x2" : "attention_128x1";
    default:
        return "attention_256x1";
    }
}

void gander_complete_gpu_plan(gander_plan *plan, situation s)
{
    const bool nvidia = s.target->chip == GANDER_CHIP_NVIDIA;
    FILL(plan->tile_queries, plan->waves * gander_instruction_rows(plan->instruction));
    FILL(plan->tile_heads, 1);
    FILL(plan->scores, nvidia ? GANDER_SCORES_REGISTERS : GANDER_SCORES_TRANSPOSED);
    gander_plan shared = *plan; /* with a second workgroup on its unit */
    const bool crowded =
        plan->path == GANDER_SPLIT || outnumbers_units(s, max_size(plan->tile_queries, 1));
    if (nvidia && crowded &&
        fit_shared_memory(&shared, s, s.target->local_bytes / 2 - RESERVED_BYTES))
        *plan = shared;
    else
        fit_shared_memory(plan, s, s.target->local_bytes);
    FILL(plan->segments, plan->path == GANDER_SPLIT ? segments(plan, s) : 1);
    FILL(plan->address_bits, needs_wide_addresses(s.problem) ? 64 : 32);
    plan->kernel = kernel_name(plan, s.problem->head_size);
}
