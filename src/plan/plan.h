/* The parts of the attention planner. None knows any kernel's code. */
#pragma once

#include "base/size.h"
#include "base/status.h"
#include "plan/cpu.h"
#include "plan/gpu.h"

#define MAX_SEGMENTS ((size_t)4096)
#define FILL(field, value) ((field) = (field) ? (field) : (value))

typedef struct {
    const gander_problem *problem;
    const gander_target *target;
} situation;

static inline size_t head_queries(const gander_problem *p)
{
    return p->queries * (p->heads / p->kv_heads);
}

static inline size_t keys_in_view(const gander_problem *p)
{
    return p->window ? min_size(p->keys, p->window + p->queries - 1) : p->keys;
}

static inline size_t tile_count(const gander_problem *p, size_t tile_queries)
{
    return p->sequences * p->kv_heads *
           div_up(head_queries(p), min_size(tile_queries, head_queries(p)));
}

static inline bool decodes(situation s) { return s.problem->queries <= GANDER_EXACT_ROWS; }

/* Such a decode multiplies the rows where they lie, in fp32. */
static inline bool reads_rows_on_cpu(situation s)
{
    return s.target->chip == GANDER_CHIP_CPU && decodes(s) && s.problem->layout != GANDER_PACKED;
}

static inline bool needs_wide_addresses(const gander_problem *p)
{
    const double filled = 2.0 * (double)p->sequences * (double)p->keys * (double)p->kv_heads *
                          (double)(p->head_size * dtype_bytes(p->cache_type));
    return (p->cache_bytes ? (double)p->cache_bytes : filled) > 0x1p31;
}

/* A rule leaves zero in the fields that follow from the others. */
typedef struct {
    const char *name, *reason;
    bool (*matches)(situation s); /* NULL: always, which ends the table */
    gander_plan plan;
} plan_rule;

extern const plan_rule gander_cpu_rules[], gander_nvidia_rules[], gander_gfx942_rules[],
    gander_gfx950_rules[], gander_gfx1250_rules[];

gander_status gander_find_gpu(gander_target *target, const char *name, gander_error *error);

/* The query rows of one instruction. */
size_t gander_instruction_rows(gander_instruction instruction);
/* These fill the fields that are zero. */
void gander_complete_cpu_plan(gander_plan *plan, situation s);
void gander_complete_gpu_plan(gander_plan *plan, situation s);

gander_status gander_check_problem(situation s, gander_error *error);
gander_status gander_check_plan(const gander_plan *plan, situation s, gander_error *error);
