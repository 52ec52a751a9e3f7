/* What the names of GGUF files say. `files` is a JSON array of names, relative to one folder. */
#pragma once

#include "base/file.h"
#include "format/json.h"

typedef enum { GGUF_NONE, GGUF_MODEL, GGUF_TOWER, GGUF_MTP } gander_gguf_role;

/* Whether there is a GGUF model among them, and no safetensors checkpoint. */
bool gander_gguf_is_all(const json_t *files);

/* How many files NAME-00002-of-00003.gguf is one of; for other names, 1. */
size_t gander_gguf_part_count(const char *file);
gander_path gander_gguf_part(const char *file, size_t index);

/* The first file of the model whose name ends in `quant`. With no `quant`, that of the only model,
 * or else in a repository of Q4_K_M. `place` is the folder or repository, for messages. */
gander_status gander_gguf_choose(gander_path *file, const json_t *files, const char *quant,
                                 const char *place, bool remote, gander_error *error);

/* Takes the likeliest companion of a model out of `files`. False when none is left. */
bool gander_gguf_next_companion(gander_path *file, json_t *files, gander_gguf_role role,
                                const char *model);
