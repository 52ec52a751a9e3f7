/* A wave runs as far as it can before another starts, and blocks take their waves in alternate
 * orders. So a missing barrier shows as a wrong result. */
#include "scheduler.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <ucontext.h>

#define MOST_THREADS 1024
#define MOST_COPIES 2048
#define STACK_BYTES ((size_t)64 << 10)
#define SHARED_BYTES ((size_t)320 << 10)
#define TEAM 32

typedef struct {
    unsigned arrived, alive, round;
    fibre_slot slots[2]
                    [64]; /* a lane may reach the next meeting while others still read this one */
} meeting;

typedef struct {
    void *to;
    const void *from;
    unsigned group;
} copy;

typedef struct {
    void *context[5];
    const meeting *awaited;
    unsigned round;
    bool ended;
    unsigned groups, copy_count;
} fibre;

fibre_position fibre_place;

static struct {
    const fibre_kernel *kernel;
    const char *name;
    const void *job;
    void *context[5];
    unsigned started;
    fibre fibres[MOST_THREADS];
    meeting teams[MOST_THREADS / TEAM], waves[MOST_THREADS / TEAM], block;
} now;

static copy copies[MOST_THREADS][MOST_COPIES];

void fibre_fail(const char *what)
{
    fprintf(stderr, "in or after the kernel %s: %s\n", now.name, what);
    abort();
}

static __attribute__((noinline)) void jump(void **to) { __builtin_longjmp(to, 1); }

/* Unlike swapcontext, this makes no system call. */
static void switch_stacks(void **from, void **to)
{
    if (!__builtin_setjmp(from))
        jump(to);
}

/* Through a pointer, so that the compiler assumes nothing about which registers survive. */
static void (*const volatile pass)(void **from, void **to) = switch_stacks;

static bool can_run(unsigned thread)
{
    const fibre *f = &now.fibres[thread];
    return thread < fibre_place.threads && !f->ended &&
           (!f->awaited || f->awaited->round != f->round);
}

static void yield(void)
{
    const unsigned self = fibre_place.thread, wave = now.kernel->wave;
    const unsigned waves = (fibre_place.threads + wave - 1) / wave;
    for (unsigned i = 0, at = self / wave; i < waves;
         i++, at = (at + (fibre_place.block % 2 ? waves - 1 : 1)) % waves) {
        for (unsigned lane = 1; lane <= wave; lane++) {
            const unsigned next = at * wave + ((self + lane) & (wave - 1));
            if (can_run(next)) {
                fibre_place.thread = next;
                pass(now.fibres[self].context, now.fibres[next].context);
                return;
            }
        }
    }
    fibre_require(!now.block.alive, "its threads wait for each other for ever");
    pass(now.fibres[self].context, now.context);
}

static meeting *meeting_of(fibre_scope scope, unsigned thread)
{
    return scope == FIBRE_TEAM   ? &now.teams[thread / TEAM]
           : scope == FIBRE_WAVE ? &now.waves[thread / now.kernel->wave]
                                 : &now.block;
}

static bool ends(meeting *m)
{
    if (!m->arrived || m->arrived < m->alive)
        return false;
    m->arrived = 0;
    m->round++;
    return true;
}

fibre_slot *fibre_meet(fibre_scope scope, const void *data, size_t bytes)
{
    fibre *self = &now.fibres[fibre_place.thread];
    meeting *m = meeting_of(scope, fibre_place.thread);
    fibre_slot *slots = m->slots[m->round % 2];
    const unsigned lanes = scope == FIBRE_TEAM ? TEAM : now.kernel->wave;
    if (bytes)
        memcpy(&slots[fibre_place.thread & (lanes - 1)], data, bytes);
    fibre_require(!bytes || m->alive == lanes, "lanes that have ended are asked for values");
    self->awaited = m;
    self->round = m->round;
    m->arrived++;
    const bool last = ends(m);
    if (!last)
        yield();
    fibre_place.met_last = last;
    return slots;
}

