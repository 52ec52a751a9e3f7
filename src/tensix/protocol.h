/* What the host and a Tensix core agree on: the map of L1, descriptors, the layouts in DRAM, the
 * buffers that a shape needs, and which descriptors are refused. Every number is fp32. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define LINE 16u       /* floats in a row of a face, and of Dst */
#define LINE_BYTES 64u /* also the alignment of everything in DRAM */
#define TILE 32u       /* rows and columns */
#define TILE_LINES 64u
#define TILE_BYTES (TILE_LINES * LINE_BYTES)
#define GROUP_LINES 4u /* the vector unit and the packer take so many at once */
#define DST_LINES 512u

#define MAX_STEPS 16u /* rows or chunks in one descriptor */
#define MAX_TAPS 8u
#define MAX_SIZE 256u /* of a head */
#define MAX_BANKS 8u
#define RING_SLOTS 16u
#define PAGES 2u /* in each circular buffer */

/* Raise the first byte with any change to this file. */
#define IMAGE_WORD (1u << 24 | RING_SLOTS << 16 | MAX_STEPS << 8 | PAGES)

static inline uint32_t least(uint32_t a, uint32_t b) { return a < b ? a : b; }
static inline uint32_t whole_groups(uint32_t lines) { return (lines + 3) & ~3u; }

/* ---- L1 ---- */

enum { IMAGE_COMPUTE_AT = 4, IMAGE_WRITER_AT = 8, IMAGE_WORD_AT = 12 }; /* the reader starts at 0 */

#define MAILBOX_AT 0x10000u
#define RING_AT 0x10400u
#define CONSTANTS_AT 0x11000u
#define BUFFERS_AT (CONSTANTS_AT + CONSTANT_TILES * TILE_BYTES)
#define L1_BYTES 0x180000u

enum { INVERSE_LEVELS = 5 }; /* blocks of 2, 4, 8, 16 and 32 rows */

enum {
    ZERO_TILE,
    IDENTITY_TILE,
    /* 32 lines of ones and then 32 of zeroes: from line 32 - n on, a mask of n rows. */
    STAIR_TILE,
    /* Three groups of lines, for periods of 2, 4 and 8 lanes. The even columns mask the first half
     * of each period, and the odd ones the second. */
    PERIOD_TILE,
    /* [level]: ones in the lower left quarter of each block on the diagonal. */
    QUARTER_TILES,
    /* [distance - 1][2]: moves a chunk's rows down, and the last rows of the one before it in. */
    SHIFT_TILES = QUARTER_TILES + INVERSE_LEVELS,
    CONSTANT_TILES = SHIFT_TILES + 2 * (MAX_TAPS - 1),
};

static inline uint32_t constant_at(uint32_t tile) { return CONSTANTS_AT + tile * TILE_BYTES; }

typedef enum { READER, COMPUTE, WRITER, ROLE_COUNT } tensix_role;

typedef enum {
    INPUTS,
    STATES_IN,
    OUTPUTS,
    STATES_OUT,
    COPIES,
    CIRCULAR_COUNT,
    CARRY = CIRCULAR_COUNT, /* a state between steps */
    WORK,
    BUFFER_COUNT,
} tensix_buffer;

/* What a role may give up waiting for, after the circular buffers. */
enum { AWAITS_NOC = CIRCULAR_COUNT, AWAITS_ROLES };

typedef struct {
    uint32_t self, bank_count, banks[MAX_BANKS]; /* NoC coordinates, as x | y << 6 */
    uint32_t l1_bytes;
    uint32_t patience; /* turns of a wait, before its role gives up */
} tensix_setup;

/* Each word has one writer, but for `refusal`, which the host clears while the core is idle. */
typedef struct {
    uint32_t done[ROLE_COUNT]; /* slots of the ring */
    uint32_t refusal;
    uint32_t stalls[ROLE_COUNT]; /* 1 + what the role gave up on */
    uint32_t pushed[CIRCULAR_COUNT], popped[CIRCULAR_COUNT];
} tensix_report;

