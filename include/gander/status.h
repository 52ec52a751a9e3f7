/* How every Gander call reports failure. The library never prints or exits. */
#ifndef GANDER_STATUS_H
#define GANDER_STATUS_H

typedef enum {
    GANDER_OK,
    GANDER_BAD_ARGUMENT,
    GANDER_NOT_FOUND,
    GANDER_BAD_MODEL,   /* cut off or inconsistent */
    GANDER_UNSUPPORTED, /* well formed, but beyond Gander */
    GANDER_NETWORK,
    GANDER_REFUSED, /* a private or gated repository */
    GANDER_IO,
    GANDER_NO_MEMORY,
    GANDER_CONTEXT_FULL,
    GANDER_NOT_FINITE,
    GANDER_NOT_IMAGE,
    GANDER_BAD_IMAGE, /* or a bad video: cut off or damaged */
    GANDER_DEVICE,    /* a GPU or a card is missing, or has failed */
} gander_status;

/* One line that names the cause and the way out. Written only on failure; may be NULL. */
typedef struct {
    char message[768];
} gander_error;

#endif
