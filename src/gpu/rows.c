/* Sampling and FP8 casts on a GPU, where a block takes a row. */
#include "gpu/launch.h"

const gander_pick *gander_gpu_stage_picks(gander_gpu *gpu, const gander_pick *picks, size_t count)
{
    const gander_staged staged = gander_gpu_stage(gpu, count * sizeof *picks);
    gander_pick *copies = staged.host;
    for (size_t i = 0; copies && i < count; i++) {
        copies[i] = picks[i];
        copies[i].seen =
            gander_gpu_stage_copy(gpu, picks[i].seen, picks[i].seen_count * sizeof *picks->seen);
    }
    return staged.gpu;
}

const gander_token *gander_gpu_sample(gander_gpu *gpu, sample_job job, size_t count)
{
    job.tokens = (int32_t *)gander_gpu_workspace(gpu, sample_bytes(count, job.vocabulary));
    job.candidates = job.tokens + count;
    gander_gpu_launch(
        gpu, (gander_launch){"sample_tokens", &job, count, SAMPLE_THREADS, sizeof(float[TEAM])});
    return job.tokens;
}

void gander_gpu_fp8_cast(gander_gpu *gpu, const gander_fp8_cast_args *a)
{
    gander_gpu_launch(gpu, (gander_launch){"fp8_cast", a, a->matrices * a->out_rows, ROW_THREADS,
                                           sizeof(float[TEAM])});
}