typedef struct {
    tensix_setup setup;
    _Alignas(LINE_BYTES) uint32_t posted; /* slots of the ring */
    _Alignas(LINE_BYTES) tensix_report report;
} tensix_mailbox;

#define MAIL(field) (MAILBOX_AT + (uint32_t)offsetof(tensix_mailbox, field))

static inline uint32_t slot_address(uint32_t slot)
{
    return RING_AT + slot % RING_SLOTS * LINE_BYTES;
}

/* ---- DRAM ----
 *
 * One address space goes round the banks in stripes. Its first bytes are zeroes, so address 0
 * stands for "none" or for zeroes.
 *
 *   activations  [step][columns / 16][height][16]. A step is one row, or a chunk of 32, and then
 *                two strips of 16 columns make a tile
 *   a state      [value_size / 32][key_size / 32] tiles, with keys as their rows. Tiles with the
 *                same values make a band
 *   a window     [taps - 1][channels], and weights [taps][channels]
 *   gates        [step][value head]: a line for a row, and two tiles more for a chunk */

#define STRIPE_BYTES 16384u                       /* the NoC's largest packet */
#define ZERO_BYTES (MAX_SIZE / TILE * TILE_BYTES) /* a band, or a page of a copy */

typedef struct {
    uint32_t bank, offset, bytes;
} tensix_piece;

/* The first piece of some bytes that lies in one bank. */
static inline tensix_piece piece_at(uint32_t address, uint32_t bytes, uint32_t banks)
{
    const uint32_t stripe = address / STRIPE_BYTES, within = address % STRIPE_BYTES;
    const uint32_t round = stripe / banks;
    return (tensix_piece){stripe - round * banks, round * STRIPE_BYTES + within,
                          least(bytes, STRIPE_BYTES - within)};
}

/* The words of the gates' line. A chunk's decay is over all its rows. */
enum { GATE_DECAY, GATE_BETA };
/* A chunk's first tile is D[t][s], the decay over rows s + 1 to t. Its second has four numbers for
 * each row, repeated along the even or the odd columns of a strip. */
enum { ROW_BETA, ROW_DECAY_SO_FAR, ROW_DECAY_TO_END, ROW_FORGETTING /* -beta * decay so far */ };

/* ---- Descriptors ---- */

typedef enum {
    NO_PHASE,
    CONV_ROWS,
    CONV_CHUNKS,
    DELTA_ROWS,
    DELTA_CHUNKS,
    COPY, /* a slice of the bytes at `state_in`, to `state_out` */
} tensix_phase;

enum {
    EXTENDED = 1, /* the next slot says where the state goes after each step */
    LINEAR = 2,
    INTERLEAVED = 4,
    L2_NORM = 8,
};

typedef struct {
    uint8_t phase, flags;
    uint16_t rows;
    uint32_t image;
    uint16_t key_size, value_size;
    uint16_t taps, key_heads;
    uint32_t total, first, count; /* channels or value heads, and this core's slice of them */
    uint32_t in, out;             /* activations; the delta rule's `in` is q | k | v */
    uint32_t weights;             /* of the conv, or of the output norm, times sqrt(value_size) */
    uint32_t side;                /* the conv's bias, or the output's gate */
    uint32_t gates;
    uint32_t state_in, state_out;
    uint32_t scale, epsilon; /* floats; the norm's epsilon is times value_size */
} tensix_descriptor;

_Static_assert(sizeof(tensix_descriptor) == LINE_BYTES && MAX_STEPS * 4 == LINE_BYTES,
               "a descriptor and its extension each fill a slot");

typedef const tensix_descriptor descriptor;

static inline bool is_conv(descriptor *d)
{
    return d->phase == CONV_ROWS || d->phase == CONV_CHUNKS;
}

static inline bool is_chunked(descriptor *d)
{
    return d->phase == CONV_CHUNKS || d->phase == DELTA_CHUNKS;
}

