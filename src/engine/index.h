/* What the file pipeline needs of a photo index. Lookups may run beside each other and a commit. */
#pragma once

#include "engine/listing.h"
#include "format/content.h"

typedef struct {
    const char *path; /* absolute */
    gander_stamp stamp;
    gander_digest digest;
    const float *embedding; /* NULL when the index has this content already */
} gander_index_entry;

/* Marks the files that it has, with the same size and time. */
void gander_index_recognise(gander_index *index, gander_listing *listing);
bool gander_index_has_content(gander_index *index, const gander_digest *digest);
/* Stores all the entries, or none. */
gander_status gander_index_commit(gander_index *index, const gander_index_entry *entries,
                                  size_t count, gander_error *error);
