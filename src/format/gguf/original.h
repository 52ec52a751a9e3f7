/* The Hugging Face checkpoint that a GGUF model was converted from, as far as it can be told. */
#pragma once

#include "format/config.h"
#include "format/gguf/file.h"

/* What the converter's changes to tensors depend on. */
typedef struct {
    bool hybrid, tiled; /* tiled: value head h uses key head h mod key_heads */
    size_t layers, width, head_size, heads, kv_heads;
    size_t key_heads, key_size, value_heads, value_size;
    bool is_delta[MAX_LAYERS];
} gander_gguf_layout;

/* Its small JSON files, by name, and the layout. `parts` are the files of a split, or the one. The
 * caller releases *documents, even when this fails. */
gander_status gander_gguf_describe(json_t **documents, gander_gguf_layout *layout,
                                   const gander_gguf *parts, size_t count, const char *name,
                                   gander_error *error);
/* Each adds a part to the documents, if `file` holds one that fits them, and says whether it did.
 */
bool gander_gguf_describe_tower(json_t *documents, const gander_gguf_layout *layout,
                                const gander_gguf *file);
bool gander_gguf_describe_mtp(json_t *documents, const gander_gguf_layout *layout,
                              const gander_gguf *file);

/* Its tokenizer.json, which the caller releases. */
gander_status gander_gguf_tokenizer(json_t **root, const gander_gguf *file, const char *name,
                                    gander_error *error);

/* Adds a file's tensors to a checkpoint as the original had them, or with no checkpoint only checks
 * that it can. A file of MTP weights repeats some of the model's, which `mtp_only` leaves out. */
gander_status gander_gguf_restore(gander_checkpoint *checkpoint, const gander_gguf *file,
                                  const gander_gguf_layout *layout, bool mtp_only, const char *name,
                                  gander_error *error);
