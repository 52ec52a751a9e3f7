/* The reader: DRAM to L1, a page ahead of compute. */
#include "tensix/card/noc.h"

/* With no operand, this reads zeroes. */
static void read_part(worker *w, uint32_t l1, uint32_t operand, uint32_t offset, uint32_t bytes)
{
    noc_read(w, l1, operand ? operand + offset : 0, bytes);
}

static void deliver(worker *w, tensix_buffer buffer)
{
    noc_barrier(w);
    push_page(w, buffer);
}

/* Some channels of rows that are `total` long. Returns where the next row would go. */
static uint32_t read_rows(worker *w, uint32_t l1, uint32_t stride, uint32_t operand, uint32_t rows,
                          uint32_t channel, uint32_t channels)
{
    for (uint32_t row = 0; row < rows; row++, l1 += stride)
        read_part(w, l1, operand, (row * w->d.total + channel) * 4, channels * 4);
    return l1;
}

static void read_conv_rows(worker *w, descriptor *d)
{
    const uint32_t width = conv_page_channels(d);
    for (uint32_t channel = d->first; channel < slice_end(d); channel += width) {
        const uint32_t count = least(width, slice_end(d) - channel);
        const uint32_t stride = conv_row_lines(count) * LINE_BYTES;
        uint32_t l1 = reserve_page(w, INPUTS);
        l1 = read_rows(w, l1, stride, d->side, 1, channel, count);
        l1 = read_rows(w, l1, stride, d->weights, d->taps, channel, count);
        l1 = read_rows(w, l1, stride, d->state_in, d->taps - 1u, channel, count);
        read_rows(w, l1, stride, d->in, d->rows, channel, count);
        deliver(w, INPUTS);
    }
}

/* The window becomes the last rows of a chunk before the first. */
static void read_conv_chunks(worker *w, descriptor *d)
{
    const uint32_t window = d->taps - 1u, blank_bytes = (TILE - window) * LINE_BYTES;
    for (uint32_t channel = d->first; channel < slice_end(d); channel += TILE) {
        uint32_t l1 = reserve_page(w, STATES_IN);
        for (uint32_t strip = channel; strip < channel + TILE; strip += LINE) {
            read_part(w, l1, 0, 0, blank_bytes);
            l1 = read_rows(w, l1 + blank_bytes, LINE_BYTES, d->state_in, window, strip, LINE);
        }
        l1 = read_rows(w, l1, TILE * 4, d->side, 1, channel, TILE);
        read_rows(w, l1, TILE * 4, d->weights, d->taps, channel, TILE);
        deliver(w, STATES_IN);
        for (uint32_t step = 0; step < steps_of(d); step++) {
            read_part(w, reserve_page(w, INPUTS), d->in, span_bytes(d, step * d->total + channel),
                      TILE_BYTES);
            deliver(w, INPUTS);
        }
    }
}

static void read_delta_step(worker *w, descriptor *d, uint32_t head, uint32_t step)
{
    const uint32_t key_head =
        d->flags & INTERLEAVED ? head % d->key_heads : head / (d->total / d->key_heads);
    const uint32_t keys = span_bytes(d, d->key_size), values = span_bytes(d, d->value_size);
    const uint32_t in = d->in + span_bytes(d, step * in_columns(d)), item = step * d->total + head;
    const delta_page page = delta_page_at(d, reserve_page(w, INPUTS));
    noc_read(w, page.q, in + key_head * keys, keys);
    noc_read(w, page.k, in + (d->key_heads + key_head) * keys, keys);
    noc_read(w, page.v, in + 2 * d->key_heads * keys + head * values, values);
    noc_read(w, page.gates, d->gates + item * gates_bytes(d), gates_bytes(d));
    if (d->side)
        noc_read(w, page.gate, d->side + item * values, values);
    if (d->weights)
        noc_read(w, page.weights, d->weights, d->value_size * 4u);
    deliver(w, INPUTS);
}

static void read_delta(worker *w, descriptor *d)
{
    const uint32_t bands = d->value_size / TILE, bytes = band_bytes(d);
    for (uint32_t head = d->first; head < slice_end(d); head++) {
        read_delta_step(w, d, head, 0);
        for (uint32_t band = head * bands; band < (head + 1) * bands; band++) {
            read_part(w, reserve_page(w, STATES_IN), d->state_in, band * bytes, bytes);
            deliver(w, STATES_IN);
        }
        for (uint32_t step = 1; step < steps_of(d); step++)
            read_delta_step(w, d, head, step);
    }
}

static void read_copy(worker *w, descriptor *d)
{
    for (uint32_t at = d->first; at < slice_end(d); at += COPY_BYTES) {
        read_part(w, reserve_page(w, COPIES), d->state_in, at,
                  least(COPY_BYTES, slice_end(d) - at));
        deliver(w, COPIES);
    }
}

void run_reader(void)
{
    worker w;
    worker_start(&w, READER);
    noc_start(&w);
    for (;;) {
        if (!next_descriptor(&w))
            continue;
        if (w.d.phase == COPY)
            read_copy(&w, &w.d);
        else if (w.d.phase == CONV_ROWS)
            read_conv_rows(&w, &w.d);
        else if (w.d.phase == CONV_CHUNKS)
            read_conv_chunks(&w, &w.d);
        else
            read_delta(&w, &w.d);
    }
}
