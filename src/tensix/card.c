/* Boots the cores, fills their rings, and waits for them. */
#include "tensix/card.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/bits.h"
#include "tensix/layouts.h"

#define RISCV_DEBUG_REG_TRISC0_RESET_PC 0xFFB12228u
#define RISCV_DEBUG_REG_TRISC_RESET_PC_OVERRIDE 0xFFB12234u
#define RISCV_DEBUG_REG_NCRISC_RESET_PC 0xFFB12238u
#define RISCV_DEBUG_REG_NCRISC_RESET_PC_OVERRIDE 0xFFB1223Cu

/* Bits of RISCV_DEBUG_REG_SOFT_RESET_0. The reader is B, compute T0 and the writer NC. */
enum { ROLE_PROCESSORS = 1 << 11 | 1 << 12 | 1 << 18, SPARE_PROCESSORS = 1 << 13 | 1 << 14 };

_Static_assert(MAX_BANKS == GANDER_TENSIX_MAX_BANKS && MAX_TAPS == GANDER_MAX_TAPS &&
                   MAX_SIZE == GANDER_MAX_HEAD_SIZE,
               "protocol.h repeats these limits, since the card has no public header");

#define PATIENCE (1u << 28) /* a few seconds on a card */
#define DEFAULT_TIMEOUT 10

/* Empty in a build with no RISC-V compiler. */
extern const char gander_tensix_image[];
extern const size_t gander_tensix_image_bytes;

/* ---- The transport ---- */

#define FAIL(card, ...) ((card)->failure = gander_fail(&(card)->why, GANDER_DEVICE, __VA_ARGS__))

#define TRANSPORT(card, call, node, ...)                                                         \
    do {                                                                                         \
        const char *why_ =                                                                       \
            (card)->failure ? NULL                                                               \
                            : (card)->transport.call((card)->transport.user, node, __VA_ARGS__); \
        if (why_)                                                                                \
            FAIL(card, "the Tensix transport could not " #call " (%u, %u): %s", (node).x,        \
                 (node).y, why_);                                                                \
    } while (0)

static void write_word(gander_tensix *card, gander_tensix_node node, uint32_t address,
                       uint32_t word)
{
    TRANSPORT(card, write, node, address, &word, sizeof word);
}

void gander_tensix_write_dram(gander_tensix *card, uint32_t to, const void *from, uint32_t bytes)
{
    for (uint32_t at = 0; at < bytes;) {
        const tensix_piece p = piece_at(to + at, bytes - at, (uint32_t)card->bank_count);
        TRANSPORT(card, write, card->banks[p.bank], p.offset, (const uint8_t *)from + at, p.bytes);
        at += p.bytes;
    }
}

void gander_tensix_read_dram(gander_tensix *card, void *to, uint32_t from, uint32_t bytes)
{
    for (uint32_t at = 0; at < bytes;) {
        const tensix_piece p = piece_at(from + at, bytes - at, (uint32_t)card->bank_count);
        TRANSPORT(card, read, card->banks[p.bank], p.offset, (uint8_t *)to + at, p.bytes);
        at += p.bytes;
    }
}

/* ---- Refusals ---- */

static const char *reason_for(uint32_t refusal)
{
    static const char *const reasons[REFUSAL_COUNT] = {
        [BAD_IMAGE] = "a mismatched kernel image; use the one from this build of Gander",
        [BAD_PHASE] = "an unknown phase",
        [BAD_ROWS] = "an unsupported shape: a descriptor takes 1 to 16 rows or chunks",
        [BAD_TAPS] = "an unsupported shape: taps must be from 2 to 8",
        [BAD_CHANNELS] = "an unsupported shape: channels and their slice must be multiples of 32, "
                         "up to 1,048,576",
        [BAD_HEAD_SIZE] = "an unsupported shape: key_size and value_size must be multiples of 32, "
                          "up to 256",
        [BAD_HEADS] = "an unsupported shape: value_heads must be a multiple of key_heads, up to "
                      "1,024",
        [BAD_SLICE] = "a slice past the end",
        [BAD_ADDRESS] = "an address that is not a multiple of 64",
        [BAD_PLACEMENT] = "a placement that does not fit L1; raise l1_bytes",
    };
    return refusal < REFUSAL_COUNT ? reasons[refusal] : "something that it cannot name";
}

static gander_status refuse(tensix_refusal refusal, gander_error *error)
{
    return gander_fail(error, GANDER_UNSUPPORTED, "the Tensix back end refuses %s",
                       reason_for(refusal));
}

gander_status gander_tensix_check(const gander_tensix *card, descriptor *d, gander_error *error)
{
    tensix_placement placement;
    const tensix_refusal refusal = validate(&placement, d, card->l1_bytes);
    return refusal ? refuse(refusal, error) : GANDER_OK;
}

/* ---- The rings ---- */

