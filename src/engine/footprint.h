/* Whether this machine has what a model needs. */
#pragma once

#include "format/source.h"
#include "gpu/gpu.h"

#define WORKING_BYTES ((uint64_t)64 << 20) /* activations, the tokenizer and the program */

/* Gives the bytes that are left for pages and states. */
gander_status gander_require_memory(uint64_t *spare_bytes, const gander_model_info *info,
                                    gander_quant quant, gander_gpu *gpu, gander_error *error);

/* For a download, and with `info` for the prepared weights as well. */
gander_status gander_require_disk(const gander_source *source, uint64_t download_bytes,
                                  const gander_model_info *info, gander_quant quant,
                                  gander_error *error);
