/* The first rule that matches, then the caller's overrides, then what follows from them. */
#include "plan/plan.h"

static void apply_overrides(gander_plan *plan, const gander_plan *chosen)
{
#define OVERRIDE(field) plan->field = chosen->field ? chosen->field : plan->field
    OVERRIDE(path);
    OVERRIDE(tile_heads);
    OVERRIDE(tile_queries);
    OVERRIDE(tile_keys);
    OVERRIDE(segments);
    OVERRIDE(wave);
    OVERRIDE(waves);
    OVERRIDE(instruction);
    OVERRIDE(scores);
    OVERRIDE(key_buffers);
    OVERRIDE(value_buffers);
    OVERRIDE(address_bits);
#undef OVERRIDE
    if (chosen->segments && !chosen->path)
        plan->path = chosen->segments > 1 ? GANDER_SPLIT : GANDER_TILED;
}

gander_status gander_plan_attention(gander_plan *result, const gander_problem *problem,
                                    const gander_target *target, const gander_plan *overrides,
                                    gander_error *error)
{
    static const plan_rule *const tables[GANDER_CHIP_COUNT] = {
        [GANDER_CHIP_CPU] = gander_cpu_rules,         [GANDER_CHIP_NVIDIA] = gander_nvidia_rules,
        [GANDER_CHIP_GFX942] = gander_gfx942_rules,   [GANDER_CHIP_GFX950] = gander_gfx950_rules,
        [GANDER_CHIP_GFX1250] = gander_gfx1250_rules,
    };
    const situation s = {problem, target};
    TRY(gander_check_problem(s, error));
    const plan_rule *rule = tables[target->chip];
    while (rule->matches && !rule->matches(s))
        rule++;

    gander_plan plan = rule->plan;
    plan.rule = rule->name;
    plan.reason = rule->reason;
    plan.wave = target->wave;
    if (overrides)
        apply_overrides(&plan, overrides);
    (target->chip == GANDER_CHIP_CPU ? gander_complete_cpu_plan : gander_complete_gpu_plan)(&plan,
                                                                                            s);
    TRY(gander_check_plan(&plan, s, error));
    *result = plan;
    return GANDER_OK;
}
