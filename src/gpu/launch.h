/* The operations of gander/kernels.h as launches. Their arguments are valid, and every array in
 * them is on the GPU, unless stated. */
#pragma once

#include "gpu/gpu.h"
#include "gpu/jobs.h"

/* What a recurrence's launches need to know of its indices, which only the host can tell them. */
typedef struct {
    size_t longest;      /* of the sequences */
    bool aligned_states; /* to 16 bytes */
    /* The rows that take the chunkwise form. */
    const delta_chunk *chunks;
    const uint32_t *first_chunks;
    size_t chunk_count;
    bool all_chunks;
} gander_route;

/* For these two, the indices are on the host. */
gander_route gander_gpu_route(const gander_ragged *batch, const gander_states *states,
                              gander_dtype type);
void gander_gpu_stage_chunks(gander_route *route, gander_gpu *gpu, const gander_delta_args *args);

void gander_gpu_conv(gander_gpu *gpu, const gander_conv_args *args, const gander_route *route);
size_t gander_gpu_delta_bytes(const gander_delta_args *args, const gander_route *route);
void gander_gpu_delta(gander_gpu *gpu, const gander_delta_args *args, const gander_route *route);
void gander_gpu_delta_replay(gander_gpu *gpu, const gander_delta_args *args);

void gander_gpu_cache_write(gander_gpu *gpu, const gander_cache_write_args *args);

/* `args.plan` is whole, and no sequence has more rows than `longest`. */
size_t gander_gpu_attention_bytes(const gander_attention_args *args);
void gander_gpu_attention(gander_gpu *gpu, const gander_attention_args *args, size_t longest);

void gander_gpu_rope(gander_gpu *gpu, const rope_job *job);
void gander_gpu_fp8_cast(gander_gpu *gpu, const gander_fp8_cast_args *args);

/* Stages the picks. */
const gander_pick *gander_gpu_stage_picks(gander_gpu *gpu, const gander_pick *picks, size_t count);
/* Returns where the tokens will be, in the workspace. */
const gander_token *gander_gpu_sample(gander_gpu *gpu, sample_job job, size_t count);

static inline size_t sample_bytes(size_t count, size_t vocabulary)
{
    return count * (vocabulary + 1) * sizeof(int32_t);
}

/* Whether every head is of this type, and lies in aligned runs of `unit` elements. */
static inline bool is_plain(const gander_tensor *t, gander_dtype type, size_t size, size_t unit)
{
    return t->type == type &&
           ((uintptr_t)t->data / dtype_bytes(type) | t->row_stride | t->head_stride | size) %
                   unit ==
               0;
}

/* For a kernel that gives each unit a team. */
static inline size_t blocks_of_teams(size_t units) { return div_up(units, ROW_THREADS / TEAM); }
