/* The coarse operations that a model is written in, and the memory that they work on.
 *
 * Planning is the only step that can refuse. The operations after it apply to the planned batch,
 * allocate nothing, and may still be running until a fetch. */
#pragma once

#include "base/memory.h"
#include "gander/gander.h"
#include "kernels/patches.h"
#include "kernels/pick.h"
#include "kernels/table.h"

static inline gander_type quant_type(gander_quant quant)
{
    static const gander_type types[GANDER_QUANT_COUNT] = {GANDER_TYPE_Q8, GANDER_TYPE_BF16,
                                                          GANDER_TYPE_Q5, GANDER_TYPE_Q4};
    return types[quant < GANDER_QUANT_COUNT ? quant : GANDER_Q8];
}

/* A sequence's delta states and conv windows, for all layers. */
typedef struct gander_state gander_state;

typedef struct {
    size_t layers, key_heads, value_heads, key_size, value_size, taps;
} gander_delta_shape;

typedef struct {
    size_t layers, heads, kv_heads, head_size;
    size_t rope_pairs;
    double rope_theta;
    size_t rope_sections[3]; /* pairs that turn with time, row and column, interleaved */
    bool gated;              /* each query head is followed by its gate */
    bool fp8;                /* the cache is FP8 with scales, and not bf16 */
} gander_attention_shape;

#define MAX_EXPERTS ((size_t)1024)
#define MAX_CHOSEN_EXPERTS ((size_t)32)

typedef struct {
    size_t count, chosen, inner; /* no count: the MLP is dense */
} gander_experts_shape;

static inline size_t delta_keys(const gander_delta_shape *d) { return d->key_heads * d->key_size; }

static inline size_t delta_values(const gander_delta_shape *d)
{
    return d->value_heads * d->value_size;
}

static inline size_t delta_channels(const gander_delta_shape *d)
{
    return 2 * delta_keys(d) + delta_values(d);
}

/* Per layer: [value_heads][value_size][key_size], then the window as [taps - 1][channels]. */
static inline size_t delta_layer_floats(const gander_delta_shape *d)
{
    return delta_values(d) * d->key_size + (d->taps - 1) * delta_channels(d);
}

static inline size_t delta_state_bytes(const gander_delta_shape *d)
{
    return d->layers * delta_layer_floats(d) * sizeof(float);
}

static inline size_t attention_queries(const gander_attention_shape *a)
{
    return a->heads * a->head_size * (a->gated ? 2 : 1);
}

static inline gander_dtype attention_cache_type(const gander_attention_shape *a)
{
    return a->fp8 ? GANDER_FLOAT8 : GANDER_BFLOAT16;
}

/* One layer of a page: every head's keys and values, and for FP8 their scales. */
static inline size_t attention_layer_bytes(const gander_attention_shape *a)
{
    const size_t elements = page_keys(a->head_size) + page_values(a->head_size);
    return a->kv_heads * (elements * dtype_bytes(attention_cache_type(a)) +
                          (a->fp8 ? 2 * PAGE_TOKENS * sizeof(float) : 0));
}

static inline size_t attention_page_bytes(const gander_attention_shape *a)
{
    return a->layers * attention_layer_bytes(a);
}

/* One sequence's rows of a batch. */
typedef struct {
    gander_range rows;
    size_t past; /* tokens before these */
    gander_state *state;
    const uint32_t *pages; /* enough for past + rows.count */
    bool tentative;        /* its state stays as it was until keep_rows */
} gander_span;

typedef struct {
    size_t rows, span_count, output_count, pick_count;
    gander_token tokens[GANDER_STEP_ROWS];
    const float *embeddings[GANDER_STEP_ROWS]; /* for a row of an image, in place of its token */
    uint32_t positions[GANDER_STEP_ROWS][3];   /* time, row and column */
    gander_span spans[GANDER_STEP_ROWS];
    uint32_t outputs[GANDER_STEP_ROWS];  /* the rows that need logits, ascending */
    gander_pick picks[GANDER_STEP_ROWS]; /* only for a back end that picks */
} gander_batch;

