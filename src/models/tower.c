/* The towers' memory and forward pass. */
#include "models/tower.h"

#include <math.h>
#include <stdlib.h>

#define ROPE_THETA 10000.0f
#define MERGED (MERGE_SIDE * MERGE_SIDE)

#define PLACED_ROWS ((size_t)256) /* at a time */

typedef gander_linear_op linear;
typedef gander_put_op put;
static const gander_norm none;

/* Three large buffers serve every layer: the stream, what a wide product gives, and attention's
 * result. Patches lie in the second, until they are embedded. */
static gander_status attach(gander_tower *t, size_t rows, size_t wide, size_t outputs,
                            gander_error *error)
{
    typedef gander_rows_shape shape;
    const gander_tower_config *c = &t->config;
    gander_backend *b = t->backend;
    TRY(b->rows_create(b, &t->x, (shape){rows, c->width}, error));
    TRY(b->rows_create(b, &t->wide, (shape){rows, wide, .passing = true}, error));
    TRY(b->rows_create(b, &t->mixed, (shape){rows, c->width, .passing = true}, error));
    TRY(b->rows_create(b, &t->probe, (shape){1, 3 * c->width}, error));
    TRY(b->rows_create(b, &t->out, (shape){outputs, c->outputs}, error));
    TRY(b->rows_create(b, &t->logits, (shape){outputs, c->classes}, error));
    if (c->kind != TOWER_QWEN)
        return GANDER_OK;
    TRY(b->rows_create(b, &t->turns, (shape){rows, c->width / c->heads}, error));
    t->places = malloc(2 * PLACED_ROWS * c->width * sizeof(float));
    return t->places ? GANDER_OK : gander_out_of_memory(error);
}

gander_status gander_tower_start(gander_tower *t, const gander_processors *processors,
                                 const gander_weights *weights, size_t rows, size_t outputs,
                                 gander_error *error)
{
    const gander_tower_config *c = &t->config;
    const size_t wide = max_size(max_size(3 * c->width, c->inner), tower_patch_values(c));
    const gander_backend_shape shape = {.widest_input = max_size(wide, MERGED * c->width),
                                        .weights = weights};
    TRY(gander_backend_create(&t->backend, processors, &shape, error));
    const gander_status status = attach(t, rows, wide, outputs, error);
    if (status)
        gander_tower_stop(t);
    return status;
}

void gander_tower_stop(gander_tower *t)
{
    if (t->backend)
        t->backend->destroy(t->backend);
    free(t->places);
    t->backend = NULL;
    t->places = NULL;
}

/* ---- Rows enter ---- */

/* Rows `first`, `first + step` and so on. */
static gander_rows every(gander_rows rows, size_t step, size_t first)
{
    return (gander_rows){row_at(rows, first), step * rows.stride};
}

static gander_patches patches_of(const gander_tower_config *c, const gander_pixels *frames)
{
    const bool qwen = c->kind == TOWER_QWEN;
    gander_patches p = {.frames = qwen ? QWEN_FRAMES : 1,
                        frames->width,
                        frames->height,
                        c->patch,
                        qwen ? MERGE_SIDE : 1};
    for (size_t frame = 0; frame < p.frames; frame++)
        p.rgb[frame] = frames[frame].rgb;
    for (size_t channel = 0; channel < 3; channel++) {
        p.mean[channel] = c->mean[channel];
        p.scale[channel] = 1 / c->deviation[channel];
    }
    return p;
}

static void add_row(float *to, const float *from, size_t size, float weight)
{
    for (size_t i = 0; i < size; i++)
        to[i] += weight * from[i];
}

/* Qwen's square table, sampled bilinearly with its corners on the image's. */
static void sample_position(float *out, const gander_tower *t, const size_t place[2],
                            const size_t grid[2])
{
    const size_t side = (size_t)sqrt((double)t->config.positions), width = t->config.width;
    size_t cells[2][2];
    float shares[2][2];
    for (size_t axis = 0; axis < 2; axis++) {
        double at = (double)(place[axis] * (side - 1)) / (double)(grid[axis] - 1);
        cells[axis][0] = (size_t)at;
        cells[axis][1] = min_size((size_t)at + 1, side - 1);
        shares[axis][1] = (float)(at - floor(at));
        shares[axis][0] = 1 - shares[axis][1];
    }
    memset(out, 0, width * sizeof(float));
    for (size_t y = 0; y < 2; y++)
        for (size_t x = 0; x < 2; x++)
            add_row(out, t->positions + (cells[0][y] * side + cells[1][x]) * width, width,
                    shares[0][y] * shares[1][x]);
}

