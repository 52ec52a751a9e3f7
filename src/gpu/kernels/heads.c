/* What comes before attention: RoPE, and writing the cache. A team takes one head of one row. */
#include "gpu/kernels/values.h"

static inline void load_head(quad x[2], const gander_tensor *t, size_t row, size_t head,
                             unsigned size)
{
    load_quads(x, 2, tensor_at(t, row, head), t->type, 4 * team_lane(), 4 * TEAM, size);
}

static inline void store_head(void *to, gander_dtype type, const quad x[2], unsigned size)
{
    EACH (i, 2)
        store_quad(to, type, 4 * (team_lane() + i * TEAM), size, x[i]);
}

/* The halves that turn together meet in shared memory. */
static inline void turn_head(const rope_job *job)
{
    unsigned row = (unsigned)(grid_thread() / TEAM);
    const unsigned index = take_axis(&row, job->q_heads + job->k_heads);
    const bool is_query = index < job->q_heads;
    const unsigned head = is_query ? index : index - job->q_heads,
                   size = row < job->rows ? job->size : 0;
    const gander_tensor *t = is_query ? &job->q : &job->k;
    const gander_norm *norm = is_query ? &job->q_norm : &job->k_norm;
    float *room = (float *)shared_memory() + team_index() * GANDER_MAX_HEAD_SIZE;
    quad x[2], weight[2];
    load_quads(weight, 2, norm->weight, GANDER_FLOAT32, 4 * team_lane(), 4 * TEAM,
               norm->weight ? size : 0);
    await_inputs();

    load_head(x, t, row, head, size);
    const float factor =
        fast_rsqrt(team_sum(sum_of_squares(x, 2)) / (float)job->size + norm->epsilon);
    EACH (i, 2)
        EACH (j, 4)
            x[i].x[j] *= norm->weight ? factor * weight[i].x[j] : 1;
    store_head(room, GANDER_FLOAT32, x, GANDER_MAX_HEAD_SIZE);
    wave_sync();
    const float *turns = job->turns + row % job->period * job->turn_stride;
    for (unsigned i = team_lane(); size && i < job->pairs; i += TEAM) {
        const float a = room[i], b = room[job->pairs + i], cosine = turns[i],
                    sine = turns[job->pairs + i];
        room[i] = fmaf(a, cosine, -b * sine);
        room[job->pairs + i] = fmaf(b, cosine, a * sine);
    }
    wave_sync();
    load_quads(x, 2, room, GANDER_FLOAT32, 4 * team_lane(), 4 * TEAM, GANDER_MAX_HEAD_SIZE);
    store_head(tensor_at(t, row, head), t->type, x, size);
}

KERNEL(rope, rope_job, ROW_THREADS, 64, turn_head(job))

static inline void write_head(const gander_cache_write_args *a)
{
    const gander_cache *c = &a->cache;
    unsigned row = (unsigned)(grid_thread() / TEAM);
    const bool is_value = take_axis(&row, 2);
    const unsigned head = take_axis(&row, c->heads), size = (unsigned)c->head_size;
    const size_t sequence = sequence_of(&a->batch, row);
    if (sequence == a->batch.sequences) {
        await_inputs();
        return;
    }
    unsigned index =
        (unsigned)(keys_of(c, sequence) - (range_end(rows_of(&a->batch, sequence)) - row));
    const size_t slot = take_axis(&index, c->page_tokens), page = page_of(c, sequence, index);
    const gander_paged *scales = is_value ? &c->value_scales : &c->key_scales;
    await_inputs();

    quad x[2];
    load_head(x, is_value ? &a->v : &a->k, row, head, size);
    if (scales->data) {
        float *stored = (float *)paged_at(scales, GANDER_FLOAT32, page, slot, head);
        float peak = FLT_MIN * FP8_MAX;
        EACH (i, 2)
            EACH (j, 4)
                peak = fmaxf(peak, fabsf(x[i].x[j]));
        const float scale = scales->token_stride ? team_max(peak) / FP8_MAX : *stored;
        if (scales->token_stride && !team_lane())
            *stored = scale;
        EACH (i, 2)
            EACH (j, 4)
                x[i].x[j] /= scale;
    }
    store_head(paged_at(is_value ? &c->values : &c->keys, c->type, page, slot, head), c->type, x,
               size);
}

KERNEL(cache_write, gander_cache_write_args, ROW_THREADS, 64, write_head(job))
