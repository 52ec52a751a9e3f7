/* Gated DeltaNet on a Tenstorrent Blackhole. Its kernels boot once, and states stay on the card.
 * This has run in a simulator, and never on a card. */
#ifndef GANDER_TENSIX_H
#define GANDER_TENSIX_H

#include "gander/kernels.h"

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

#define GANDER_TENSIX_MAX_CORES 140
#define GANDER_TENSIX_MAX_BANKS 8

/* A place on NoC 0, in the coordinates that both the transport and the cores use. */
typedef struct {
    uint32_t x, y;
} gander_tensix_node;

/* The way to a card. Each call returns NULL, or else why it failed, in a string that lasts until
 * the next. A write must have landed when it returns. */
typedef struct {
    const char *(*read)(void *user, gander_tensix_node node, uint32_t address, void *data,
                        size_t bytes);
    const char *(*write)(void *user, gander_tensix_node node, uint32_t address, const void *data,
                         size_t bytes);
    /* Sets a core's RISCV_DEBUG_REG_SOFT_RESET_0. */
    const char *(*reset)(void *user, gander_tensix_node core, uint32_t held);
    /* Called while the host waits. A simulator runs here. */
    const char *(*idle)(void *user);
    void *user;
} gander_tensix_transport;

typedef struct {
    gander_tensix_transport transport;
    const gander_tensix_node *cores; /* which share each call's channels and heads */
    const gander_tensix_node *banks; /* one node of each channel of DRAM to use */
    size_t core_count, bank_count;
    double timeout;    /* seconds that a busy core may show no progress; 0: 10 */
    size_t l1_bytes;   /* use L1 only below this address; 0: all */
    const void *image; /* the kernels' machine code; NULL: the one built in */
    size_t image_bytes;
} gander_tensix_options;

/* Calls from several threads take turns. After GANDER_DEVICE, every call fails likewise, and the
 * card must be opened again. */
typedef struct gander_tensix gander_tensix;

/* Takes over the cores and the banks, and boots the kernels. */
gander_status gander_tensix_open(gander_tensix **card, const gander_tensix_options *options,
                                 gander_error *error);
/* Stops the cores, and frees all the card's memory. Accepts NULL. */
void gander_tensix_close(gander_tensix *card);

/* Zeroes on the card, of 4 GB in all. The host may move the pointer, but not follow it. Addresses
 * and sizes on the card are multiples of 64 bytes. */
gander_status gander_tensix_alloc(void **memory, gander_tensix *card, size_t bytes,
                                  gander_error *error);
void gander_tensix_free(gander_tensix *card, void *memory);

/* Either side, or both, may be on the card. With no `from`, it clears. They may not overlap. */
gander_status gander_tensix_copy(gander_tensix *card, void *to, const void *from, size_t bytes,
                                 gander_error *error);
/* Copies a state slot between the host's layout and the card's, which is in tiles. Of `shape` it
 * reads the heads, the sizes and `keys_first`. A window has the same layout on both. */
gander_status gander_tensix_copy_state(gander_tensix *card, float *to, const float *from,
                                       const gander_delta_args *shape, gander_error *error);

/* Does what gander_conv and then gander_delta would; either may be NULL. Windows and states are on
 * the card. Tensors are on the host, but dense fp32 conv weights and bias may be on the card.
 *
 * With both, the conv's output must be the rule's q | k | v, for the same batch and with no slice.
 * It stays on the card, and `conv->out` is not written. */
gander_status gander_tensix_run(gander_tensix *card, const gander_conv_args *conv,
                                const gander_delta_args *delta, gander_error *error);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
