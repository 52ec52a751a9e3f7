/* Refuses problems that make no sense, and plans that cannot run. */
#include "plan/plan.h"

#define ON(chip) (1U << GANDER_CHIP_##chip)

static const struct {
    const char *name;
    unsigned chips;
    size_t rows, keys; /* that a tile must be a multiple of */
} instructions[GANDER_INSTRUCTION_COUNT] = {
    [GANDER_ANY_INSTRUCTION] = {"any"},
    [GANDER_FMA] = {"fma", ON(CPU), 1, GANDER_PAGE_TOKENS},
    [GANDER_DOT_BF16] = {"dot-bf16", ON(CPU), 1, GANDER_PAGE_TOKENS},
    [GANDER_MMA_16X8X16] = {"mma-16x8x16", ON(NVIDIA), 16, GPU_STEP_KEYS},
    [GANDER_MFMA_16X16X16] = {"mfma-16x16x16", ON(GFX942) | ON(GFX950), 16, GPU_STEP_KEYS},
    [GANDER_MFMA_32X32X8] = {"mfma-32x32x8", ON(GFX942) | ON(GFX950), 32, GPU_STEP_KEYS},
    [GANDER_MFMA_16X16X32] = {"mfma-16x16x32", ON(GFX950), 16, GPU_STEP_KEYS},
    [GANDER_MFMA_32X32X16] = {"mfma-32x32x16", ON(GFX950), 32, GPU_STEP_KEYS},
    [GANDER_WMMA_16X16X32] = {"wmma-16x16x32", ON(GFX1250), 16, GPU_STEP_KEYS},
};

static bool is_known(gander_instruction instruction)
{
    return (size_t)instruction < GANDER_INSTRUCTION_COUNT;
}

const char *gander_instruction_name(gander_instruction instruction)
{
    return is_known(instruction) ? instructions[instruction].name : "unknown";
}

size_t gander_instruction_rows(gander_instruction instruction)
{
    return is_known(instruction) ? instructions[instruction].rows : 0;
}

gander_status gander_check_problem(situation s, gander_error *error)
{
    const gander_problem *p = s.problem;
    REQUIRE(p && s.target, "problem and target must be set");
    REQUIRE((size_t)s.target->chip < GANDER_CHIP_COUNT, "target.chip is not a gander_chip");
    REQUIRE_WITHIN("target.units", s.target->units, 1, 1 << 20);
    REQUIRE_WITHIN("target.wave", s.target->wave, 1, 64);
    REQUIRE_WITHIN("sequences", p->sequences, 1, INT32_MAX);
    REQUIRE_WITHIN("queries", p->queries, 1, INT32_MAX);
    REQUIRE_WITHIN("keys", p->keys, 0, INT32_MAX);
    REQUIRE_WITHIN("window", p->window, 0, UINT32_MAX);
    REQUIRE_WITHIN("heads", p->heads, 1, GANDER_MAX_HEADS);
    REQUIRE_WITHIN("head_size", p->head_size, 1, GANDER_MAX_HEAD_SIZE);
    REQUIRE(p->kv_heads && p->heads % p->kv_heads == 0,
            "heads (%zu) must be a multiple of kv_heads (%zu)", p->heads, p->kv_heads);
    REQUIRE(p->sequences * p->queries <= (SIZE_MAX >> 4) / p->heads,
            "sequences times queries is too large");
    REQUIRE((size_t)p->cache_type < GANDER_DTYPE_COUNT, "cache_type is not a gander_dtype");
    REQUIRE((size_t)p->layout <= GANDER_PACKED, "layout is not a gander_layout");
    return GANDER_OK;
}

