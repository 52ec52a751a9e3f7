/* One GGUF file: its keys, and its tensors as they are stored. */
#pragma once

#include "format/checkpoint.h"

#define GGUF_MAGIC "GGUF"
#define MAX_HEADER_BYTES MAX_JSON_BYTES

typedef struct {
    gander_checkpoint stored; /* its one shard is the file */
    json_t *keys;             /* numbers are reals; for long lists, see gander_gguf_list */
    size_t header_bytes;
    bool cut_off; /* the header goes on beyond the bytes that are known */
} gander_gguf;

/* Takes over a file, of which only the first `known_bytes` need be there. Close it even when this
 * fails. `name` is for messages. */
gander_status gander_gguf_open(gander_gguf *gguf, gander_region file, size_t known_bytes,
                               const char *name, gander_error *error);
void gander_gguf_close(gander_gguf *gguf);

/* A list of any length, or NULL. The caller releases it. */
json_t *gander_gguf_list(const gander_gguf *gguf, const char *key);
/* The keys that start with `prefix` and a dot, without those. The caller releases them. */
json_t *gander_gguf_section(const json_t *keys, const char *prefix);

static inline const char *gguf_text(const gander_gguf *gguf, const char *key)
{
    const char *text = json_string_value(json_object_get(gguf->keys, key));
    return text ? text : "unnamed";
}
