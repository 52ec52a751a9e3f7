/* Lays a model's weights out in one block, and fills it from a checkpoint or from a seed.
 *
 * A model names its weights once, in a function that calls these in order. With no block, that
 * function measures and checks; with a filled block, it binds. The first failure is kept. */
#pragma once

#include "backend/machine.h"
#include "format/safetensors.h"

#define LOADER_VERSION 3 /* of the block's layout and rounding */

typedef struct {
    gander_arena arena;
    gander_type type;
    const gander_checkpoint *checkpoint; /* NULL: nothing to check, and seeded values to fill */
    const gander_cpu *filler;            /* NULL: the block is not written */
    gander_weights *listed;              /* receives each matrix; may be NULL */
    bool whole_tables;                   /* none is split */
    /* Calibration fills the layers' matrices later, each in a walk of its own, in which `samples`
     * is a product with that matrix. */
    bool calibrated;
    const gander_linear_op *samples;
    void (*progress)(void *user, size_t done_bytes);
    void *user;

    char scope[96]; /* goes before each name */
    uint64_t parameters;
    gander_status status;
    gander_error *error;
} gander_loader;

typedef void gander_load_fn(void *model, gander_loader *loader);

__attribute__((format(printf, 2, 3))) void gander_loader_enter(gander_loader *loader,
                                                               const char *format, ...);

static inline bool loader_holds(const gander_loader *loader, const char *full_name)
{
    return loader->checkpoint && gander_checkpoint_find(loader->checkpoint, full_name);
}

static inline bool loader_fills(const gander_loader *loader)
{
    return loader->filler && !loader->status && !loader->samples;
}

/* Within the scope, if it is there. */
const gander_stored_tensor *gander_loader_peek(const gander_loader *loader, const char *name);
/* The same, but it must be there. NULL when there is no checkpoint, and after any failure. */
const gander_stored_tensor *gander_loader_find(gander_loader *loader, const char *name,
                                               const size_t *shape, size_t rank);
/* With no tensor, seeded values. False if one is not finite. */
bool gander_loader_read(float *out, const gander_loader *loader, const gander_stored_tensor *tensor,
                        gander_range items, float seeded_range);
void gander_loader_refuse_values(gander_loader *loader, const gander_stored_tensor *tensor);

/* The tensor's values, whatever its shape, plus `offset`. */
const float *gander_load_vector(gander_loader *loader, const char *name, size_t count,
                                float offset);
/* `name`.weight and `name`.bias. */
gander_norm gander_load_layer_norm(gander_loader *loader, const char *name, size_t count,
                                   float epsilon);
/* [channels][1][taps] becomes [taps][channels]. */
const float *gander_load_conv(gander_loader *loader, const char *name, size_t channels,
                              size_t taps);

#define MAX_PARTS 4

/* Tensors whose rows make one matrix. Unused parts have no name. */
typedef struct {
    size_t inputs;
    struct {
        const char *name;
        size_t rows;
    } parts[MAX_PARTS];
    bool paired;     /* two parts of equal size, taking turns as GANDER_SWIGLU wants them */
    bool vocabulary; /* an embedding or a head: its errors reach the logits directly */
    bool exact;      /* bf16 at any precision: for small matrices at a model's two ends */
    bool biased;     /* each part has a bias, named with "bias" for its last word "weight" */
    bool sensitive;  /* q4 gives it five bits */
    /* So many of these, each in whole panels. The parts are named within an expert, unless the
     * checkpoint has all in the one tensor `fused`. */
    size_t experts;
    const char *fused;
} gander_stack;

/* A stack whose parts keep codings of their own is several matrices, side by side. */
typedef struct {
    gander_matrix matrices[MAX_PARTS];
    size_t count, outputs;
} gander_projections;

/* With room for the last matrix's whole panels. */
static inline size_t projection_columns(const gander_projections *p)
{
    return p->outputs + (p->count > 1 ? PANEL_COLUMNS : 0);
}

/* The parts' biases, in room for `columns`. */
const float *gander_load_bias(gander_loader *loader, const gander_stack *stack, size_t columns);
gander_matrix gander_load_matrix(gander_loader *loader, const gander_stack *stack);
gander_projections gander_load_projections(gander_loader *loader, const gander_stack *stack);
gander_table gander_load_table(gander_loader *loader, const char *name, size_t rows, size_t inputs);
