/* Antialiased resizing that matches Pillow 13: a pass for each axis, with weights in fixed point
 * and a result in 8 bits. The horizontal one is first, unless the height shrinks by over twice as
 * much. */
#include <math.h>
#include <stdlib.h>

#include "base/size.h"
#include "media/image.h"

#define FRACTION_BITS 22
#define HALF (1 << (FRACTION_BITS - 1))

typedef struct {
    gander_range *sources; /* [outputs] */
    int32_t *weights;      /* [outputs][taps] */
    size_t taps;
} axis;

static double response(gander_filter filter, double x)
{
    x = fabs(x);
    if (filter == GANDER_BILINEAR)
        return fmax(0, 1 - x);
    return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

static bool plan_axis(axis *a, size_t inputs, size_t outputs, gander_filter filter)
{
    const double scale = (double)inputs / (double)outputs, widening = fmax(scale, 1);
    const double reach = (filter == GANDER_BICUBIC ? 2 : 1) * widening, narrowing = 1 / widening;
    a->taps = 2 * (size_t)ceil(reach) + 1;
    a->sources = calloc(outputs, sizeof *a->sources);
    a->weights = calloc(outputs, a->taps * sizeof *a->weights);
    for (size_t out = 0; out < outputs && a->sources && a->weights; out++) {
        const double centre = ((double)out + 0.5) * scale;
        const size_t first = (size_t)fmax(0, centre - reach + 0.5);
        const size_t end = min_size(inputs, (size_t)(centre + reach + 0.5));
        double total = 0;
        for (size_t in = first; in < end; in++)
            total += response(filter, ((double)in - centre + 0.5) * narrowing);
        for (size_t in = first; in < end; in++) {
            double weight = response(filter, ((double)in - centre + 0.5) * narrowing) / total;
            a->weights[out * a->taps + in - first] = (int32_t)lround(weight * (1 << FRACTION_BITS));
        }
        a->sources[out] = (gander_range){first, end - first};
    }
    return a->sources && a->weights;
}

static uint8_t to_byte(int32_t sum)
{
    return sum < 0 ? 0 : sum >> FRACTION_BITS > 255 ? 255 : (uint8_t)(sum >> FRACTION_BITS);
}

/* One output pixel, from input pixels `stride` bytes apart. */
static inline void blend(uint8_t *out, const uint8_t *line, size_t stride, const axis *a,
                         size_t index)
{
    const int32_t *weights = a->weights + index * a->taps;
    const uint8_t *in = line + a->sources[index].first * stride;
    int32_t red = HALF, green = HALF, blue = HALF;
    for (size_t i = 0; i < a->sources[index].count; i++, in += stride) {
        red += in[0] * weights[i];
        green += in[1] * weights[i];
        blue += in[2] * weights[i];
    }
    out[0] = to_byte(red);
    out[1] = to_byte(green);
    out[2] = to_byte(blue);
}

/* Changes the width or the height, not both. */
static bool resize_axis(gander_pixels *p, size_t width, size_t height, gander_filter filter)
{
    if (width == p->width && height == p->height)
        return true;
    const bool across = width != p->width;
    axis a;
    uint8_t *out = malloc(3 * width * height);
    bool planned =
        plan_axis(&a, across ? p->width : p->height, across ? width : height, filter) && out;
    for (size_t y = 0; y < height && planned; y++) {
        for (size_t x = 0; x < width; x++) {
            if (across)
                blend(out + 3 * (y * width + x), p->rgb + 3 * y * p->width, 3, &a, x);
            else
                blend(out + 3 * (y * width + x), p->rgb + 3 * x, 3 * width, &a, y);
        }
    }
    free(a.sources);
    free(a.weights);
    free(planned ? p->rgb : out);
    if (planned)
        *p = (gander_pixels){out, width, height};
    return planned;
}

bool gander_image_resize(gander_pixels *p, size_t width, size_t height, gander_filter filter)
{
    const bool down_first = p->height > height && p->height + 2 * width > height + 2 * p->width;
    return resize_axis(p, down_first ? p->width : width, down_first ? height : p->height, filter) &&
           resize_axis(p, width, height, filter);
}