/* The first half of a head's pairs turn with the patch's row, and the rest with its column. */
static void set_turns(float *turns, size_t head_size, const size_t place[2])
{
    const size_t pairs = head_size / 2, per_axis = pairs / 2;
    for (size_t i = 0; i < pairs; i++) {
        const size_t along = place[i / per_axis];
        float angle = (float)along / powf(ROPE_THETA, (float)(i % per_axis) / (float)per_axis);
        turns[i] = cosf(angle);
        turns[pairs + i] = sinf(angle);
    }
}

static void enter_frames(const gander_tower *t, const gander_pixels *frames)
{
    const gander_tower_config *c = &t->config;
    gander_backend *b = t->backend;
    const gander_patches patches = patches_of(c, frames);
    const size_t grid[] = {frames->height / c->patch, frames->width / c->patch};
    const size_t rows = patch_count(&patches), head_size = c->width / c->heads;
    float *positions = t->places, *turns = positions + PLACED_ROWS * c->width;
    for (size_t first = 0, count; first < rows; first += count) {
        count = min_size(PLACED_ROWS, rows - first);
        for (size_t i = 0; i < count; i++) {
            const gander_place at = patch_place(&patches, first + i);
            const size_t place[] = {at.row, at.column};
            sample_position(positions + i * c->width, t, place, grid);
            set_turns(turns + i * head_size, head_size, place);
        }
        b->put_rows(b, &(put){every(t->x, 1, first), count, c->width, positions, count});
        b->put_rows(b, &(put){every(t->turns, 1, first), count, head_size, turns, count});
    }
    b->cut_patches(b, t->wide, &patches);
    b->linear(b, &(linear){t->x, t->wide, rows, none, &t->entry, GANDER_ADD});
}

static void enter_images(const gander_tower *t, const gander_pixels *images, size_t count)
{
    const gander_tower_config *c = &t->config;
    gander_backend *b = t->backend;
    const size_t side = c->image_size / c->patch, class_rows = c->positions - side * side;
    b->put_rows(b, &(put){t->x, count * c->positions, c->width, t->positions, c->positions});
    if (class_rows)
        b->put_rows(b,
                    &(put){every(t->x, c->positions, 0), count, c->width, t->query, 1, GANDER_ADD});
    for (size_t i = 0; i < count; i++) {
        const gander_patches patches = patches_of(c, &images[i]);
        b->cut_patches(b, t->wide, &patches);
        b->linear(b, &(linear){every(t->x, 1, i * c->positions + class_rows), t->wide, side * side,
                               none, &t->entry, GANDER_ADD});
    }
}

/* ---- Blocks ---- */

/* x += down(gelu(up(norm(x)))) */
static void run_mlp(const gander_tower *t, const gander_block *w, gander_rows x, size_t rows)
{
    gander_backend *b = t->backend;
    b->linear(b, &(linear){t->wide, x, rows, w->mlp_norm, &w->up, GANDER_STORE,
                           .next = t->config.activation});
    b->linear(b, &(linear){x, t->wide, rows, none, &w->down, GANDER_ADD, t->config.activation});
}

static gander_rows keys_and_values(const gander_tower *t)
{
    return (gander_rows){t->wide.data + t->config.width, t->wide.stride};
}

static gander_status run_blocks(const gander_tower *t, size_t windows, size_t size,
                                gander_range blocks, gander_error *error)
{
    const gander_tower_config *c = &t->config;
    gander_backend *b = t->backend;
    TRY(b->plan_windows(b, (gander_windows){windows, size, c->heads, c->width / c->heads}, error));
    for (const gander_block *w = t->blocks + blocks.first; w < t->blocks + range_end(blocks); w++) {
        /* x += out(attention(qkv(norm(x)))) */
        b->linear(
            b, &(linear){t->wide, t->x, windows * size, w->attention_norm, &w->qkv, GANDER_STORE});
        b->window_attention(
            b, &(gander_window_op){t->mixed, t->wide, keys_and_values(t), size, t->turns});
        b->linear(b, &(linear){t->x, t->mixed, windows * size, none, &w->out, GANDER_ADD});
        run_mlp(t, w, t->x, windows * size);
    }
    return GANDER_OK;
}

