/* The writer: L1 to DRAM, behind compute. It also reports each descriptor's end to the host. */
#include "tensix/card/noc.h"

static void release(worker *w, tensix_buffer buffer)
{
    noc_barrier(w);
    pop_page(w, buffer);
}

static void write_state(worker *w, state_targets targets, uint32_t l1, uint32_t offset,
                        uint32_t bytes)
{
    for (uint32_t i = 0; i < 2; i++)
        if (targets.at[i])
            noc_write(w, l1, targets.at[i] + offset, bytes);
}

/* Compute sends the window and the rows together, so every step's window is among them. */
static void write_conv_rows(worker *w, descriptor *d)
{
    const uint32_t width = conv_page_channels(d);
    for (uint32_t channel = d->first; channel < slice_end(d); channel += width) {
        const uint32_t count = least(width, slice_end(d) - channel);
        const uint32_t stride = conv_row_lines(count) * LINE_BYTES;
        if (keeps_any_state(w)) {
            const uint32_t history = front_page(w, STATES_OUT);
            for (uint32_t step = 0; step < d->rows; step++)
                for (uint32_t row = 0; row < d->taps - 1u; row++)
                    write_state(w, targets_after(w, step), history + (step + 1 + row) * stride,
                                (row * d->total + channel) * 4, count * 4);
            release(w, STATES_OUT);
        }
        const uint32_t out = front_page(w, OUTPUTS);
        for (uint32_t row = 0; row < d->rows; row++)
            noc_write(w, out + row * stride, d->out + (row * d->total + channel) * 4, count * 4);
        release(w, OUTPUTS);
    }
}

/* A short chunk's window starts in the chunk before it. */
static void write_chunk_window(worker *w, descriptor *d, uint32_t channel, uint32_t step)
{
    const uint32_t pair = front_page(w, STATES_OUT), window = d->taps - 1u;
    for (uint32_t row = 0; row < window; row++) {
        const uint32_t from = TILE + chunk_rows(d, step) - window + row;
        for (uint32_t strip = 0; strip < 2; strip++)
            write_state(w, targets_after(w, step),
                        pair + (from / TILE * TILE_LINES + strip * TILE + from % TILE) * LINE_BYTES,
                        (row * d->total + channel + strip * LINE) * 4, LINE_BYTES);
    }
    release(w, STATES_OUT);
}

static void write_output(worker *w, descriptor *d, uint32_t step, uint32_t column, uint32_t columns)
{
    noc_write(w, front_page(w, OUTPUTS), d->out + span_bytes(d, step * out_columns(d) + column),
              span_bytes(d, columns));
    release(w, OUTPUTS);
}

static void write_conv_chunks(worker *w, descriptor *d)
{
    for (uint32_t channel = d->first; channel < slice_end(d); channel += TILE)
        for (uint32_t step = 0; step < steps_of(d); step++) {
            if (keeps_state(w, step))
                write_chunk_window(w, d, channel, step);
            write_output(w, d, step, channel, TILE);
        }
}

static void write_delta(worker *w, descriptor *d)
{
    const uint32_t bands = d->value_size / TILE, bytes = band_bytes(d);
    for (uint32_t head = d->first; head < slice_end(d); head++)
        for (uint32_t step = 0; step < steps_of(d); step++) {
            for (uint32_t band = 0; band < bands && keeps_state(w, step); band++) {
                write_state(w, targets_after(w, step), front_page(w, STATES_OUT),
                            (head * bands + band) * bytes, bytes);
                release(w, STATES_OUT);
            }
            write_output(w, d, step, head * d->value_size, d->value_size);
        }
}

static void write_copy(worker *w, descriptor *d)
{
    for (uint32_t at = d->first; at < slice_end(d); at += COPY_BYTES) {
        noc_write(w, front_page(w, COPIES), d->state_out + at,
                  least(COPY_BYTES, slice_end(d) - at));
        release(w, COPIES);
    }
}

void run_writer(void)
{
    worker w;
    worker_start(&w, WRITER);
    noc_start(&w);
    for (;;) {
        if (!next_descriptor(&w))
            poke(MAIL(report.refusal), w.refusal);
        else if (w.d.phase == COPY)
            write_copy(&w, &w.d);
        else if (w.d.phase == CONV_ROWS)
            write_conv_rows(&w, &w.d);
        else if (w.d.phase == CONV_CHUNKS)
            write_conv_chunks(&w, &w.d);
        else
            write_delta(&w, &w.d);
    }
}
