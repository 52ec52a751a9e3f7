/* A mixture of experts. Each choice of an expert by a row is a slot. Slots are sorted by expert, so
 * that each expert's weights are read once, and a row adds up its own in the order of its choices.
 */
#include <math.h>

#include "backend/cpu/internal.h"

#define MOST_SLOTS (GANDER_STEP_ROWS * MAX_CHOSEN_EXPERTS)
#define GROUP_ROWS ((size_t)96)        /* packed rows that stay in L2 */
#define UNIT_BYTES ((size_t)256 << 10) /* of weights */

typedef struct {
    uint32_t expert, slot;
    float share;
} choice;

/* Some of one expert's slots. */
typedef struct {
    uint32_t expert, first, count;
} group;

typedef struct {
    choice choices[MOST_SLOTS]; /* [rows][chosen] */
    group groups[MOST_SLOTS];
    uint32_t counts[MAX_EXPERTS];
} routing;

typedef struct {
    const cpu_backend *cpu;
    gander_experts_op op;
    size_t slots, group_count;
    routing *routing;
    uint8_t *packed;    /* [slots] */
    gander_rows values; /* [slots]: what each product gives */

    const gander_matrix *matrix; /* of the product that is under way */
    gander_epilogue epilogue;
    size_t row_bytes, expert_panels, expert_units;
} experts_job;

static size_t lay_out(experts_job *job, const cpu_backend *cpu, uint8_t *memory)
{
    const gander_experts_shape *shape = &cpu->shape.experts;
    const size_t slots = GANDER_STEP_ROWS * shape->chosen,
                 widest = max_size(cpu->shape.width, shape->inner);
    const gander_format bulkiest = gander_format_of(GANDER_TYPE_BF16, widest, MAX_SCALE_WIDTH);
    gander_arena arena = {memory};
    job->routing = gander_arena_take(&arena, sizeof(routing));
    job->packed = gander_arena_take(&arena, slots * cpu->kernels->row_bytes(&bulkiest));
    job->values.data = gander_arena_take(&arena, slots * odd_stride(widest) * sizeof(float));
    return arena.used;
}

size_t gander_cpu_experts_bytes(const cpu_backend *cpu)
{
    return cpu->shape.experts.count ? lay_out(&(experts_job){0}, cpu, NULL) : 0;
}

/* ---- Routing ---- */

/* The softmax over all, renormalised over the chosen, is the softmax over those. A score that is
 * not a number spoils the shares, and so the row. */
static void route_row(choice *best, const float *scores, const gander_experts_shape *shape)
{
    for (uint32_t expert = 0; expert < shape->count; expert++) {
        size_t at = min_size(expert, shape->chosen - 1);
        if (expert >= shape->chosen && scores[expert] <= best[at].share)
            continue;
        for (; at && best[at - 1].share < scores[expert]; at--)
            best[at] = best[at - 1];
        best[at] = (choice){expert, .share = scores[expert]};
    }
    const float top = best->share;
    float total = 0;
    for (size_t i = 0; i < shape->chosen; i++)
        total += best[i].share = expf(best[i].share - top);
    for (size_t i = 0; i < shape->chosen; i++)
        best[i].share /= total;
}

static void route(void *argument, gander_range rows, size_t thread)
{
    (void)thread;
    const experts_job *job = argument;
    const gander_experts_shape *shape = &job->cpu->shape.experts;
    for (size_t row = rows.first; row < range_end(rows); row++)
        route_row(job->routing->choices + row * shape->chosen, row_at(job->op.scores, row), shape);
}

static void sort_slots(experts_job *job)
{
    routing *r = job->routing;
    const size_t experts = job->cpu->shape.experts.count;
    memset(r->counts, 0, experts * sizeof *r->counts);
    for (size_t i = 0; i < job->slots; i++)
        r->counts[r->choices[i].expert]++;
    for (uint32_t expert = 0, first = 0; expert < experts; expert++) {
        const size_t count = r->counts[expert];
        for (size_t at = 0; at < count; at += GROUP_ROWS)
            r->groups[job->group_count++] =
                (group){expert, first + (uint32_t)at, (uint32_t)min_size(GROUP_ROWS, count - at)};
        r->counts[expert] = first;
        first += (uint32_t)count;
    }
    for (size_t i = 0; i < job->slots; i++)
        r->choices[i].slot = r->counts[r->choices[i].expert]++;
}

/* ---- Products ---- */

static void pack_inputs(void *argument, gander_range rows, size_t thread)
{
    (void)thread;
    const experts_job *job = argument;
    const size_t chosen = job->cpu->shape.experts.chosen;
    for (size_t row = rows.first; row < range_end(rows); row++) {
        const choice *choices = job->routing->choices + row * chosen;
        uint8_t *packed = job->packed + choices->slot * job->row_bytes;
        job->cpu->kernels->pack_row(packed, &job->matrix->format, row_at(job->op.x, row),
                                    job->op.norm, GANDER_LINEAR);
        for (size_t i = 1; i < chosen; i++)
            memcpy(job->packed + choices[i].slot * job->row_bytes, packed, job->row_bytes);
    }
}