/* Activations. Only their back end may follow the pointer, but anyone may move it. */
typedef struct {
    float *data;
    size_t stride;
} gander_rows;

static inline float *row_at(gander_rows rows, size_t row) { return rows.data + row * rows.stride; }

static inline gander_rows rows_from(gander_rows rows, size_t row, size_t column)
{
    return (gander_rows){row_at(rows, row) + column, rows.stride};
}

/* An embedding or a head. Split in two, it is the sum of a coarse matrix and the rest. */
typedef struct {
    gander_matrix matrix, rest;
    /* For whole panels: the RMS of each row of the rest, in its worst group. NULL if not split. */
    const float *errors;
} gander_table;

typedef struct {
    size_t rows, columns;
    bool passing; /* they only carry one operation's result to the next, so bf16 will do */
} gander_rows_shape;

/* Row r of `out` is set to, or gains, row r % period of `from`. */
typedef struct {
    gander_rows out;
    size_t rows, columns;
    const float *from; /* [period][columns], among the weights or anywhere on the host */
    size_t period;
    gander_epilogue epilogue;
} gander_put_op;

/* out = epilogue(activation(norm(in)) matrix' + bias). `out` may not overlap `in`. */
typedef struct {
    gander_rows out, in;
    size_t rows;
    gander_norm norm;
    const gander_matrix *matrix;
    gander_epilogue epilogue;
    gander_activation activation;
    gander_activation
        next; /* of the product that follows and reads `out`; a back end may apply it early */
    /* On a CPU, only these panels, which rise; NULL: all. It takes one row. */
    const uint32_t *panels;
    size_t panel_count;
} gander_linear_op;

/* x += sigmoid(the last score) * shared + a softmax's mix of the experts that score highest */
typedef struct {
    gander_rows x;
    gander_rows scores; /* [experts + 1] */
    gander_rows shared; /* [width] */
    size_t rows;
    gander_norm norm;
    const gander_matrix *gate_up, *down; /* each expert's panels in turn */
} gander_experts_op;

/* Windows of rows that see only each other: the images or texts of an encoder's batch. */
typedef struct {
    size_t count, rows; /* rows in each */
    size_t heads, head_size;
} gander_windows;

/* Attention with no mask and no cache. RoPE overwrites the queries and keys. */
typedef struct {
    gander_rows out; /* [windows][queries] */
    gander_rows q;   /* likewise; a stride of 0 gives every window one query in common */
    gander_rows kv;  /* [windows][rows], each k | v */
    size_t queries;
    gander_rows turns; /* [rows], each RoPE's cosines | sines; with no data, there is no RoPE */
} gander_window_op;

typedef struct {
    size_t layer;         /* among the delta layers */
    const float *conv;    /* [taps][channels] */
    const float *a_log;   /* [value_heads] */
    const float *dt_bias; /* [value_heads] */
    gander_norm out_norm;
} gander_delta_weights;

typedef struct {
    size_t layer; /* among the attention layers */
    gander_norm q_norm, k_norm;
} gander_attention_weights;

/* Carries a state or a page to a file, or from one, a piece at a time, in its back end's layout. */
typedef struct {
    bool loads;
    void (*carry)(void *user, void *piece, size_t bytes);
    void *user;
} gander_porter;

#define PORTER_BYTES ((size_t)64 << 10) /* of a piece that comes from a device */

typedef struct gander_backend gander_backend;

struct gander_backend {
    void (*destroy)(gander_backend *self);

