#include "models/stack.h"

#include <math.h>
#include <stdlib.h>

#include "base/file.h"

#define HALF_PANEL (PANEL_COLUMNS / 2)
#define FP8_BLOCK ((size_t)128)

/* ---- Finding ---- */

/* A decoder has a scale for each block, and an encoder one for each row. Either may have one alone.
 */
static void find_scales(gander_row_source *source, gander_loader *l, const char *name, size_t rows,
                        size_t inputs)
{
    const bool blocks = !gander_loader_peek(l, gander_path_of("%s_scale", name).text);
    const gander_path own = gander_path_of("%s_scale%s", name, blocks ? "_inv" : "");
    const gander_stored_tensor *stored = gander_loader_peek(l, own.text);
    const bool alone = stored && tensor_items(stored) == 1;
    source->scale_rows = alone ? rows : blocks ? FP8_BLOCK : 1;
    source->scale_columns = alone || !blocks ? inputs : FP8_BLOCK;
    const size_t count = div_up(rows, source->scale_rows) * div_up(inputs, source->scale_columns);
    source->scales = gander_loader_find(l, own.text, &count, 1);
}

/* Experts lie one by one, or all in one tensor, where each has its parts in turn. */
static gander_row_source find_source(const gander_stack_reader *r, size_t expert, size_t part)
{
    const gander_stack *stack = r->stack;
    const size_t rows = stack->parts[part].rows;
    const bool fused = stack->experts && gander_loader_peek(r->loader, stack->fused);
    const gander_path name =
        stack->experts && !fused
            ? gander_path_of("mlp.experts.%zu.%s", expert, stack->parts[part].name)
            : gander_path_of("%s", fused ? stack->fused : stack->parts[part].name);
    const size_t shape[] = {stack->experts, fused ? r->parts * rows : rows, stack->inputs};
    gander_row_source source = {
        gander_loader_find(r->loader, name.text, shape + !fused, fused ? 3 : 2),
        .first_row = fused ? (expert * r->parts + part) * rows : 0};
    if (source.tensor && source.tensor->type == TENSOR_F8)
        find_scales(&source, r->loader, name.text, tensor_items(source.tensor) / stack->inputs,
                    stack->inputs);
    return source;
}

/* Fewer bits fit in more, and no offset is one of zero. */
static gander_coding common_coding(gander_coding a, gander_coding b)
{
    if (!a.bits || !b.bits || a.span != b.span || a.curved != b.curved ||
        (a.span < 32 && a.bits != b.bits))
        return (gander_coding){0};
    return (gander_coding){a.bits > b.bits ? a.bits : b.bits, a.span, a.curved,
                           a.shifted || b.shifted};
}

void gander_stack_find(gander_stack_reader *r)
{
    const gander_stack *stack = r->stack;
    gander_loader *l = r->loader;
    const size_t experts = max_size(stack->experts, 1);
    for (; r->parts < MAX_PARTS && stack->parts[r->parts].name; r->parts++) {
        const size_t rows = stack->parts[r->parts].rows;
        r->expert_outputs += stack->paired ? round_up(rows, HALF_PANEL) : rows;
        l->parameters += experts * rows * stack->inputs;
    }
    if (stack->experts)
        r->expert_outputs = round_up(r->expert_outputs, PANEL_COLUMNS);
    r->outputs = experts * r->expert_outputs;
    if (!(r->sources = calloc(experts * MAX_PARTS, sizeof *r->sources)) && !l->status)
        l->status = gander_out_of_memory(l->error);
    for (size_t i = 0; i < experts * r->parts && l->checkpoint && !l->status; i++) {
        r->sources[i] = find_source(r, i / r->parts, i % r->parts);
        const gander_coding own =
            l->status ? (gander_coding){0} : gander_tensor_coding(r->sources[i].tensor);
        r->coding = common_coding(i ? r->coding : own, own);
    }
}

/* ---- Reading ---- */

/* The source of an output, and its row there. NULL for padding. */
static const gander_row_source *locate(size_t *row, const gander_stack_reader *r, size_t output)
{
    const gander_stack *stack = r->stack;
    const size_t within = output % r->expert_outputs;
    size_t part = 0;
    if (stack->paired) {
        part = within / HALF_PANEL % 2;
        *row = within / PANEL_COLUMNS * HALF_PANEL + within % HALF_PANEL;
    } else {
        for (*row = within; part + 1 < r->parts && *row >= stack->parts[part].rows; part++)
            *row -= stack->parts[part].rows;
    }
    if (output >= r->outputs || *row >= stack->parts[part].rows)
        return NULL;
    const gander_row_source *source = &r->sources[output / r->expert_outputs * r->parts + part];
    *row += source->first_row;
    return source;
}

static bool are_finite(gander_stack_reader *r, const gander_stored_tensor *tensor,
                       const float *values, size_t count)
{
    const bool finite = !isnan(r->loader->filler->kernels.largest(values, count));
    if (!finite)
        r->not_finite = tensor;
    return finite;
}

static void apply_scales(float *values, const gander_row_source *source, size_t row, size_t inputs)
{
    size_t index = row / source->scale_rows * div_up(inputs, source->scale_columns);
    for (size_t first = 0; first < inputs; first += source->scale_columns) {
        float scale;
        gander_tensor_read(&scale, source->scales, (gander_range){index++, 1});
        for (size_t i = first; i < min_size(first + source->scale_columns, inputs); i++)
            values[i] *= scale;
    }
}

bool gander_stack_read(void *reader, float *values, size_t output)
{
    gander_stack_reader *r = reader;
    size_t row, inputs = r->stack->inputs;
    const gander_row_source *source = locate(&row, r, output);
    if (!source)
        return false;
    const gander_range items = {(source->tensor ? row : output) * inputs, inputs};
    if (!gander_loader_read(values, r->loader, source->tensor, items, sqrtf(3 / (float)inputs))) {
        r->not_finite = source->tensor;
        return false;
    }
    if (source->scales)
        apply_scales(values, source, row, inputs);
    return !source->scales || are_finite(r, source->scales, values, inputs);
}

bool gander_stack_read_codes(gander_stack_reader *r, uint8_t *codes, float *scales, float *offsets,
                             size_t output)
{
    size_t row, inputs = r->stack->inputs;
    const gander_row_source *source = locate(&row, r, output);
    if (!source)
        return false;
    gander_tensor_read_codes(codes, scales, offsets, source->tensor, row);
    const unsigned raise =
        ((1U << r->coding.bits) - (1U << gander_tensor_coding(source->tensor).bits)) / 2;
    for (size_t i = 0; raise && i < inputs; i++)
        codes[i] = (uint8_t)(codes[i] + raise);
    return are_finite(r, source->tensor, scales, inputs / r->coding.span) &&
           are_finite(r, source->tensor, offsets, inputs / r->coding.span);
}

void gander_stack_evict(const gander_stack_reader *r)
{
    for (size_t i = 0; i < max_size(r->stack->experts, 1) * r->parts; i++)
        if (r->sources[i].tensor && !r->sources[i].first_row)
            gander_region_evict(r->sources[i].tensor->data, r->sources[i].tensor->bytes);
}
