/* What a model needs, and whether this machine has it. */
#pragma once

#include "format/source.h"
#include "models/decoder.h"

/* Checks `checkpoint`, which may be NULL, against the decoder's config. Unbinds the weights. */
gander_status gander_footprint(gander_model_info *info, gander_decoder *decoder,
                               const gander_checkpoint *checkpoint, gander_error *error);

/* Gives the bytes that are left for pages and states. */
gander_status gander_require_memory(uint64_t *spare_bytes, const gander_model_info *info,
                                    gander_quant quant, gander_error *error);

/* For a download, and with `info` for the prepared weights as well. */
gander_status gander_require_disk(const gander_source *source, uint64_t download_bytes,
                                  const gander_model_info *info, gander_quant quant,
                                  gander_error *error);
