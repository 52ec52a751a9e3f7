/* As in Pillow 13, there is an antialiased pass for each axis, with weights in fixed point and a
 * result in 8 bits. The upright image's horizontal one is first, unless the height shrinks by over
 * twice as much. */
#include "media/resize.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "base/size.h"

#define FRACTION_BITS 22
#define HALF (1 << (FRACTION_BITS - 1))
#define BLOCK ((size_t)256) /* a fixed count lets the compiler vectorise */

typedef gander_resizer_axis axis;

static double response(gander_filter filter, double x)
{
    x = fabs(x);
    if (filter == GANDER_BILINEAR)
        return fmax(0, 1 - x);
    return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

/* Weights are not quite symmetric, so a reversed axis takes the upright one's, backwards. */
static bool plan_axis(axis *a, size_t inputs, size_t outputs, bool reversed, gander_filter filter)
{
    const double scale = (double)inputs / (double)outputs, widening = fmax(scale, 1);
    const double radius = inputs == outputs ? 0.5 : filter == GANDER_BICUBIC ? 2 : 1;
    const double reach = radius * widening, narrowing = 1 / widening;
    a->outputs = outputs;
    a->taps = min_size(2 * (size_t)ceil(reach) + 1, inputs);
    a->sources = calloc(outputs, sizeof *a->sources);
    a->weights = calloc(outputs, a->taps * sizeof *a->weights);
    for (size_t out = 0; out < outputs && a->sources && a->weights; out++) {
        const double centre = ((double)out + 0.5) * scale;
        const size_t first = (size_t)fmax(0, centre - reach + 0.5);
        const size_t end = min_size(inputs, (size_t)(centre + reach + 0.5));
        const size_t index = reversed ? outputs - 1 - out : out;
        double total = 0;
        for (size_t in = first; in < end; in++)
            total += response(filter, ((double)in - centre + 0.5) * narrowing);
        for (size_t in = first; in < end; in++) {
            double weight = response(filter, ((double)in - centre + 0.5) * narrowing) / total;
            a->weights[index * a->taps + (reversed ? end - 1 - in : in - first)] =
                (int32_t)lround(weight * (1 << FRACTION_BITS));
        }
        a->sources[index] = (gander_range){reversed ? inputs - end : first, end - first};
    }
    return a->sources && a->weights;
}

static uint8_t to_byte(int32_t sum)
{
    const int32_t whole = sum >> FRACTION_BITS;
    return (uint8_t)(whole < 0 ? 0 : whole > 255 ? 255 : whole);
}

static void blend_across(uint8_t *restrict out, const uint8_t *row, const axis *a)
{
    for (size_t x = 0; x < a->outputs; x++, out += 3) {
        const int32_t *weights = a->weights + x * a->taps;
        const uint8_t *in = row + 3 * a->sources[x].first;
        int32_t red = HALF, green = HALF, blue = HALF;
        for (size_t i = 0; i < a->sources[x].count; i++, in += 3) {
            red += in[0] * weights[i];
            green += in[1] * weights[i];
            blue += in[2] * weights[i];
        }
        out[0] = to_byte(red);
        out[1] = to_byte(green);
        out[2] = to_byte(blue);
    }
}

static uint8_t *ring_row(const gander_resizer *r, size_t index)
{
    return r->ring + index * r->stride;
}

/* Every CPU's vectors multiply 16 bits quickly, so a weight is cut in two. The high part's sum is
 * shifted up by 16 bits, so it may wrap. */
static void blend_down(uint8_t *restrict out, const gander_resizer *r)
{
    const gander_range sources = r->down.sources[r->made];
    const int32_t *weights = r->down.weights + r->made * r->down.taps;
    for (size_t at = 0; at < r->stride; at += BLOCK) {
        uint32_t lows[BLOCK] = {0};
        uint16_t highs[BLOCK] = {0};
        for (size_t i = 0; i < sources.count; i++) {
            const uint8_t *in = ring_row(r, (sources.first + i) % r->down.taps) + at;
            const int16_t low = (int16_t)weights[i], high = (int16_t)((weights[i] - low) >> 16);
            for (size_t x = 0; x < BLOCK; x++) {
                lows[x] += (uint32_t)((int16_t)in[x] * low);
                highs[x] += (uint16_t)(in[x] * high);
            }
        }
        for (size_t x = 0; x < BLOCK; x++)
            out[at + x] = to_byte((int32_t)(HALF + lows[x] + ((uint32_t)highs[x] << 16)));
    }
}

static void place_upright(const gander_resizer *r, const uint8_t *row)
{
    const gander_orientation o = r->orientation;
    const size_t width = r->across.outputs, line = 3 * r->result.width;
    const size_t y = o.flipped ? r->down.outputs - 1 - r->made : r->made;
    uint8_t *out = r->result.rgb + y * (o.swapped ? 3 : line);
    for (size_t x = 0; x < width; x++)
        memcpy(out + (o.mirrored ? width - 1 - x : x) * (o.swapped ? line : 3), row + 3 * x, 3);
}

bool gander_resizer_start(gander_resizer *r, gander_extent stored, gander_orientation orientation,
                          gander_extent size, gander_filter filter)
{
    const gander_extent from = turned(stored, orientation), to = turned(size, orientation);
    const bool height_first =
        from.height > size.height && from.height + 2 * size.width > size.height + 2 * from.width;
    *r = (gander_resizer){{malloc(3 * size.width * size.height), size.width, size.height},
                          orientation,
                          .across_first = height_first == orientation.swapped};
    r->row_bytes = 3 * (r->across_first ? to.width : stored.width);
    r->stride = round_up(r->row_bytes, BLOCK);
    return r->result.rgb &&
           plan_axis(&r->across, stored.width, to.width, orientation.mirrored, filter) &&
           plan_axis(&r->down, stored.height, to.height, orientation.flipped, filter) &&
           (r->ring = calloc((r->down.taps + 1) * r->stride + 3 * to.width, 1));
}

void gander_resizer_add(gander_resizer *r, const uint8_t *row)
{
    uint8_t *slot = ring_row(r, r->taken++ % r->down.taps);
    uint8_t *shortened = ring_row(r, r->down.taps), *narrowed = shortened + r->stride;
    if (r->across_first)
        blend_across(slot, row, &r->across);
    else
        memcpy(slot, row, r->row_bytes);
    for (; r->made < r->down.outputs && range_end(r->down.sources[r->made]) <= r->taken;
         r->made++) {
        blend_down(shortened, r);
        if (!r->across_first)
            blend_across(narrowed, shortened, &r->across);
        place_upright(r, r->across_first ? shortened : narrowed);
    }
}

gander_pixels gander_resizer_stop(gander_resizer *r)
{
    free(r->across.sources);
    free(r->across.weights);
    free(r->down.sources);
    free(r->down.weights);
    free(r->ring);
    return r->result;
}

bool gander_image_resize(gander_pixels *p, size_t width, size_t height, gander_filter filter)
{
    gander_resizer r;
    const bool started =
        gander_resizer_start(&r, (gander_extent){p->width, p->height}, (gander_orientation){0},
                             (gander_extent){width, height}, filter);
    for (size_t y = 0; y < p->height && started; y++)
        gander_resizer_add(&r, p->rgb + 3 * y * p->width);
    free(p->rgb);
    *p = gander_resizer_stop(&r);
    return started;
}
