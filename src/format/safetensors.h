/* Checkpoints in the safetensors format, in one file or several. */
#pragma once

#include "format/checkpoint.h"

/* Takes over a mapped file, also when it fails. `name` is for messages. */
gander_status gander_checkpoint_add(gander_checkpoint *checkpoint, gander_region file,
                                    const char *name, gander_error *error);
