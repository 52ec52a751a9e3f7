/* Rows of any type to floats, and back. */
#pragma once

#include "base/memory.h"
#include "kernels/operands.h"
#include "kernels/scalars.h"
#include "simd/simd.h"

/* The first n lanes; the rest load as zero. */
static ALWAYS_INLINE vf vf_load_as(gander_dtype type, const void *p, size_t n)
{
    return type == GANDER_FLOAT32    ? vf_load_n(p, n)
           : type == GANDER_BFLOAT16 ? vf_from_bits(vu_load_u16(p, n) << 16)
           : type == GANDER_FLOAT16  ? vf_load_fp16(p, n)
                                     : vf_load_fp8(p, n);
}

/* Calls function(type, ...) with a constant type. */
#define WITH_CONSTANT_TYPE(type, function, ...)                           \
    ((type) == GANDER_FLOAT32    ? function(GANDER_FLOAT32, __VA_ARGS__)  \
     : (type) == GANDER_BFLOAT16 ? function(GANDER_BFLOAT16, __VA_ARGS__) \
     : (type) == GANDER_FLOAT16  ? function(GANDER_FLOAT16, __VA_ARGS__)  \
                                 : function(GANDER_FLOAT8, __VA_ARGS__))

#define LEAD_ROWS ((size_t)8) /* rows lie far apart, so they are fetched this far ahead */

static ALWAYS_INLINE void prefetch_head(const gander_tensor *t, size_t row, size_t head,
                                        size_t size)
{
    if (t->data)
        prefetch_bytes(tensor_at(t, row, head), size * dtype_bytes(t->type));
}

#define read_floats PER_ISA(gander_read_floats)
#define write_floats PER_ISA(gander_write_floats)
/* The floats are padded to whole HEAD_UNITs: reading writes zeroes there. The other side's elements
 * lie `stride` apart. */
void read_floats(float *to, const void *from, gander_dtype type, size_t stride, size_t count);
void write_floats(void *to, gander_dtype type, size_t stride, const float *from, size_t count);

static inline void read_head(float *to, const gander_tensor *t, size_t row, size_t head,
                             size_t size)
{
    read_floats(to, tensor_at(t, row, head), t->type, 1, size);
}

static inline void write_head(const gander_tensor *t, size_t row, size_t head, const float *from,
                              size_t size)
{
    write_floats(tensor_at(t, row, head), t->type, 1, from, size);
}