static void check_stalls(gander_tensix *card, const tensix_core *core)
{
    static const char *const roles[ROLE_COUNT] = {"reader", "compute", "writer"};
    static const char *const awaited[] = {[INPUTS] = "inputs",
                                          [STATES_IN] = "states in",
                                          [OUTPUTS] = "outputs",
                                          [STATES_OUT] = "states out",
                                          [COPIES] = "copies",
                                          [AWAITS_NOC] = "the NoC",
                                          [AWAITS_ROLES] = "the other roles"};
    for (size_t role = 0; role < ROLE_COUNT && !card->failure; role++) {
        const uint32_t what = core->report.stalls[role] - 1;
        if (what < COUNT_OF(awaited))
            FAIL(card,
                 "Tensix core (%u, %u) timed out: its %s gave up waiting for %s; reset the card",
                 core->node.x, core->node.y, roles[role], awaited[what]);
    }
}

/* Until at most `busy` slots are in use. Any page that moves counts as progress, so the timeout
 * suits a job of any size. */
static void await_core(gander_tensix *card, tensix_core *core, uint32_t busy)
{
    double moved = gander_now();
    while (!card->failure && core->posted - core->report.done[WRITER] > busy) {
        const char *why = card->transport.idle(card->transport.user);
        if (why)
            FAIL(card, "the Tensix transport failed: %s", why);
        const tensix_report before = core->report;
        TRANSPORT(card, read, core->node, MAIL(report), &core->report, sizeof core->report);
        check_stalls(card, core);
        if (memcmp(&before, &core->report, sizeof before) != 0)
            moved = gander_now();
        else if (!card->failure && gander_now() - moved > card->timeout)
            FAIL(card,
                 "Tensix core (%u, %u) timed out: it has not answered for %g s; reset the card",
                 core->node.x, core->node.y, card->timeout);
    }
}

void gander_tensix_post(gander_tensix *card, descriptor *d, const uint32_t *step_states,
                        uint32_t unit)
{
    const bool extended = d->flags & EXTENDED;
    for (size_t i = 0; i < card->core_count; i++) {
        tensix_core *core = &card->cores[i];
        const gander_range share = share_of(d->count / unit, card->core_count, i);
        if (!share.count)
            continue;
        tensix_descriptor part = *d;
        part.first += (uint32_t)share.first * unit;
        part.count = (uint32_t)share.count * unit;
        await_core(card, core, RING_SLOTS - 1 - extended);
        TRANSPORT(card, write, core->node, slot_address(core->posted++), &part, LINE_BYTES);
        if (extended)
            TRANSPORT(card, write, core->node, slot_address(core->posted++), step_states,
                      LINE_BYTES);
        write_word(card, core->node, MAIL(posted), core->posted);
    }
}

static void stop_cores(gander_tensix *card)
{
    while (card->core_count)
        card->transport.reset(card->transport.user, card->cores[--card->core_count].node,
                              ROLE_PROCESSORS | SPARE_PROCESSORS);
}

/* A failed card lets go of its cores at once, so that it may be closed after its successor opens.
 */
gander_status gander_tensix_wait(gander_tensix *card, gander_error *error)
{
    gander_status status = GANDER_OK;
    for (tensix_core *core = card->cores; core < card->cores + card->core_count; core++) {
        await_core(card, core, 0);
        if (!core->report.refusal)
            continue;
        status = gander_fail(error, GANDER_UNSUPPORTED, "Tensix core (%u, %u) refused %s",
                             core->node.x, core->node.y, reason_for(core->report.refusal));
        write_word(card, core->node, MAIL(report.refusal), core->report.refusal = 0);
    }
    if (!card->failure)
        return status;
    stop_cores(card);
    return gander_fail(error, card->failure, "%s", card->why.message);
}

/* ---- Opening ---- */

static uint32_t noc_coordinate(gander_tensix_node node) { return node.x | node.y << 6; }

static gander_status check_nodes(const char *name, const gander_tensix_node *nodes, size_t count,
                                 gander_error *error)
{
    REQUIRE(nodes, "%s is not set", name);
    for (size_t i = 0; i < count; i++) {
        REQUIRE(nodes[i].x < 64 && nodes[i].y < 64, "%s[%zu] is not on the NoC", name, i);
        for (size_t j = 0; j < i; j++)
            REQUIRE(noc_coordinate(nodes[i]) != noc_coordinate(nodes[j]), "%s[%zu] repeats %s[%zu]",
                    name, i, name, j);
    }
    return GANDER_OK;
}