static void pack_hidden(void *argument, gander_range slots, size_t thread)
{
    (void)thread;
    const experts_job *job = argument;
    for (size_t slot = slots.first; slot < range_end(slots); slot++)
        job->cpu->kernels->pack_row(job->packed + slot * job->row_bytes, &job->matrix->format,
                                    row_at(job->values, slot), (gander_norm){0}, GANDER_LINEAR);
}

/* Units are [group][expert_units]. */
static void multiply(void *argument, gander_range units, size_t thread)
{
    const experts_job *job = argument;
    for (size_t unit = units.first, run; unit < range_end(units); unit += run) {
        const group *g = &job->routing->groups[unit / job->expert_units];
        const size_t part = unit % job->expert_units;
        run = min_size(range_end(units) - unit, job->expert_units - part);
        const size_t first = share_of(job->expert_panels, job->expert_units, part).first,
                     end = share_of(job->expert_panels, job->expert_units, part + run).first;
        const gander_matrix weights =
            matrix_tail(*job->matrix, g->expert * job->expert_panels * PANEL_COLUMNS);
        job->cpu->kernels->matmul(&(gander_matmul_args){&weights,
                                                        {first, end - first},
                                                        job->packed + g->first * job->row_bytes,
                                                        g->count,
                                                        job->epilogue,
                                                        row_at(job->values, g->first),
                                                        job->values.stride,
                                                        thread_room(job->cpu, thread)->bytes});
    }
}

static void aim(experts_job *job, const gander_matrix *matrix, gander_epilogue epilogue)
{
    job->matrix = matrix;
    job->epilogue = epilogue;
    job->row_bytes = job->cpu->kernels->row_bytes(&matrix->format);
    job->expert_panels = matrix_panels(matrix) / job->cpu->shape.experts.count;
}

static void run_product(experts_job *job, size_t columns)
{
    const gander_format *f = &job->matrix->format;
    const size_t bytes = job->expert_panels * format_panel_bytes(f);
    job->expert_units =
        min_size(job->expert_panels,
                 max_size(bytes / UNIT_BYTES, div_up(2 * job->cpu->threads, job->group_count)));
    job->values.stride = odd_stride(columns);
    const phase product =
        job->slots < 4 * job->group_count
            ? (phase){"streamed experts", GANDER_MEMORY_BOUND, (double)(job->group_count * bytes)}
            : (phase){"experts", f->type == GANDER_TYPE_BF16 ? GANDER_FLOAT_BOUND : GANDER_Q8_BOUND,
                      2 * (double)(job->slots * job->expert_panels * PANEL_COLUMNS * f->inputs)};
    gander_cpu_run(job->cpu, product, multiply, job, job->group_count * job->expert_units);
}

static void combine(void *argument, gander_range rows, size_t thread)
{
    (void)thread;
    const experts_job *job = argument;
    const gander_backend_shape *shape = &job->cpu->shape;
    for (size_t row = rows.first; row < range_end(rows); row++) {
        const choice *choices = job->routing->choices + row * shape->experts.chosen;
        const float gate = row_at(job->op.scores, row)[shape->experts.count];
        float *x = row_at(job->op.x, row);
        job->cpu->kernels->add_scaled(x, row_at(job->op.shared, row), 1 / (1 + expf(-gate)),
                                      shape->width);
        for (size_t i = 0; i < shape->experts.chosen; i++)
            job->cpu->kernels->add_scaled(x, row_at(job->values, choices[i].slot), choices[i].share,
                                          shape->width);
    }
}

static void run_part(const cpu_backend *cpu, gander_experts_op op)
{
    const gander_experts_shape *shape = &cpu->shape.experts;
    experts_job job = {cpu, op, op.rows * shape->chosen};
    lay_out(&job, cpu, cpu->experts.data);
    const phase routing_phase =
        row_phase("route and combine", op.rows, shape->chosen * cpu->shape.width / 2);
    gander_cpu_run(cpu, routing_phase, route, &job, op.rows);
    sort_slots(&job);

    aim(&job, op.gate_up, GANDER_SWIGLU);
    gander_cpu_run(cpu, row_phase("norm and pack", op.rows, cpu->shape.width), pack_inputs, &job,
                   op.rows);
    run_product(&job, shape->inner);
    aim(&job, op.down, GANDER_STORE);
    gander_cpu_run(cpu, row_phase("norm and pack", op.rows, shape->chosen * shape->inner),
                   pack_hidden, &job, job.slots);
    run_product(&job, cpu->shape.width);
    gander_cpu_run(cpu, routing_phase, combine, &job, op.rows);
}

void gander_cpu_experts(gander_backend *self, const gander_experts_op *op)
{
    for (size_t row = 0; row < op->rows; row += GANDER_STEP_ROWS) {
        gander_experts_op some = *op;
        some.x = rows_from(op->x, row, 0);
        some.scores = rows_from(op->scores, row, 0);
        some.shared = rows_from(op->shared, row, 0);
        some.rows = min_size(GANDER_STEP_ROWS, op->rows - row);
        run_part(cpu_of(self), some);
    }
}