/* A field that would change nothing on a CPU may have only one value. */
static gander_status check_cpu(const gander_plan *plan, situation s, gander_error *error)
{
    const bool bf16 = plan->instruction == GANDER_DOT_BF16;
    REQUIRE(!bf16 || s.target->multiplies_bf16,
            "plan.instruction is dot-bf16, which this CPU lacks");
    REQUIRE(bf16 || !s.target->multiplies_bf16 || s.problem->layout != GANDER_PACKED,
            "plan.instruction must be dot-bf16 for a packed cache on this CPU");
    REQUIRE(!bf16 || !reads_rows_on_cpu(s),
            "plan.instruction must be fma to decode from a cache that is not packed");
    REQUIRE_WITHIN("plan.waves", plan->waves, 1, 1);
    REQUIRE_WITHIN("plan.address_bits", plan->address_bits, 64, 64);
    REQUIRE(plan->scores == GANDER_SCORES_LOCAL, "plan.scores must be local on a CPU");
    REQUIRE(s.problem->queries > GANDER_EXACT_ROWS || plan->tile_keys == SEGMENT_KEYS,
            "plan.tile_keys must be %zu for decoding, whose bits depend on it", SEGMENT_KEYS);
    return GANDER_OK;
}

static gander_status check_gpu(const gander_plan *plan, situation s, gander_error *error)
{
    const size_t size = s.problem->head_size, rows = instructions[plan->instruction].rows;
    const bool nvidia = s.target->chip == GANDER_CHIP_NVIDIA;
    REQUIRE_WITHIN("plan.tile_queries", plan->tile_queries, plan->waves * rows,
                   plan->waves * rows * (rows == 16 && size <= GPU_STACKED_SIZE ? 2 : 1));
    REQUIRE(plan->scores != (nvidia ? GANDER_SCORES_TRANSPOSED : GANDER_SCORES_REGISTERS),
            "plan.scores must be local or %s on this target", nvidia ? "registers" : "transposed");
    REQUIRE(gpu_attention_bytes(plan, size) <= s.target->local_bytes,
            "plan.tile_keys and the buffers need %zu bytes of shared memory, and there are %zu",
            gpu_attention_bytes(plan, size), s.target->local_bytes);
    REQUIRE(plan->address_bits == 64 ||
                (plan->address_bits == 32 && !needs_wide_addresses(s.problem)),
            "plan.address_bits must be 64, or 32 for a cache of at most 2 GiB");
    return GANDER_OK;
}

gander_status gander_check_plan(const gander_plan *plan, situation s, gander_error *error)
{
    REQUIRE(plan->path == GANDER_TILED || plan->path == GANDER_SPLIT,
            "plan.path is neither tiled nor split");
    REQUIRE_WITHIN("plan.segments", plan->segments, plan->path == GANDER_SPLIT ? 2 : 1,
                   plan->path == GANDER_SPLIT ? MAX_SEGMENTS : 1);
    REQUIRE(is_known(plan->instruction) &&
                instructions[plan->instruction].chips >> s.target->chip & 1,
            "plan.instruction is %s, which this target lacks",
            gander_instruction_name(plan->instruction));
    REQUIRE_WITHIN("plan.wave", plan->wave, s.target->wave, s.target->wave);
    REQUIRE_WITHIN("plan.waves", plan->waves, 1, GPU_MOST_THREADS / plan->wave);
    REQUIRE_WITHIN("plan.tile_queries", plan->tile_queries, 1, MAX_TILE_QUERIES);
    REQUIRE_WITHIN("plan.tile_heads", plan->tile_heads, 1,
                   reads_rows_on_cpu(s) ? MAX_TILE_QUERIES / plan->tile_queries : 1);
    REQUIRE_WITHIN("plan.tile_keys", plan->tile_keys, 1, MAX_STEP_KEYS);
    const size_t rows = plan->waves * instructions[plan->instruction].rows;
    const size_t keys = instructions[plan->instruction].keys;
    REQUIRE(plan->tile_queries % rows == 0,
            "plan.tile_queries must be a multiple of %zu for these plan.waves", rows);
    REQUIRE(plan->tile_keys % keys == 0, "plan.tile_keys must be a multiple of %zu", keys);
    REQUIRE((size_t)plan->scores <= GANDER_SCORES_TRANSPOSED, "plan.scores is not a gander_scores");
    REQUIRE_WITHIN("plan.key_buffers", plan->key_buffers, 1, 2);
    REQUIRE_WITHIN("plan.value_buffers", plan->value_buffers, 1, 2);
    return (s.target->chip == GANDER_CHIP_CPU ? check_cpu : check_gpu)(plan, s, error);
}