void fibre_copy(void *to, const void *from)
{
    fibre *self = &now.fibres[fibre_place.thread];
    fibre_require(((uintptr_t)to | (uintptr_t)from) % 16 == 0, "a copy is not aligned");
    fibre_require(self->copy_count < MOST_COPIES, "too many copies are open");
    memset(to, 0xff, 16);
    copies[fibre_place.thread][self->copy_count++] = (copy){to, from, self->groups};
}

void fibre_commit(void) { now.fibres[fibre_place.thread].groups++; }

void fibre_finish_copies(unsigned open_groups)
{
    fibre *self = &now.fibres[fibre_place.thread];
    copy *list = copies[fibre_place.thread];
    unsigned done = 0;
    for (; done < self->copy_count && list[done].group + open_groups < self->groups; done++)
        memcpy(list[done].to, list[done].from ? list[done].from : (uint8_t[16]){0}, 16);
    self->copy_count -= done;
    memmove(list, list + done, self->copy_count * sizeof *list);
}

/* A fibre serves its thread in every block of every launch. */
static void serve(void)
{
    const unsigned thread = now.started;
    pass(now.fibres[thread].context, now.context);
    for (;;) {
        now.kernel->run(now.job);
        fibre_require(!now.fibres[thread].copy_count, "a thread ends with copies open");
        now.fibres[thread].ended = true;
        for (fibre_scope scope = FIBRE_TEAM; scope <= FIBRE_BLOCK; scope++) {
            meeting_of(scope, thread)->alive--;
            ends(meeting_of(scope, thread));
        }
        yield();
    }
}

/* Touching the bytes on either side faults. */
static uint8_t *guarded(size_t bytes)
{
    uint8_t *block =
        mmap(NULL, bytes + 2 * STACK_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    fibre_require(block != MAP_FAILED &&
                      !mprotect(block + STACK_BYTES, bytes, PROT_READ | PROT_WRITE),
                  "out of memory");
    return block + STACK_BYTES;
}

static void start_fibre(void)
{
    ucontext_t context;
    getcontext(&context);
    /* Staggered, so that the stacks' tops fall in different cache sets. */
    context.uc_stack =
        (stack_t){.ss_sp = guarded(STACK_BYTES), .ss_size = STACK_BYTES - now.started % 32 * 320};
    makecontext(&context, serve, 0);
    if (!__builtin_setjmp(now.context))
        setcontext(&context);
}

static void (*const volatile start)(void) = start_fibre;

static void run_block(unsigned block, unsigned threads, void *shared)
{
    fibre_place = (fibre_position){block % 2 ? threads - 1 : 0, threads, block, shared};
    for (unsigned thread = 0; thread < threads; thread++) {
        fibre *f = &now.fibres[thread];
        f->awaited = NULL;
        f->ended = false;
        for (fibre_scope scope = FIBRE_TEAM; scope <= FIBRE_BLOCK; scope++)
            meeting_of(scope, thread)->alive++;
    }
    pass(now.context, now.fibres[fibre_place.thread].context);
    fibre_require(fibre_place.awaited, "a block does not await its inputs");
}

void fibre_launch(const fibre_kernel *kernel, const char *name, const void *job, size_t blocks,
                  size_t threads, size_t shared_bytes)
{
    static uint8_t *shared;
    shared = shared ? shared : guarded(SHARED_BYTES);
    now.kernel = kernel;
    now.name = name;
    now.job = job;
    fibre_require(threads <= kernel->most_threads && threads % TEAM == 0,
                  "a block has the wrong size");
    for (; now.started < threads; now.started++)
        start();
    shared_bytes = (shared_bytes + 15) / 16 * 16;
    for (size_t block = blocks; block--;)
        run_block((unsigned)block, (unsigned)threads,
                  memset(shared + SHARED_BYTES - shared_bytes, 0xff, shared_bytes));
}
