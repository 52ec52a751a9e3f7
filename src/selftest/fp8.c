/* Checks of the FP8 casts, to the bit. */
#include "kernels/fp8.h"

#include "selftest/harness.h"

#define GUARD_BYTES ((size_t)16)

static double value_of(unsigned code)
{
    int exponent = (int)(code >> 3 & 15);
    return (code & 0x80 ? -1 : 1) *
           ldexp((code & 7) + (exponent ? 8 : 0), (exponent ? exponent : 1) - 10);
}

/* Every code, the midpoint to the next one, and the floats on each side of that. */
static void check_codes(harness *h)
{
    for (unsigned code = 0; code < 256; code++) {
        if ((code & 0x7f) == 0x7f) {
            gander_test_close(h, isnan(float_from_fp8((uint8_t)code)) != 0, 1, 0);
            continue;
        }
        float value = (float)value_of(code), got = float_from_fp8((uint8_t)code);
        gander_test_same(h, &got, &value, sizeof got);
        unsigned next = (code & 0x7f) == 0x7e ? code : code + 1;
        float middle = (float)((value_of(code) + value_of(code + 1)) / 2);
        gander_test_close(h, fp8_from_float(value), code, 0);
        gander_test_close(h, fp8_from_float(nextafterf(middle, 0)), code, 0);
        gander_test_close(h, fp8_from_float(middle), code % 2 ? next : code, 0);
        gander_test_close(h, fp8_from_float(nextafterf(middle, 2 * middle)), next, 0);
    }
    gander_test_close(h, fp8_from_float(-INFINITY), 0xfe, 0);
    gander_test_close(h, fp8_from_float(NAN), 0x7f, 0);
}

void gander_check_fp8(harness *h)
{
    check_codes(h);
    gander_fp8_cast_args a = {.matrices = draw(h, 1, 3)};
    a.rows = draw(h, 1, 5);
    a.columns = draw(h, 1, 40);
    a.stride_rows = a.out_rows = a.rows + draw(h, 0, 3);
    a.stride = a.out_stride = a.columns + draw(h, 0, 9);
    const size_t rows = a.matrices * a.out_rows, count = rows * a.stride;
    float *x = gander_test_floats(h, count, 1000);
    for (size_t i = 0; i < count; i++)
        if (i % a.stride >= a.columns || i / a.stride % a.out_rows >= a.rows)
            x[i] = NAN;
    uint8_t *guard = memset(gander_test_memory(h, GUARD_BYTES + count), 0xaa, GUARD_BYTES + count);
    a.x = x;
    a.out = guard + GUARD_BYTES;
    a.scales = gander_test_floats(h, rows, 1);
    if (h->gpu)
        gander_gpu_fp8_cast(h->gpu, &a);
    else
        gander_fp8_cast(&a);
    succeeds(h, GANDER_OK);

    for (size_t i = 0; i < GUARD_BYTES; i++)
        gander_test_close(h, guard[i], 0xaa, 0);
    for (size_t i = 0; i < count; i++) {
        double scale = a.scales[i / a.stride];
        if (isnan(x[i]))
            gander_test_close(h, a.out[i], 0, 0);
        else
            gander_test_close(h, value_of(a.out[i]) * scale, x[i], fabsf(x[i]) / 16 + scale / 1024);
    }
}

/* A convolution whose only weight is 1 reads one type and writes another. */
void gander_check_casts(harness *h)
{
    enum { COUNT = 2048 };
    const gander_dtype from = (gander_dtype)draw(h, 0, GANDER_FLOAT8),
                       to = (gander_dtype)draw(h, 0, GANDER_FLOAT8);
    const size_t count = COUNT - draw(h, 0, 16);
    static const float taps[] = {0, 1};
    const gander_conv_args a = {
        .batch = {1, 1},
        .channels = count,
        .taps = 2,
        .x = gander_dense(gander_test_memory(h, count * dtype_bytes(from)), from, count, 1),
        .out = gander_dense(gander_test_nans(h, count * dtype_bytes(to)), to, count, 1),
        .weight = {gander_test_copy(h, taps, sizeof taps), GANDER_FLOAT32, 1, 0},
        .linear = true,
    };
    for (size_t i = 0; i < count; i++)
        put(&a.x, 0, i, 0, i ? ldexp(random_signed(&h->random), (int)draw(h, 0, 44) - 26) : NAN);
    succeeds(h, gander_conv(h->runtime, &a, NULL));
    gander_test_close(h, isnan(get(&a.out, 0, 0, 0)) != 0, 1, 0);
    for (size_t i = 1; i < count; i++) {
        double want = get(&a.x, 0, i, 0);
        if (to == GANDER_FLOAT8)
            want = fmax(-FP8_MAX, fmin(FP8_MAX, want));
        if (to == GANDER_FLOAT16 && fabs(want) >= 65520)
            want *= INFINITY;
        gander_test_close(h, get(&a.out, 0, i, 0), want, gander_test_rounding(to, want));
    }
}
