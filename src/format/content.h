/* Knowing a file by its content. */
#pragma once

#include <openssl/evp.h>

#include "base/file.h"
#include "gander/gander.h"

typedef struct {
    uint8_t bytes[32];
} gander_digest;

/* An image or video in memory: the caller's bytes, or its mapped file. Release `file`. */
typedef struct {
    const uint8_t *data;
    size_t bytes;
    gander_region file;
} gander_content;

gander_status gander_content_open(gander_content *content, const gander_media *media,
                                  gander_error *error);

/* SHA-256 */
static inline gander_status gander_content_digest(gander_digest *digest,
                                                  const gander_content *content,
                                                  gander_error *error)
{
    return EVP_Digest(content->data, content->bytes, digest->bytes, NULL, EVP_sha256(), NULL)
               ? GANDER_OK
               : gander_out_of_memory(error);
}
