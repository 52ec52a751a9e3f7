/* How weights and cached keys lie in memory. It is the same on every target.
 *
 * Products take four bytes of depth at a step: four int8 or two bf16. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "base/size.h"

#define STEP_BYTES ((size_t)4)
#define ROTATION_BLOCK ((size_t)64)
#define MAX_SCALE_WIDTH ((size_t)256)
#define PANEL_COLUMNS ((size_t)32)
#define PANEL_STEP_BYTES (PANEL_COLUMNS * STEP_BYTES)

/* A bit for each value of a block that is negated before the transform. They are random, so that
 * no regular pattern lands on a single output. The gain makes the rotation keep lengths. */
#define ROTATION_SIGNS 0x5369b0ed22bc9746ULL
#define ROTATION_GAIN 0.125f

/* q5, q4 and q3 are coded: a weight is a few bits that name a q8 value. See codes.h and blocks.h.
 */
typedef enum {
    GANDER_TYPE_Q8,
    GANDER_TYPE_BF16,
    GANDER_TYPE_Q5,
    GANDER_TYPE_Q4,
    GANDER_TYPE_Q3,
    GANDER_TYPE_BLOCKS,
} gander_type;

/* How a GGUF type of at most five bits codes its values: scale * level + offset, for each span. */
typedef struct {
    unsigned bits; /* 2 to 5; 0: the type is not such a one */
    unsigned span; /* 16 for two and three bits, and else 32 */
    bool curved;   /* a code's level is IQ4's table entry; else it is code - 2^(bits - 1) */
    bool shifted;  /* offsets may be other than 0 */
} gander_coding;

#define BLOCK_RUN ((size_t)32)
#define BLOCK_RUN_BYTES ((size_t)52)  /* in a packed row */
#define WIDE_RUN_BYTES ((size_t)1536) /* in a panel, once it is expanded */

static inline bool type_is_coded(gander_type type)
{
    return type >= GANDER_TYPE_Q5 && type <= GANDER_TYPE_Q3;
}

static inline size_t type_bits(gander_type type)
{
    return type_is_coded(type) ? 5 - (size_t)(type - GANDER_TYPE_Q5) : (size_t)8 << type;
}

static inline size_t type_scale_bytes(gander_type type) { return type_is_coded(type) ? 2 : 4; }

/* The format of a matrix, and so of the activations that meet it. */
typedef struct {
    gander_type type;
    size_t inputs;
    size_t depth;         /* inputs, padded with zeroes to whole rotation blocks */
    size_t scale_width;   /* values that share a scale; the last group may be shorter */
    bool rotated;         /* by a signed Hadamard transform, which spreads outliers over a group */
    const float *gains;   /* [depth]: they multiply activations and divide weights; may be NULL */
    gander_coding coding; /* of blocks */
} gander_format;

/* `widest_scale` is a multiple of ROTATION_BLOCK, up to MAX_SCALE_WIDTH. */
static inline gander_format gander_format_of(gander_type type, size_t inputs, size_t widest_scale)
{
    size_t depth = round_up(inputs, ROTATION_BLOCK);
    if (type == GANDER_TYPE_BF16)
        return (gander_format){type, inputs, depth, depth, false, NULL};
    size_t width = round_up(div_up(depth, div_up(depth, widest_scale)), ROTATION_BLOCK);
    return (gander_format){type, inputs, depth, width, true, NULL};
}

static inline gander_format gander_format_of_blocks(gander_coding coding, size_t inputs)
{
    return (gander_format){GANDER_TYPE_BLOCKS, inputs, round_up(inputs, ROTATION_BLOCK),
                           MAX_SCALE_WIDTH, .coding = coding};
}

static inline size_t format_value_bytes(const gander_format *f)
{
    return f->depth / 8 * type_bits(f->type);
}

static inline size_t format_scales(const gander_format *f)
{
    return f->type == GANDER_TYPE_BF16 ? 0 : div_up(f->depth, f->scale_width);
}

/* AVX2 is fastest when it adds products in 16 bits, and widens only after a short run of values.
 * Each pair of bytes in a step feeds its own sum. The packers bound the Euclidean norms of the
 * values behind one sum, so by Cauchy-Schwarz it cannot overflow. Rotation makes the bounds cheap:
 * they seldom ask for a coarser scale than the largest value does. */
#define SHORT_RUN ((size_t)16)
#define WEIGHT_NORM 204
#define ACTIVATION_NORM 160
_Static_assert(WEIGHT_NORM *ACTIVATION_NORM <= INT16_MAX, "a run's sum fits 16 bits");

/* A matrix is a run of panels, each for 32 outputs, so that decoding reads one forward stream.
 * A panel holds, per group, [step][column][4 bytes] and then a scale per column: a float for q8,
 * and a bf16 for a coded type. A q8 weight is stored plus 128. Columns past `outputs` are zero. */
typedef struct {
    gander_format format;
    size_t outputs;
    uint8_t *panels;
    const float *bias; /* for whole panels; may be NULL */
} gander_matrix;

static inline size_t format_panel_bytes(const gander_format *f)
{
    const gander_coding c = f->coding;
    if (c.span)
        return PANEL_COLUMNS * (f->depth / 8 * c.bits + f->depth / c.span * sizeof(uint16_t) +
                                (c.shifted ? format_scales(f) * STEP_BYTES : 0));
    return PANEL_COLUMNS * (format_value_bytes(f) + format_scales(f) * type_scale_bytes(f->type));
}

static inline size_t matrix_panels(const gander_matrix *m)
{
    return div_up(m->outputs, PANEL_COLUMNS);
}

/* The outputs from `first` on, which is a multiple of PANEL_COLUMNS. */
static inline gander_matrix matrix_tail(gander_matrix m, size_t first)
{
    m.panels += first / PANEL_COLUMNS * format_panel_bytes(&m.format);
    m.outputs -= first;
    return m;
}

static inline size_t matrix_bytes(const gander_matrix *m)
{
    return matrix_panels(m) * format_panel_bytes(&m->format);
}

#define HEAD_UNIT \
    ((size_t)16) /* working rows are padded to this, which is whole vectors anywhere */

/* One head's page lies in the order that the two products of attention read it: keys as
 * [size / 2][slot][2], and values as [size / 64][slot / 2][64][2]. A page of floats has no pairs.
 */
#define PAGE_TOKENS ((size_t)GANDER_PAGE_TOKENS)
#define VALUE_BLOCK ((size_t)64)

static inline size_t page_keys(size_t head_size) { return PAGE_TOKENS * head_size; }
static inline size_t page_values(size_t head_size)
{
    return PAGE_TOKENS * round_up(head_size, VALUE_BLOCK);
}
