/* What may happen to a row before and after a product, on any back end. */
#pragma once

/* x * rsqrt(mean x^2 + epsilon) * weight; with no weight, x itself. A bias makes it a LayerNorm,
 * which only products and layer_norm take. */
typedef struct {
    const float *weight;
    float epsilon;
    const float *bias;
} gander_norm;

typedef enum { GANDER_LINEAR, GANDER_GELU_TANH, GANDER_GELU_ERF } gander_activation;

typedef enum {
    GANDER_STORE,
    GANDER_ADD,
    /* A panel is 16 gates, then their 16 ups, and gives 16 of silu(gate) * up. It has no bias. */
    GANDER_SWIGLU,
} gander_epilogue;
