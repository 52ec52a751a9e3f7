#include "kernels/convert.h"

#include "kernels/layout.h"

static ALWAYS_INLINE void copy_element(gander_dtype type, void *to, const void *from)
{
    memcpy(to, from, dtype_bytes(type));
}

static ALWAYS_INLINE void widen(gander_dtype type, float *to, const void *from, size_t count)
{
    size_t i = 0;
    for (; i + VF_LANES <= count; i += VF_LANES)
        vf_store(to + i, vf_load_as(type, element_at(from, type, i), VF_LANES));
    for (; i % HEAD_UNIT || i < count; i += VF_LANES)
        vf_store(to + i,
                 i < count ? vf_load_as(type, element_at(from, type, i), count - i) : vf_splat(0));
}

static ALWAYS_INLINE void read_as(gander_dtype type, float *to, const void *from, size_t stride,
                                  size_t count)
{
    if (stride == 1) {
        widen(type, to, from, count);
        return;
    }
    for (size_t i = 0; i < count; i++)
        to[i] = value_at(type, element_at(from, type, i * stride));
    for (size_t i = count; i % HEAD_UNIT; i++)
        to[i] = 0;
}

static ALWAYS_INLINE void narrow_unit(gander_dtype type, void *restrict to,
                                      const float *restrict from)
{
    if (type == GANDER_FLOAT8) {
        for (size_t i = 0; i < HEAD_UNIT; i++)
            ((uint8_t *)to)[i] = fp8_from_float(from[i]);
        return;
    }
    UNROLL
    for (size_t i = 0; i < HEAD_UNIT; i += VF_LANES) {
        if (type == GANDER_FLOAT32)
            vf_store((float *)to + i, vf_load(from + i));
        else if (type == GANDER_BFLOAT16)
            vf_store_bf16((uint16_t *)to + i, vf_load(from + i));
        else
            vf_store_fp16((uint16_t *)to + i, vf_load(from + i));
    }
}

static ALWAYS_INLINE void write_as(gander_dtype type, void *to, size_t stride, const float *from,
                                   size_t count)
{
    size_t i = 0;
    for (; stride == 1 && i + HEAD_UNIT <= count; i += HEAD_UNIT)
        narrow_unit(type, element_at(to, type, i), from + i);
    for (; i < count; i += HEAD_UNIT) {
        float unit[HEAD_UNIT];
        narrow_unit(type, unit, from + i);
        for (size_t j = 0; j < min_size(HEAD_UNIT, count - i); j++)
            copy_element(type, element_at(to, type, (i + j) * stride), element_at(unit, type, j));
    }
}

void read_floats(float *to, const void *from, gander_dtype type, size_t stride, size_t count)
{
    WITH_CONSTANT_TYPE(type, read_as, to, from, stride, count);
}

void write_floats(void *to, gander_dtype type, size_t stride, const float *from, size_t count)
{
    WITH_CONSTANT_TYPE(type, write_as, to, stride, from, count);
}
