/* Cuts a step's attention into units, once for all its layers. */
#include <math.h>
#include <stdlib.h>

#include "backend/cpu/internal.h"
#include "base/buffer.h"

static bool add_unit(attention_units *units, attention_unit unit)
{
    if (!gander_reserve(&units->items, &units->capacity, units->count + 1, sizeof unit))
        return false;
    units->items[units->count++] = unit;
    return true;
}

/* One unit to a page, since neighbouring slots share words. */
static bool plan_appends(attention_plan *plan, attention_unit unit)
{
    const gander_span *span = unit.span;
    bool added = true;
    for (size_t row = 0; row < span->rows.count; row += unit.rows.count) {
        size_t room = PAGE_TOKENS - (span->past + row) % PAGE_TOKENS;
        unit.rows = (gander_range){row, min_size(room, span->rows.count - row)};
        added &= add_unit(&plan->appends, unit);
    }
    return added;
}

/* Blocks of rows, each against all the keys that it sees. */
static bool plan_tiled(attention_plan *plan, attention_unit unit, size_t block_rows)
{
    bool added = true;
    for (size_t end = unit.span->rows.count; end; end = unit.rows.first) {
        unit.rows.count = min_size(block_rows, end);
        unit.rows.first = end - unit.rows.count;
        unit.keys = (gander_range){0, unit.span->past + end};
        added &= add_unit(&plan->attends, unit);
    }
    return added;
}

/* Segments of keys cut at absolute positions, so that a row's bits do not depend on the batch. */
static bool plan_split(attention_plan *plan, attention_unit unit, size_t group, size_t *partials)
{
    const size_t rows = unit.span->rows.count, block_rows = MAX_TILE_QUERIES / group;
    bool added = true;
    for (size_t row = 0; row < rows; row += block_rows) {
        unit.rows = (gander_range){row, min_size(block_rows, rows - row)};
        size_t keys = unit.span->past + row + unit.rows.count;
        unit.partial = *partials;
        added &= add_unit(&plan->merges, unit);
        for (size_t key = 0; key < keys; key += SEGMENT_KEYS) {
            unit.keys = (gander_range){key, min_size(SEGMENT_KEYS, keys - key)};
            unit.partial = *partials;
            added &= add_unit(&plan->attends, unit);
            *partials += unit.rows.count * group;
        }
    }
    return added;
}

static bool reserve_partials(attention_plan *plan, size_t queries, size_t head_size)
{
    size_t value_bytes = queries * head_size * sizeof(float);
    size_t bytes = value_bytes + queries * sizeof(gander_softmax);
    if (!plan->partials.data || bytes > plan->partials.bytes) {
        gander_region_release(&plan->partials);
        if (!gander_region_reserve(&plan->partials, 2 * bytes))
            return false;
    }
    plan->partial_values = (float *)plan->partials.data;
    plan->partial_softmax = (gander_softmax *)(plan->partials.data + value_bytes);
    return true;
}

/* The angles are fp32 products, as in the reference. */
static void plan_turns(attention_plan *plan, const gander_batch *batch, size_t pairs)
{
    for (size_t row = 0; row < batch->rows; row++) {
        for (size_t i = 0; i < pairs; i++) {
            float angle = (float)batch->positions[row][plan->axes[i]] * plan->frequencies[i];
            plan->turns[row][i] = cosf(angle);
            plan->turns[row][pairs + i] = sinf(angle);
        }
    }
}

void gander_attention_plan_init(attention_plan *plan, const gander_attention_shape *shape)
{
    for (size_t i = 0; i < shape->rope_pairs; i++) {
        plan->frequencies[i] =
            1 / powf((float)shape->rope_theta, (float)i / (float)shape->rope_pairs);
        plan->axes[i] = i / 3 < shape->rope_sections[i % 3] ? (uint8_t)(i % 3) : 0;
    }
}

bool gander_attention_plan_update(attention_plan *plan, const gander_attention_shape *shape,
                                  const gander_batch *batch, size_t threads)
{
    const size_t group = shape->heads / shape->kv_heads;
    /* Large blocks reuse the keys most, but each thread needs a few to finish level. */
    size_t block_rows = round_up(div_up(batch->rows * shape->kv_heads, 4 * threads), 12);
    block_rows = min_size(block_rows, MAX_TILE_QUERIES / group);

    size_t partials = 0;
    bool added = true;
    plan->appends.count = plan->attends.count = plan->merges.count = 0;
    plan->pairs = 0;
    plan_turns(plan, batch, shape->rope_pairs);
    for (const gander_span *span = batch->spans; span < batch->spans + batch->span_count; span++) {
        plan->pairs +=
            (double)span->rows.count * ((double)span->past + (double)(span->rows.count + 1) / 2);
        for (size_t head = 0; head < shape->kv_heads; head++) {
            attention_unit unit = {.span = span, .kv_head = head};
            added &= plan_appends(plan, unit);
            added &= is_split(span) ? plan_split(plan, unit, group, &partials)
                                    : plan_tiled(plan, unit, block_rows);
        }
    }
    return added && reserve_partials(plan, partials, shape->head_size);
}

void gander_attention_plan_release(attention_plan *plan)
{
    free(plan->appends.items);
    free(plan->attends.items);
    free(plan->merges.items);
    gander_region_release(&plan->partials);
}
