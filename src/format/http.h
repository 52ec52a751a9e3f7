/* The requests that a Hugging Face hub answers. */
#pragma once

#include "base/file.h"

#define MAX_DIGEST_CHARS 64

/* A connection that is kept between requests. */
typedef struct gander_http gander_http;

/* Reads HF_TOKEN, or the token file under `hub_home`. NULL when out of memory. */
gander_http *gander_http_create(const char *hub_home);
void gander_http_destroy(gander_http *http);

typedef struct {
    long code;
    char error_code[32]; /* the hub's name for a failure, such as GatedRepo */
    char commit[MAX_DIGEST_CHARS + 1];
    char etag[MAX_DIGEST_CHARS + 1];
    uint64_t bytes;
} gander_remote;

/* Fails only when there is no reply. */
gander_status gander_http_head(gander_remote *remote, gander_http *http, const char *url,
                               gander_error *error);

typedef struct {
    const char *url;
    const char *path; /* what it already holds is kept, if the server can resume */
    uint64_t bytes;
    void (*progress)(void *user, uint64_t done_bytes);
    void *user;
} gander_download;

gander_status gander_http_download(gander_http *http, const gander_download *download,
                                   gander_error *error);

/* Fills `body` with the reply's first bytes, and gives their count. With `ranged`, asks for no
 * more. */
gander_status gander_http_get(size_t *bytes, gander_region body, gander_http *http, const char *url,
                              bool ranged, gander_error *error);
