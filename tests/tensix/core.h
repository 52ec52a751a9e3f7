/* The inside of the model. */
#pragma once

#include <pthread.h>

#include "model.h"
#include "tensix/card/worker.h"

#define MAX_REQUESTS 1024

typedef struct {
    float dst[DST_LINES][LINE], src[2][TILE_LINES][LINE];
    uint32_t lanes[16][32];
    uint32_t config[224], thread_config[68];
    struct {
        uint32_t floats, line, tile;
    } movers[3];
    uint32_t cursor, src_line[2], phase, pack_to;
    uint32_t busy;        /* units that no wait has outlasted */
    uint32_t just_summed; /* a bit for the register that the last instruction, an SFPMAD, wrote */
    bool unpacks_to_dst, packing, src_full[2];
} coprocessor;

typedef struct {
    uint8_t *l1, *dram;
    uint32_t bytes;
} request;

typedef struct core core;

typedef struct {
    core *core;
    tensix_role role;
    pthread_t thread;
    uint64_t random;
    uint32_t watched, seen, repeats; /* its last load, and how often in a row it gave that */
    struct {
        uint32_t line, words[4];
    } cache[4];
    uint32_t unfinished; /* a bit for each buffer that a transfer may still be using */

    uint32_t registers[0x44 / 4], answers, request_count;
    request requests[MAX_REQUESTS];
} processor;

struct core {
    struct model *model;
    pthread_mutex_t lock; /* a processor holds it but while it waits or dawdles */
    pthread_cond_t changed;
    bool running, stopping;
    uint32_t first_pages[CIRCULAR_COUNT]; /* the counts as this descriptor began */
    processor processors[ROLE_COUNT];
    coprocessor coprocessor;
    _Alignas(16) uint8_t l1[L1_BYTES];
};

/* Ends the calling processor's thread. */
__attribute__((format(printf, 2, 3))) _Noreturn void fault(processor *p, const char *format, ...);

/* buffers.c: checks a use of L1, and a store to the report. */
uint8_t *use_l1(processor *p, uint32_t address, uint32_t bytes, bool writes);
void check_report(processor *p, uint32_t address, uint32_t value);

/* coprocessor.c */
void execute(processor *p, uint32_t instruction);