static inline uint32_t height_of(descriptor *d) { return is_chunked(d) ? TILE : 1; }

static inline uint32_t steps_of(descriptor *d)
{
    return is_chunked(d) ? (d->rows + TILE - 1) / TILE : d->rows;
}

/* Of one step's activations. */
static inline uint32_t span_bytes(descriptor *d, uint32_t columns)
{
    return columns * height_of(d) * 4;
}

static inline uint32_t in_columns(descriptor *d)
{
    return is_conv(d) ? d->total : 2u * d->key_heads * d->key_size + d->total * d->value_size;
}

static inline uint32_t out_columns(descriptor *d)
{
    return is_conv(d) ? d->total : d->total * d->value_size;
}

static inline uint32_t gates_bytes(descriptor *d)
{
    return LINE_BYTES + (is_chunked(d) ? 2 * TILE_BYTES : 0);
}

static inline uint32_t band_bytes(descriptor *d) { return d->key_size / TILE * TILE_BYTES; }

/* ---- Pages ---- */

/* A page of the delta rule's inputs: one step of one head. */
typedef struct {
    uint32_t q, k, v, gate, gates, weights, end;
} delta_page;

static inline delta_page delta_page_at(descriptor *d, uint32_t page)
{
    const uint32_t keys = span_bytes(d, d->key_size), values = span_bytes(d, d->value_size);
    const uint32_t v = page + 2 * keys, gates = v + 2 * values, weights = gates + gates_bytes(d);
    return (delta_page){
        page, page + keys, v, v + values, gates, weights, weights + d->value_size * 4u};
}

/* A page of a conv over rows holds the bias, the weights, the window and the rows, for as many
 * channels as fill Dst. */
static inline uint32_t conv_page_rows(descriptor *d) { return 2u * d->taps + d->rows; }

static inline uint32_t conv_page_channels(descriptor *d)
{
    return DST_LINES / GROUP_LINES / conv_page_rows(d) * GROUP_LINES * LINE;
}

static inline uint32_t conv_row_lines(uint32_t channels) { return whole_groups(channels / LINE); }

/* A chunk's tiles in WORK. */
enum {
    WORK_Q,
    WORK_K = WORK_Q + MAX_SIZE / TILE,
    WORK_K_TRANSPOSED = WORK_K + MAX_SIZE / TILE,
    WORK_OUT = WORK_K_TRANSPOSED + MAX_SIZE / TILE,
    WORK_SCORES = WORK_OUT + MAX_SIZE / TILE,
    WORK_INVERSE,
    WORK_LEFT,
    WORK_RIGHT,
    WORK_TILES,
};

#define COPY_BYTES ZERO_BYTES

/* ---- The buffer table ----
 *
 * A page is all that its consumer indexes at once, so no window wraps. Pages start over at each
 * descriptor; their counts run on, and a buffer's two ends never change. */

typedef struct {
    tensix_role producer, consumer;
} buffer_ends;

static inline buffer_ends ends_of(tensix_buffer buffer)
{
    static const buffer_ends ends[BUFFER_COUNT] = {
        [INPUTS] = {READER, COMPUTE},  [STATES_IN] = {READER, COMPUTE},
        [OUTPUTS] = {COMPUTE, WRITER}, [STATES_OUT] = {COMPUTE, WRITER},
        [COPIES] = {READER, WRITER},   [CARRY] = {COMPUTE, COMPUTE},
        [WORK] = {COMPUTE, COMPUTE},
    };
    return ends[buffer];
}

typedef struct {
    uint32_t page_bytes[BUFFER_COUNT];
} buffer_sizes;

