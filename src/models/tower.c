/* The towers' memory and forward pass. */
#include "models/tower.h"

#include <math.h>

#define ROPE_THETA 10000.0f
#define MERGED (MERGE_SIDE * MERGE_SIDE)

typedef gander_linear_op linear;
static const gander_norm none;

/* Three large buffers serve every layer: the stream, what a wide product gives, and attention's
 * result. Patches lie in the second, until they are embedded. */
gander_status gander_tower_start(gander_tower *t, const gander_cpu *cpu, size_t rows,
                                 size_t outputs, gander_error *error)
{
    const gander_tower_config *c = &t->config;
    const size_t wide = max_size(max_size(3 * c->width, c->inner), tower_patch_values(c));
    TRY(gander_cpu_backend_create(
        &t->backend, cpu,
        &(gander_backend_shape){.widest_input = max_size(wide, MERGED * c->width)}, error));
    gander_backend *b = t->backend;
    if (b->rows_create(b, &t->x, rows, c->width) && b->rows_create(b, &t->wide, rows, wide) &&
        b->rows_create(b, &t->mixed, rows, c->width) &&
        b->rows_create(b, &t->probe, 1, 3 * c->width) &&
        b->rows_create(b, &t->out, outputs, c->outputs) &&
        b->rows_create(b, &t->logits, outputs, c->classes) &&
        (c->kind != TOWER_QWEN || b->rows_create(b, &t->turns, rows, c->width / c->heads)))
        return GANDER_OK;
    gander_tower_stop(t);
    return gander_out_of_memory(error);
}

void gander_tower_stop(gander_tower *t)
{
    if (t->backend)
        t->backend->destroy(t->backend);
    t->backend = NULL;
}

/* ---- Rows enter ---- */

/* Rows `first`, `first + step` and so on. */
static gander_rows every(gander_rows rows, size_t step, size_t first)
{
    return (gander_rows){row_at(rows, first), step * rows.stride};
}

/* As [channel][frame][y][x]. */
static void cut_patch(float *out, const gander_tower_config *c, const gander_pixels *frames,
                      size_t row, size_t column)
{
    for (size_t channel = 0; channel < 3; channel++) {
        const float mean = c->mean[channel], scale = 1 / c->deviation[channel];
        for (size_t frame = 0; frame < (c->kind == TOWER_QWEN ? QWEN_FRAMES : 1); frame++) {
            for (size_t y = row * c->patch; y < (row + 1) * c->patch; y++) {
                const uint8_t *in =
                    frames[frame].rgb + 3 * (y * frames->width + column * c->patch) + channel;
                for (size_t x = 0; x < c->patch; x++)
                    *out++ = ((float)in[3 * x] - mean) * scale;
            }
        }
    }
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

/* The patches of each token lie together. */
static void enter_frames(const gander_tower *t, const gander_pixels *frames)
{
    const gander_tower_config *c = &t->config;
    const size_t grid[] = {frames->height / c->patch, frames->width / c->patch},
                 across = grid[1] / MERGE_SIDE;
    for (size_t i = 0; i < grid[0] * grid[1]; i++) {
        const size_t place[] = {i / MERGED / across * MERGE_SIDE + i % MERGED / MERGE_SIDE,
                                i / MERGED % across * MERGE_SIDE + i % MERGE_SIDE};
        cut_patch(row_at(t->wide, i), c, frames, place[0], place[1]);
        sample_position(row_at(t->x, i), t, place, grid);
        set_turns(row_at(t->turns, i), c->width / c->heads, place);
    }
    t->backend->linear(t->backend,
                       &(linear){t->x, t->wide, grid[0] * grid[1], none, &t->entry, GANDER_ADD});
}

static void enter_image(const gander_tower *t, const gander_pixels *image, size_t first)
{
    const gander_tower_config *c = &t->config;
    const size_t side = c->image_size / c->patch, class_rows = c->positions - side * side;
    for (size_t i = 0; i < c->positions; i++)
        memcpy(row_at(t->x, first + i), t->positions + i * c->width, c->width * sizeof(float));
    if (class_rows)
        add_row(row_at(t->x, first), t->query, c->width, 1);
    for (size_t i = 0; i < side * side; i++)
        cut_patch(row_at(t->wide, i), c, image, i / side, i % side);
    t->backend->linear(t->backend, &(linear){every(t->x, 1, first + class_rows), t->wide,
                                             side * side, none, &t->entry, GANDER_ADD});
}

/* ---- Blocks ---- */

/* x += down(gelu(up(norm(x)))) */
static void run_mlp(const gander_tower *t, const gander_block *w, gander_rows x, size_t rows)
{
    gander_backend *b = t->backend;
    b->linear(b, &(linear){t->wide, x, rows, w->mlp_norm, &w->up, GANDER_STORE});
    b->linear(b, &(linear){x, t->wide, rows, none, &w->down, GANDER_ADD, t->config.activation});
}

static gander_rows keys_and_values(const gander_tower *t)
{
    return (gander_rows){t->wide.data + t->config.width, t->wide.stride};
}

static gander_status run_blocks(const gander_tower *t, size_t windows, size_t size,
                                gander_error *error)
{
    const gander_tower_config *c = &t->config;
    gander_backend *b = t->backend;
    TRY(b->plan_windows(b, (gander_windows){windows, size, c->heads, c->width / c->heads}, error));
    for (const gander_block *w = t->blocks; w < t->blocks + c->layers; w++) {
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
    memcpy(t->out.data, t->query, t->config.width * sizeof(float));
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

gander_status gander_tower_see(gander_tower *t, const gander_pixels *images, size_t count,
                               gander_error *error)
{
    const gander_tower_config *c = &t->config;
    gander_backend *b = t->backend;
    if (c->kind == TOWER_QWEN) {
        const size_t patches = images->width / c->patch * (images->height / c->patch);
        enter_frames(t, images);
        TRY(run_blocks(t, 1, patches, error));
        merge_patches(t, patches);
        return GANDER_OK;
    }
    for (size_t i = 0; i < count; i++)
        enter_image(t, &images[i], i * c->positions);
    TRY(run_blocks(t, count, c->positions, error));
    if (c->kind == TOWER_SIGLIP_IMAGE)
        pool_by_attention(t, count);
    else
        b->layer_norm(b, t->out, every(t->x, c->positions, 0), count, c->width, t->final_norm);
    if (c->classes)
        b->linear(b, &(linear){t->logits, t->out, count, none, &t->head, GANDER_STORE});
    return GANDER_OK;
}

/* There is no mask, and the last position is read even when it is padding. */
gander_status gander_tower_read(gander_tower *t, const gander_token *tokens, size_t count,
                                gander_error *error)
{
    const gander_tower_config *c = &t->config;
    gander_backend *b = t->backend;
    b->embed(b, t->x, &t->entry, tokens, NULL, count * c->positions);
    for (size_t row = 0; row < count * c->positions; row++)
        add_row(row_at(t->x, row), t->positions + row % c->positions * c->width, c->width, 1);
    TRY(run_blocks(t, count, c->positions, error));
    b->linear(b, &(linear){t->out, every(t->x, c->positions, c->positions - 1), count,
                           t->final_norm, &t->head, GANDER_STORE});
    return GANDER_OK;
}
