/* A Hugging Face repository, kept in the cache that other programs share. */
#pragma once

#include "format/http.h"
#include "format/json.h"
#include "gander/gander.h"

typedef struct {
    char repo[200];
    char commit[MAX_DIGEST_CHARS + 1];
    gander_path home, root, folder; /* HF_HOME, the cache, and this repository in it */
    gander_path snapshot;
    const gander_options *options;
    gander_http *http;
    gander_error outage; /* why the network is not to be tried; empty when it is */
} gander_hub;

bool gander_hub_is_name(const char *name);

/* Settles on a commit: the cached one, unless there is none or `update` is set. */
gander_status gander_hub_open(gander_hub *hub, const char *repo, bool update,
                              const gander_options *options, gander_error *error);
void gander_hub_close(gander_hub *hub);

/* Puts a file in the snapshot. GANDER_NOT_FOUND means that the repository lacks it. */
gander_status gander_hub_fetch(gander_hub *hub, const char *file, gander_error *error);
/* Adds what fetching a file would still write. */
gander_status gander_hub_measure(uint64_t *bytes, gander_hub *hub, const char *file,
                                 gander_error *error);
/* Memory of a file's size, of which only the first `bytes` are filled. The caller releases it. */
gander_status gander_hub_peek(gander_region *image, gander_hub *hub, const char *file, size_t bytes,
                              gander_error *error);
/* The names of the repository's files, as an array that the caller releases. */
gander_status gander_hub_list(json_t **files, gander_hub *hub, gander_error *error);
/* Makes this commit the one that later runs use. */
gander_status gander_hub_adopt(const gander_hub *hub, gander_error *error);