static inline buffer_sizes sizes_of(descriptor *d)
{
    if (d->phase == COPY)
        return (buffer_sizes){{[COPIES] = COPY_BYTES}};
    if (d->phase == CONV_ROWS)
        return (buffer_sizes){{[INPUTS] = DST_LINES * LINE_BYTES,
                               [OUTPUTS] = DST_LINES * LINE_BYTES,
                               [STATES_OUT] = DST_LINES * LINE_BYTES}};
    if (d->phase == CONV_CHUNKS) /* the window and the weights in; the last two chunks out */
        return (buffer_sizes){{[INPUTS] = TILE_BYTES,
                               [STATES_IN] = 2 * TILE_BYTES,
                               [OUTPUTS] = TILE_BYTES,
                               [STATES_OUT] = 2 * TILE_BYTES,
                               [CARRY] = TILE_BYTES}};
    return (buffer_sizes){{
        [INPUTS] = delta_page_at(d, 0).end,
        [STATES_IN] = band_bytes(d),
        [OUTPUTS] = whole_groups(span_bytes(d, d->value_size) / LINE_BYTES) * LINE_BYTES,
        [STATES_OUT] = band_bytes(d),
        [CARRY] = steps_of(d) > 1 ? d->value_size / TILE * band_bytes(d) : 0,
        [WORK] = is_chunked(d) ? WORK_TILES * TILE_BYTES : 0,
    }};
}

typedef struct {
    buffer_sizes sizes;
    uint32_t starts[BUFFER_COUNT + 1];
} tensix_placement;

static inline void place_buffers(tensix_placement *p, descriptor *d)
{
    p->sizes = sizes_of(d);
    p->starts[0] = BUFFERS_AT;
    for (uint32_t b = 0; b < BUFFER_COUNT; b++)
        p->starts[b + 1] = p->starts[b] + p->sizes.page_bytes[b] * (b < CIRCULAR_COUNT ? PAGES : 1);
}

/* ---- The validator ---- */

typedef enum {
    ACCEPTED,
    BAD_IMAGE,
    BAD_PHASE,
    BAD_ROWS,
    BAD_TAPS,
    BAD_CHANNELS,
    BAD_HEAD_SIZE,
    BAD_HEADS,
    BAD_SLICE,
    BAD_ADDRESS,
    BAD_PLACEMENT,
    REFUSAL_COUNT,
} tensix_refusal;

/* These keep every offset within 32 bits. */
#define MAX_CHANNELS (1u << 20)
#define MAX_HEADS 1024u

static inline bool is_head_size(uint32_t size) { return size - 1 < MAX_SIZE && size % TILE == 0; }

static inline tensix_refusal check_shape(descriptor *d)
{
    if (steps_of(d) - 1 >= MAX_STEPS)
        return BAD_ROWS;
    if (is_conv(d) && (d->taps < 2 || d->taps > MAX_TAPS))
        return BAD_TAPS;
    if (is_conv(d) && (d->total > MAX_CHANNELS || (d->total | d->first | d->count) % TILE))
        return BAD_CHANNELS;
    if (!is_conv(d) && !(is_head_size(d->key_size) && is_head_size(d->value_size)))
        return BAD_HEAD_SIZE;
    if (!is_conv(d) && (d->total > MAX_HEADS || !d->key_heads || d->total % d->key_heads))
        return BAD_HEADS;
    return d->count - 1 < d->total && d->first <= d->total - d->count ? ACCEPTED : BAD_SLICE;
}

/* Places the buffers of a descriptor that it accepts. */
static inline tensix_refusal validate(tensix_placement *placement, descriptor *d, uint32_t l1_bytes)
{
    if (d->image != IMAGE_WORD)
        return BAD_IMAGE;
    if (d->phase == NO_PHASE || d->phase > COPY)
        return BAD_PHASE;
    const tensix_refusal shape = d->phase == COPY ? ACCEPTED : check_shape(d);
    if (shape)
        return shape;
    if ((d->in | d->out | d->weights | d->side | d->gates | d->state_in | d->state_out |
         (d->phase == COPY ? d->first | d->count : 0)) %
        LINE_BYTES)
        return BAD_ADDRESS;
    place_buffers(placement, d);
    return placement->starts[BUFFER_COUNT] <= l1_bytes ? ACCEPTED : BAD_PLACEMENT;
}
