/* What the file pipeline needs of a photo index. Lookups may run beside each other and a commit. */
#pragma once

#include "format/content.h"

typedef struct {
    const char *path; /* absolute */
    gander_stamp stamp;
    gander_digest digest;
    const float *embedding; /* NULL when the index has this content already */
} gander_index_entry;

/* Whether the index has this path, with this size and time. */
bool gander_index_has_file(gander_index *index, const char *path, gander_stamp stamp);
bool gander_index_has_content(gander_index *index, const gander_digest *digest);
/* Stores all the entries, or none. */
gander_status gander_index_commit(gander_index *index, const gander_index_entry *entries,
                                  size_t count, gander_error *error);
