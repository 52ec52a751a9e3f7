#include "engine/footprint.h"

#include <stdio.h>

#include "base/resources.h"

const char *gander_quant_name(gander_quant quant)
{
    static const char *const names[GANDER_QUANT_COUNT] = {"q8", "bf16", "q5", "q4"};
    return quant < GANDER_QUANT_COUNT ? names[quant] : "unknown";
}

/* `extra` is needed at every precision. */
static gander_status require(const gander_model_info *info, gander_quant quant, uint64_t extra,
                             uint64_t available, gander_status status, const char *what,
                             const char *otherwise, gander_error *error)
{
    if (info->weight_bytes[quant] + extra <= available)
        return GANDER_OK;
    /* The most precise that fits, or else the smallest. */
    static const gander_quant falling[] = {GANDER_Q8, GANDER_Q5, GANDER_Q4};
    gander_quant smallest = quant;
    for (size_t i = 0; i < COUNT_OF(falling) && info->weight_bytes[smallest] + extra > available;
         i++)
        if (info->weight_bytes[falling[i]])
            smallest = falling[i];
    uint64_t least = info->weight_bytes[smallest] + extra;
    char way_out[160];
    if (least <= available)
        snprintf(way_out, sizeof way_out, "--quant %s fits, in %.2f GB",
                 gander_quant_name(smallest), (double)least / 1e9);
    else
        snprintf(way_out, sizeof way_out, "no precision fits (%s is the smallest), so %s",
                 gander_quant_name(smallest), otherwise);
    return gander_fail(error, status,
                       "the model needs %.2f GB of %s in %s, and %.2f GB is free; %s",
                       (double)(info->weight_bytes[quant] + extra) / 1e9, what,
                       gander_quant_name(quant), (double)available / 1e9, way_out);
}

gander_status gander_require_memory(uint64_t *spare_bytes, const gander_model_info *info,
                                    gander_quant quant, gander_gpu *gpu, gander_error *error)
{
    const uint64_t available = gpu ? gpu->driver->free_bytes(gpu) : gander_available_memory("");
    /* A GPU's buffers are all backed from the start, and the logits' is the largest. */
    const uint64_t working =
        WORKING_BYTES + (gpu ? GANDER_STEP_ROWS * info->vocabulary * sizeof(float) : 0);
    TRY(require(info, quant, working + info->state_bytes, available, GANDER_NO_MEMORY,
                gpu ? "the GPU's memory" : "memory", "choose a smaller model", error));
    *spare_bytes = available - info->weight_bytes[quant] - working;
    return GANDER_OK;
}

gander_status gander_require_disk(const gander_source *source, uint64_t download_bytes,
                                  const gander_model_info *info, gander_quant quant,
                                  gander_error *error)
{
    gander_disk hub = gander_disk_of(source->folder.text);
    gander_disk cache = gander_disk_of(source->prepared.text);
    if (download_bytes > hub.free_bytes)
        return gander_fail(error, GANDER_IO,
                           "the download needs %.2f GB of disk space in %s, and %.2f GB is free; "
                           "make room, or set HF_HOME to a folder on another disk",
                           (double)download_bytes / 1e9, source->hub.root.text,
                           (double)hub.free_bytes / 1e9);
    if (!info)
        return GANDER_OK;
    return require(info, quant, hub.id == cache.id ? download_bytes : 0, cache.free_bytes,
                   GANDER_IO, "disk space",
                   "make room, or set GANDER_CACHE to a folder on another disk", error);
}
