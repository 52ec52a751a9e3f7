/* The GPUs that the planner knows by name. */
#include <string.h>

#include "plan/plan.h"

#define KIB ((size_t)1024)

gander_status gander_find_gpu(gander_target *target, const char *name, gander_error *error)
{
    static const struct {
        const char *name;
        gander_target target;
    } known[] = {
        {"nvidia", {GANDER_CHIP_NVIDIA, 132, 32, 227 * KIB, true}},
        {"sm_80", {GANDER_CHIP_NVIDIA, 108, 32, 163 * KIB, true}},  /* A100 */
        {"sm_86", {GANDER_CHIP_NVIDIA, 72, 32, 99 * KIB, true}},    /* A10 */
        {"sm_90", {GANDER_CHIP_NVIDIA, 132, 32, 227 * KIB, true}},  /* H100 */
        {"gfx942", {GANDER_CHIP_GFX942, 304, 64, 64 * KIB, true}},  /* MI300X */
        {"gfx950", {GANDER_CHIP_GFX950, 256, 64, 160 * KIB, true}}, /* MI355X */
        {"gfx1250", {GANDER_CHIP_GFX1250, 256, 32, 320 * KIB, true}},
    };
    for (size_t i = 0; i < COUNT_OF(known); i++) {
        if (!strcmp(name, known[i].name)) {
            *target = known[i].target;
            return GANDER_OK;
        }
    }
    return gander_fail(error, GANDER_BAD_ARGUMENT,
                       "there is no target '%s'; choose cpu, nvidia, sm_80, sm_86, sm_90, gfx942, "
                       "gfx950 or gfx1250",
                       name);
}