/* ---- Rows leave ---- */

/* out = attention(probe, norm(x)), and then an MLP. The probe is not added back. */
static void pool_by_attention(const gander_tower *t, size_t count)
{
    gander_backend *b = t->backend;
    const gander_block *w = &t->pool;
    b->put_rows(b, &(put){t->out, 1, t->config.width, t->query, 1});
    b->linear(b, &(linear){t->probe, t->out, 1, none, &w->qkv, GANDER_STORE});
    b->linear(b, &(linear){t->wide, t->x, count * t->config.positions, t->final_norm, &w->qkv,
                           GANDER_STORE});
    b->window_attention(b,
                        &(gander_window_op){t->mixed, {t->probe.data, 0}, keys_and_values(t), 1});
    b->linear(b, &(linear){t->out, t->mixed, count, none, &w->out, GANDER_STORE});
    run_mlp(t, w, t->out, count);
}

/* Normed patches are laid end to end, so that four of them make one row. */
static void merge_patches(const gander_tower *t, size_t patches)
{
    gander_backend *b = t->backend;
    const size_t width = t->config.width;
    const gander_rows hidden = every(t->wide, MERGED, 0);
    b->layer_norm(b, (gander_rows){t->mixed.data, width}, t->x, patches, width, t->final_norm);
    b->linear(b, &(linear){hidden,
                           {t->mixed.data, MERGED * width},
                           patches / MERGED,
                           none,
                           &t->pool.up,
                           GANDER_STORE});
    b->linear(b, &(linear){t->out, hidden, patches / MERGED, none, &t->pool.down, GANDER_STORE,
                           GANDER_GELU_ERF});
}

gander_status gander_tower_watch(gander_tower *t, const gander_pixels *frames, gander_range blocks,
                                 gander_error *error)
{
    const gander_tower_config *c = &t->config;
    const size_t patches = frames->width / c->patch * (frames->height / c->patch);
    const bool ends = range_end(blocks) == c->layers;
    if (!blocks.first)
        enter_frames(t, frames);
    TRY(run_blocks(t, 1, patches, blocks, error));
    if (ends)
        merge_patches(t, patches);
    return t->backend->fetch(t->backend, &t->embeddings, t->out, ends ? patches / MERGED : 0,
                             error);
}

gander_status gander_tower_see(gander_tower *t, const gander_pixels *images, size_t count,
                               gander_error *error)
{
    const gander_tower_config *c = &t->config;
    gander_backend *b = t->backend;
    enter_images(t, images, count);
    TRY(run_blocks(t, count, c->positions, (gander_range){0, c->layers}, error));
    if (c->kind == TOWER_SIGLIP_IMAGE)
        pool_by_attention(t, count);
    else
        b->layer_norm(b, t->out, every(t->x, c->positions, 0), count, c->width, t->final_norm);
    if (c->classes) {
        b->linear(b, &(linear){t->logits, t->out, count, none, &t->head, GANDER_STORE});
        TRY(b->fetch(b, &t->scores, t->logits, count, error));
    }
    return b->fetch(b, &t->embeddings, t->out, count, error);
}

/* There is no mask, and the last position is read even when it is padding. */
gander_status gander_tower_read(gander_tower *t, const gander_token *tokens, size_t count,
                                gander_error *error)
{
    const gander_tower_config *c = &t->config;
    gander_backend *b = t->backend;
    b->embed(b, t->x, &(gander_table){t->entry}, tokens, NULL, count * c->positions);
    b->put_rows(
        b, &(put){t->x, count * c->positions, c->width, t->positions, c->positions, GANDER_ADD});
    TRY(run_blocks(t, count, c->positions, (gander_range){0, c->layers}, error));
    b->linear(b, &(linear){t->out, every(t->x, c->positions, c->positions - 1), count,
                           t->final_norm, &t->head, GANDER_STORE});
    return b->fetch(b, &t->embeddings, t->out, count, error);
}
