#include "format/tensor.h"

#include "base/bits.h"
#include "format/blocks.h"

/* Where the first of `items` is stored, and how many of them follow it there. */
static gander_range locate(const gander_stored_tensor *t, gander_range items)
{
    const gander_order *o = &t->order;
    if (o->run && items.first < o->first) {
        items.count = min_size(items.count, o->first - items.first);
    } else if (o->run) {
        const size_t run = (items.first - o->first) / o->run,
                     at = (items.first - o->first) % o->run;
        const size_t within = run % (o->outer * o->inner);
        const size_t stored = run - within + within % o->inner * o->outer + within / o->inner;
        items = (gander_range){o->first + stored * o->run + at, min_size(items.count, o->run - at)};
    }
    return items;
}

static void read_floats(float *out, const gander_stored_tensor *t, gander_range items)
{
    const uint8_t *data = t->data + stored_bytes(t->type, items.first);
    if (t->type == TENSOR_F32)
        memcpy(out, data, items.count * sizeof(float));
    else if (t->type == TENSOR_F8)
        for (size_t i = 0; i < items.count; i++)
            out[i] = float_from_fp8(data[i]);
    else if (t->type == TENSOR_F16)
        for (size_t i = 0; i < items.count; i++)
            out[i] = float_from_fp16(load_u16(data + 2 * i));
    else
        for (size_t i = 0; i < items.count; i++)
            out[i] = float_from_bf16(load_u16(data + 2 * i));
}

/* Takes `items` of an unpacked block, which come `done` items into what is being read. */
typedef void block_fn(void *out, size_t done, const gander_block_type *type,
                      const gander_block *block, gander_range items);

static inline __attribute__((always_inline)) void read_blocks(void *out, block_fn *take,
                                                              const gander_stored_tensor *t,
                                                              gander_range items)
{
    const gander_block_type *type = &gander_block_types[t->type];
    gander_block block;
    for (size_t i = 0; i < COUNT_OF(block.offsets); i++)
        block.offsets[i] = -0.0f; /* adding this changes nothing, not even the sign of a zero */
    for (size_t done = 0; done < items.count;) {
        const gander_range run = locate(t, (gander_range){items.first + done, items.count - done});
        const uint8_t *stored = t->data + stored_bytes(t->type, run.first);
        size_t first = run.first % type->items;
        for (const size_t end = done + run.count; done < end; stored += type->bytes, first = 0) {
            const size_t count = min_size(type->items - first, end - done);
            type->unpack(&block, stored);
            take(out, done, type, &block, (gander_range){first, count});
            done += count;
        }
    }
}

static void decode(float *restrict out, const gander_block_type *type,
                   const gander_block *restrict block)
{
    const float zero = type->zero, *curve = type->curve;
    const size_t items = type->items, width = type->span;
    for (size_t at = 0, span = 0; at < items; at += MIN_SPAN, span += !(at & (width - 1))) {
        const float scale = block->scales[span], offset = block->offsets[span];
        if (curve)
            for (size_t i = 0; i < MIN_SPAN; i++)
                out[at + i] = scale * curve[block->codes[at + i]];
        else
            for (size_t i = 0; i < MIN_SPAN; i++)
                out[at + i] = scale * ((float)block->codes[at + i] - zero) + offset;
    }
}

static void take_values(void *out, size_t done, const gander_block_type *type,
                        const gander_block *block, gander_range items)
{
    float whole[MAX_BLOCK_ITEMS], *values = (float *)out + done;
    decode(items.count == type->items ? values : whole, type, block);
    if (items.count < type->items)
        memcpy(values, whole + items.first, items.count * sizeof(float));
}

void gander_tensor_read(float *out, const gander_stored_tensor *t, gander_range items)
{
    if (gander_block_types[t->type].unpack)
        read_blocks(out, take_values, t, items);
    else
        for (size_t done = 0; done < items.count;) {
            gander_range run = locate(t, (gander_range){items.first + done, items.count - done});
            read_floats(out + done, t, run);
            done += run.count;
        }
    for (size_t i = 0; t->form && i < items.count; i++)
        out[i] = t->form == STORED_PLUS_ONE ? out[i] - 1 : (float)log(-(double)out[i]);
}

/* In scales: what moves into the offset when levels are counted from the middle code. */
static float shift_of(const gander_block_type *type)
{
    return type->curve ? 0 : (float)(1 << (type->bits - 1)) - type->zero;
}

gander_coding gander_tensor_coding(const gander_stored_tensor *t)
{
    if (t->type == TENSOR_OTHER || t->form)
        return (gander_coding){0};
    const gander_block_type *type = &gander_block_types[t->type];
    if (!type->unpack || type->bits > 5 || t->order.first % type->span || t->order.run % type->span)
        return (gander_coding){0};
    return (gander_coding){type->bits, type->span, type->curve, shift_of(type) != 0};
}

typedef struct {
    uint8_t *codes;
    float *scales, *offsets;
} coded_row;

static void take_codes(void *out, size_t done, const gander_block_type *type,
                       const gander_block *block, gander_range items)
{
    const coded_row *row = out;
    const size_t from = items.first / type->span, to = done / type->span;
    memcpy(row->codes + done, block->codes + items.first, items.count);
    for (size_t i = 0; i * type->span < items.count; i++) {
        row->scales[to + i] = block->scales[from + i];
        row->offsets[to + i] = block->offsets[from + i] + block->scales[from + i] * shift_of(type);
    }
}

void gander_tensor_read_codes(uint8_t *codes, float *scales, float *offsets,
                              const gander_stored_tensor *t, size_t row)
{
    const size_t columns = tensor_items(t) / t->shape[0];
    read_blocks(&(coded_row){codes, scales, offsets}, take_codes, t,
                (gander_range){row * columns, columns});
}