static gander_status check_options(const gander_tensix_options *o, gander_error *error)
{
    const gander_tensix_transport *t = &o->transport;
    REQUIRE(t->read && t->write && t->reset && t->idle,
            "transport needs read, write, reset and idle");
    REQUIRE_WITHIN("core_count", o->core_count, 1, GANDER_TENSIX_MAX_CORES);
    REQUIRE_WITHIN("bank_count", o->bank_count, 1, MAX_BANKS);
    TRY(check_nodes("cores", o->cores, o->core_count, error));
    TRY(check_nodes("banks", o->banks, o->bank_count, error));
    REQUIRE(o->timeout > 0, "timeout must not be negative");
    REQUIRE_WITHIN("l1_bytes", o->l1_bytes, BUFFERS_AT + PAGES * COPY_BYTES, L1_BYTES);
    if (!o->image_bytes && o->image == gander_tensix_image)
        return gander_fail(error, GANDER_UNSUPPORTED,
                           "this build has no Tensix kernels; install gcc-riscv64-unknown-elf, and "
                           "build again");
    REQUIRE_WITHIN("image_bytes", o->image_bytes, IMAGE_WORD_AT + 4, MAILBOX_AT);
    if (load_u32((const uint8_t *)o->image + IMAGE_WORD_AT) != IMAGE_WORD)
        return refuse(BAD_IMAGE, error);
    return GANDER_OK;
}

/* The roles end their start-up like a descriptor, so that none gets ahead of another. */
static void boot_core(gander_tensix *card, gander_tensix_node node, const gander_tensix_options *o)
{
    const tensix_report starting = {{UINT32_MAX, UINT32_MAX, UINT32_MAX}};
    card->cores[card->core_count++] = (tensix_core){node, 0, starting};
    tensix_mailbox mailbox = {
        {noc_coordinate(node), (uint32_t)card->bank_count, {0}, card->l1_bytes, PATIENCE},
        .report = starting};
    for (size_t i = 0; i < card->bank_count; i++)
        mailbox.setup.banks[i] = noc_coordinate(card->banks[i]);
    TRANSPORT(card, reset, node, ROLE_PROCESSORS | SPARE_PROCESSORS);
    TRANSPORT(card, write, node, 0, o->image, o->image_bytes);
    TRANSPORT(card, write, node, MAILBOX_AT, &mailbox, sizeof mailbox);
    TRANSPORT(card, write, node, CONSTANTS_AT, card->staging, CONSTANT_TILES * TILE_BYTES);
    write_word(card, node, RISCV_DEBUG_REG_TRISC0_RESET_PC, IMAGE_COMPUTE_AT);
    write_word(card, node, RISCV_DEBUG_REG_TRISC_RESET_PC_OVERRIDE, 1);
    write_word(card, node, RISCV_DEBUG_REG_NCRISC_RESET_PC, IMAGE_WRITER_AT);
    write_word(card, node, RISCV_DEBUG_REG_NCRISC_RESET_PC_OVERRIDE, 1);
    TRANSPORT(card, reset, node, SPARE_PROCESSORS);
}

/* A copy of a line on each core shows that it runs, and that it takes this host's descriptors. */
static gander_status boot(gander_tensix *card, const gander_tensix_options *o, gander_error *error)
{
    void *space = mmap(NULL, DRAM_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (space == MAP_FAILED)
        return gander_out_of_memory(error);
    card->space = space;
    TRY(gander_tensix_reserve_staging(card, CONSTANT_TILES * TILE_BYTES, error));
    memset(card->staging, 0, ZERO_BYTES);
    gander_tensix_write_dram(card, 0, card->staging, ZERO_BYTES);
    gander_tensix_constants(card->staging);
    for (size_t i = 0; i < o->core_count; i++)
        boot_core(card, o->cores[i], o);
    gander_tensix_post_copy(card, ZERO_BYTES, 0, (uint32_t)card->core_count * LINE_BYTES);
    return gander_tensix_wait(card, error);
}

gander_status gander_tensix_open(gander_tensix **opened, const gander_tensix_options *options,
                                 gander_error *error)
{
    REQUIRE(options, "options must be set");
    gander_tensix_options o = *options;
    o.timeout = o.timeout == 0 ? DEFAULT_TIMEOUT : o.timeout;
    o.l1_bytes = o.l1_bytes ? o.l1_bytes : L1_BYTES;
    if (!o.image)
        o.image = gander_tensix_image, o.image_bytes = gander_tensix_image_bytes;
    TRY(check_options(&o, error));

    gander_tensix *card = calloc(1, sizeof *card);
    if (!card)
        return gander_out_of_memory(error);
    /* A transport's language may collect garbage in a callback, and so free some of the card. */
    pthread_mutexattr_t recursive;
    pthread_mutexattr_init(&recursive);
    pthread_mutexattr_settype(&recursive, PTHREAD_MUTEX_RECURSIVE);
    pthread_mutex_init(&card->lock, &recursive);
    pthread_mutexattr_destroy(&recursive);
    card->transport = o.transport;
    memcpy(card->banks, o.banks, o.bank_count * sizeof *o.banks);
    card->bank_count = o.bank_count;
    card->timeout = o.timeout;
    card->l1_bytes = (uint32_t)o.l1_bytes;

    const gander_status status = boot(card, &o, error);
    if (status)
        gander_tensix_close(card);
    else
        *opened = card;
    return status;
}

void gander_tensix_close(gander_tensix *card)
{
    if (!card)
        return;
    stop_cores(card);
    if (card->space)
        munmap(card->space, DRAM_BYTES);
    pthread_mutex_destroy(&card->lock);
    free(card->extents);
    free(card->staging);
    free(card);
}
