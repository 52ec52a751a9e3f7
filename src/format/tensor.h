/* A tensor as a file holds it, and reading its values. */
#pragma once

#include <stdbool.h>

#include "kernels/layout.h"

#define MAX_TENSOR_RANK ((size_t)8)

typedef enum {
    TENSOR_BF16,
    TENSOR_F16,
    TENSOR_F32,
    TENSOR_F8,
    TENSOR_Q8_0, /* from here on, GGUF's blocks */
    TENSOR_Q4_0,
    TENSOR_Q4_1,
    TENSOR_Q5_0,
    TENSOR_Q5_1,
    TENSOR_Q2_K,
    TENSOR_Q3_K,
    TENSOR_Q4_K,
    TENSOR_Q5_K,
    TENSOR_Q6_K,
    TENSOR_IQ4_NL,
    TENSOR_IQ4_XS,
    TENSOR_IQ3_S,
    TENSOR_OTHER,
} gander_tensor_type;

/* From item `first` on, what is read as [...][outer][inner][run] is stored as
 * [...][inner][outer][run]. All zeroes: in order. */
typedef struct {
    size_t first, outer, inner, run;
} gander_order;

/* What the file holds in place of a value x. */
typedef enum { STORED_PLAIN, STORED_PLUS_ONE, STORED_MINUS_EXP } gander_stored_form;

/* Reading undoes `order` and `form`. */
typedef struct {
    const char *name, *type_name;
    gander_tensor_type type;
    size_t rank, shape[MAX_TENSOR_RANK];
    const uint8_t *data; /* of any alignment */
    size_t bytes;
    gander_order order;
    gander_stored_form form;
} gander_stored_tensor;

static inline size_t items_of(const size_t *shape, size_t rank)
{
    size_t items = 1;
    for (size_t axis = 0; axis < rank; axis++)
        items *= shape[axis];
    return items;
}

static inline size_t tensor_items(const gander_stored_tensor *t)
{
    return items_of(t->shape, t->rank);
}

/* Not for TENSOR_OTHER. */
void gander_tensor_read(float *out, const gander_stored_tensor *tensor, gander_range items);

/* No bits either when the tensor's order would cut through spans. */
gander_coding gander_tensor_coding(const gander_stored_tensor *tensor);
/* One row of a matrix, in the view's order: codes[columns], scales and offsets [columns / span]. */
void gander_tensor_read_codes(uint8_t *codes, float *scales, float *offsets,
                              const gander_stored_tensor *tensor, size_t row);
