#include "models/loader.h"

#include <stdarg.h>
#include <stdio.h>

#include "base/bits.h"
#include "base/random.h"

void gander_loader_enter(gander_loader *loader, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(loader->scope, sizeof loader->scope, format, arguments);
    va_end(arguments);
}

typedef struct {
    char text[192];
} label;

static label shape_label(const size_t *shape, size_t rank)
{
    label l = {""};
    for (size_t axis = 0, used = 0; axis < rank; axis++)
        used += (size_t)snprintf(l.text + used, sizeof l.text - used, axis ? ", %zu" : "%zu",
                                 shape[axis]);
    return l;
}

/* A convolution's kernel is a matrix whose inputs have several axes, and a table is a vector. */
static bool has_shape(const gander_stored_tensor *tensor, const size_t *shape, size_t rank)
{
    return tensor_items(tensor) == items_of(shape, rank) &&
           (rank == 1 || (tensor->rank >= rank && tensor->shape[0] == shape[0]));
}

static label scoped(const gander_loader *l, const char *name)
{
    label full;
    snprintf(full.text, sizeof full.text, "%s%s", l->scope, name);
    return full;
}

const gander_stored_tensor *gander_loader_peek(const gander_loader *l, const char *name)
{
    return l->checkpoint ? gander_checkpoint_find(l->checkpoint, scoped(l, name).text) : NULL;
}

const gander_stored_tensor *gander_loader_find(gander_loader *l, const char *name,
                                               const size_t *shape, size_t rank)
{
    if (!l->checkpoint || l->status)
        return NULL;
    const label full = scoped(l, name);
    const gander_stored_tensor *tensor = gander_checkpoint_find(l->checkpoint, full.text);
    if (!tensor)
        l->status = gander_fail(l->error, GANDER_BAD_MODEL,
                                "the checkpoint lacks %s, which its config calls for; download the "
                                "model again",
                                full.text);
    else if (tensor->type == TENSOR_OTHER ||
             (tensor->type == TENSOR_F8 && (rank == 1 || shape[rank - 2] == 1)))
        l->status = gander_fail(l->error, GANDER_UNSUPPORTED,
                                "%s has the type %.20s; choose a BF16, F16 or F32 checkpoint",
                                full.text, tensor->type_name);
    else if (!has_shape(tensor, shape, rank))
        l->status = gander_fail(l->error, GANDER_BAD_MODEL,
                                "%s has the shape [%s], but the config calls for [%s]; download "
                                "the model again",
                                full.text, shape_label(tensor->shape, tensor->rank).text,
                                shape_label(shape, rank).text);
    return l->status ? NULL : tensor;
}

bool gander_loader_read(float *out, const gander_loader *l, const gander_stored_tensor *tensor,
                        gander_range items, float seeded_range)
{
    if (tensor) {
        gander_tensor_read(out, tensor, items);
        return !isnan(l->filler->kernels.largest(out, items.count));
    }
    uint64_t state = l->arena.used + items.first, bits = 0;
    for (size_t i = 0; i < items.count; i++, bits >>= 16) {
        bits = i % 4 ? bits : random_next(&state);
        out[i] = (float)(int16_t)bits * (seeded_range / 32768);
    }
    return true;
}

void gander_loader_refuse_values(gander_loader *l, const gander_stored_tensor *tensor)
{
    l->status =
        gander_fail(l->error, GANDER_BAD_MODEL,
                    "%s holds values that are not finite; download the model again", tensor->name);
}

static void load_values(float *values, gander_loader *l, const char *name, size_t count,
                        float offset)
{
    const gander_stored_tensor *tensor = gander_loader_find(l, name, &count, 1);
    l->parameters += count;
    if (!values || !loader_fills(l))
        return;
    if (!gander_loader_read(values, l, tensor, (gander_range){0, count}, 0.5f))
        gander_loader_refuse_values(l, tensor);
    for (size_t i = 0; i < count; i++)
        values[i] += offset;
}

const float *gander_load_vector(gander_loader *l, const char *name, size_t count, float offset)
{
    float *values = gander_arena_take(&l->arena, count * sizeof(float));
    load_values(values, l, name, count, offset);
    return values;
}

/* The first `length` characters of `name`, then `suffix`. */
static label relabel(const char *name, size_t length, const char *suffix)
{
    label l;
    snprintf(l.text, sizeof l.text, "%.*s%s", (int)length, name, suffix);
    return l;
}

gander_norm gander_load_layer_norm(gander_loader *l, const char *name, size_t count, float epsilon)
{
    gander_norm norm = {
        gander_load_vector(l, relabel(name, strlen(name), ".weight").text, count, 0), epsilon};
    norm.bias = gander_load_vector(l, relabel(name, strlen(name), ".bias").text, count, 0);
    return norm;
}

const float *gander_load_conv(gander_loader *l, const char *name, size_t channels, size_t taps)
{
    const gander_stored_tensor *tensor =
        gander_loader_find(l, name, (size_t[]){channels, 1, taps}, 3);
    float *values = gander_arena_take(&l->arena, channels * taps * sizeof(float));
    l->parameters += channels * taps;
    for (size_t channel = 0; channel < channels && loader_fills(l); channel++) {
        float filter[GANDER_MAX_TAPS];
        if (!gander_loader_read(filter, l, tensor, (gander_range){channel * taps, taps}, 0.5f))
            gander_loader_refuse_values(l, tensor);
        for (size_t tap = 0; tap < taps; tap++)
            values[tap * channels + channel] = filter[tap];
    }
    return values;
}

const float *gander_load_bias(gander_loader *l, const gander_stack *stack, size_t columns)
{
    float *bias = gander_arena_take(&l->arena, columns * sizeof(float));
    for (size_t part = 0, at = 0; part < MAX_PARTS && stack->parts[part].name;
         at += stack->parts[part++].rows) {
        const char *name = stack->parts[part].name;
        load_values(bias ? bias + at : NULL, l,
                    relabel(name, strlen(name) - strlen("weight"), "bias").text,
                    stack->parts[part].rows, 0);
    }
    return bias;
}