    /* Rows last as long as the back end. */
    gander_status (*rows_create)(gander_backend *self, gander_rows *rows, gander_rows_shape shape,
                                 gander_error *error);
    /* Ends a run of operations, and shows the host the first `count` of some rows that are not
     * passing, until the next. Only a device fails here. */
    gander_status (*fetch)(gander_backend *self, gander_rows *host, gander_rows rows, size_t count,
                           gander_error *error);
    /* Of zeroes. */
    gander_status (*state_create)(gander_backend *self, gander_state **state, gander_error *error);
    void (*state_destroy)(gander_backend *self, gander_state *state);
    /* Takes a snapshot or restores one. With no `from`, clears. */
    void (*state_copy)(gander_backend *self, gander_state *to, const gander_state *from);
    void (*state_read)(gander_backend *self, float *out, const gander_state *state);
    /* Before pages below `count` are used. NULL if they need nothing. */
    gander_status (*pages_reserve)(gander_backend *self, size_t count, gander_error *error);
    void (*page_copy)(gander_backend *self, uint32_t to, uint32_t from);
    gander_status (*state_carry)(gander_backend *self, gander_state *state, gander_porter porter,
                                 gander_error *error);
    gander_status (*page_carry)(gander_backend *self, uint32_t page, gander_porter porter,
                                gander_error *error);

    /* `batch` must outlive the operations. */
    gander_status (*plan)(gander_backend *self, const gander_batch *batch, gander_error *error);

    /* `embeddings`, or any of its items, may be NULL. */
    void (*embed)(gander_backend *self, gander_rows out, const gander_table *table,
                  const gander_token *tokens, const float *const *embeddings, size_t rows);
    void (*linear)(gander_backend *self, const gander_linear_op *op);
    /* Conv, the delta rule and the gated norm. `in` is q | k | v | z | b | a, and is overwritten.
     */
    void (*gated_delta)(gander_backend *self, gander_rows out, gander_rows in,
                        const gander_delta_weights *weights);
    /* Norms, RoPE, appending to the cache, attention and its gate. `in` is q | k | v, and is
     * overwritten. On a CPU, an `out` with no data only appends, and q is not read. */
    void (*attention)(gander_backend *self, gander_rows out, gander_rows in,
                      const gander_attention_weights *weights);
    /* NULL on a back end that runs only dense models. */
    void (*experts)(gander_backend *self, const gander_experts_op *op);
    /* Moves the batch's output rows to the front. */
    void (*keep_outputs)(gander_backend *self, gander_rows rows);

    /* Takes each tentative span's state through its first kept[span] rows. NULL on a back end
     * that takes no drafts. */
    void (*keep_rows)(gander_backend *self, const size_t *kept);

    /* Draws the batch's picks, and ends the run like `fetch`. A token is -1 where a logit is not
     * finite. NULL if the logits are on the host anyway. */
    gander_status (*pick)(gander_backend *self, gander_token *tokens, gander_rows logits,
                          gander_error *error);

    /* An encoder plans windows instead of a batch. `linear` serves both. */
    gander_status (*plan_windows)(gander_backend *self, gander_windows windows,
                                  gander_error *error);
    void (*window_attention)(gander_backend *self, const gander_window_op *op);
    void (*layer_norm)(gander_backend *self, gander_rows out, gander_rows in, size_t rows,
                       size_t columns, gander_norm norm);
    void (*put_rows)(gander_backend *self, const gander_put_op *op);
    void (*cut_patches)(gander_backend *self, gander_rows out, const gander_patches *patches);
};

/* A model's prepared weights, and the matrices among them, in order. */
typedef struct {
    gander_region block;
    gander_matrix *matrices;
    size_t matrix_count, matrix_capacity;
} gander_weights;

typedef struct {
    gander_delta_shape delta;
    gander_attention_shape attention;
    gander_experts_shape experts;
    size_t widest_input; /* of any matrix */
    size_t pages;
    size_t width, vocabulary; /* of a decoder */
    const gander_weights *weights;
    bool rounds; /* a prefill's delta rule may multiply in bf16, which quantised products hide */
} gander_backend_shape;
