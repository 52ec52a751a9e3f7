/* Nothing is sorted, and blocks of the vocabulary that hold no candidate are passed over. Threads
 * take parts of a fixed size, whose sums are added in order. */
#include "engine/draw.h"

#include <math.h>
#include <stdlib.h>

#include "base/bits.h"
#include "base/sums.h"

#define PART_BLOCKS ((size_t)32) /* so that a usual top-k is one part, and troubles no thread */
#define PART_TOKENS (PART_BLOCKS * BLOCK_TOKENS)
#define DIGITS 256
#define EXTREME 1e20f /* stands for infinity */

/* Candidates, in the order of their ids. A weight is a share of the likeliest token's. */
typedef struct {
    float *weights;
    gander_token *ids;
    size_t count;
    double total, mass[DIGITS];
} part;

struct gander_urn {
    const gander_kernels *kernels;
    size_t vocabulary, blocks;
    float *peaks, *sums; /* [blocks] */
    uint32_t *live;      /* the blocks that hold candidates */
    part parts[];
};

gander_urn *gander_urn_create(const gander_kernels *kernels, size_t vocabulary)
{
    const size_t blocks = div_up(vocabulary, BLOCK_TOKENS), parts = div_up(blocks, PART_BLOCKS);
    gander_urn *urn = malloc(sizeof *urn + parts * sizeof(part) +
                             (2 * parts * PART_TOKENS + 3 * blocks) * sizeof(float));
    if (!urn)
        return NULL;
    float *room = (float *)(urn->parts + parts);
    for (size_t i = 0; i < parts; i++, room += 2 * PART_TOKENS)
        urn->parts[i] = (part){room, (gander_token *)(room + PART_TOKENS)};
    *urn = (gander_urn){kernels, vocabulary,    blocks,
                        room,    room + blocks, (uint32_t *)(room + 2 * blocks)};
    return urn;
}

void gander_urn_destroy(gander_urn *urn) { free(urn); }

/* ---- Blocks ---- */

typedef struct {
    size_t count;
    float peak, values[BLOCK_TOKENS];
} block;

static void load_block(block *b, const gander_urn *urn, const gander_row *row, size_t index)
{
    const size_t first = index * BLOCK_TOKENS;
    b->count = min_size(BLOCK_TOKENS, urn->vocabulary - first);
    memcpy(b->values, row->logits + first, b->count * sizeof(float));
    if (row->adjust)
        row->adjust(row->user, b->values, (gander_range){first, b->count});
    b->peak = urn->kernels->largest(b->values, b->count);
    if (!isnan(b->peak))
        return;
    for (float *x = b->values; x < b->values + b->count; x++) {
        const float above = *x > -EXTREME ? *x : -EXTREME;
        *x = above < EXTREME ? above : EXTREME;
    }
    b->peak = urn->kernels->largest(b->values, b->count);
}

static gander_range blocks_of(gander_range parts, size_t count)
{
    return overlap_of((gander_range){parts.first * PART_BLOCKS, parts.count * PART_BLOCKS},
                      (gander_range){0, count});
}

typedef struct {
    gander_urn *urn;
    const gander_row *row;
    bool sums; /* of each block's weights, beside its own peak */
} survey_job;

static void survey_parts(void *argument, gander_range parts, size_t thread)
{
    (void)thread;
    const survey_job *job = argument;
    gander_urn *urn = job->urn;
    const gander_range blocks = blocks_of(parts, urn->blocks);
    for (size_t i = blocks.first; i < range_end(blocks); i++) {
        block b;
        load_block(&b, urn, job->row, i);
        urn->peaks[i] = b.peak;
        if (job->sums)
            urn->sums[i] = urn->kernels->exponentiate(b.values, b.count, b.peak, 1);
    }
}

/* Finds each block's peak, and returns the highest. */
static float survey(gander_urn *urn, const gander_row *row, bool sums)
{
    gander_pool_run(row->pool, survey_parts, &(survey_job){urn, row, sums},
                    div_up(urn->blocks, PART_BLOCKS));
    return urn->kernels->largest(urn->peaks, urn->blocks);
}

/* ---- Candidates ---- */

typedef struct {
    part *parts;
    size_t part_count;
    gander_pool *pool;
    float least; /* no candidate weighs less */
    size_t count;
    double total;
} field;

static void add_up(field *f)
{
    f->count = 0;
    f->total = 0;
    for (const part *p = f->parts; p < f->parts + f->part_count; p++) {
        f->count += p->count;
        f->total += p->total;
    }
}

static double sum_of(const float *weights, size_t count)
{
    double sums[4] = {0};
    for (; count % 4; count--)
        sums[0] += weights[count - 1];
    for (const float *w = weights; w < weights + count; w += 4)
        sums[0] += w[0], sums[1] += w[1], sums[2] += w[2], sums[3] += w[3];
    return sums[0] + sums[1] + sums[2] + sums[3];
}

typedef struct {
    const gander_urn *urn;
    const gander_row *row;
    const field *field;
    size_t live_count;
    float top, scale;
} gather_job;

static void gather_parts(void *argument, gander_range parts, size_t thread)
{
    (void)thread;
    const gather_job *job = argument;
    const gander_urn *urn = job->urn;
    const float least = job->field->least;
    for (size_t index = parts.first; index < range_end(parts); index++) {
        part *p = &job->field->parts[index];
        const gander_range live = blocks_of((gander_range){index, 1}, job->live_count);
        size_t count = 0;
        for (const uint32_t *at = urn->live + live.first; at < urn->live + range_end(live); at++) {
            block b;
            load_block(&b, urn, job->row, *at);
            urn->kernels->exponentiate(b.values, b.count, job->top, job->scale);
            for (size_t i = 0, first = *at * BLOCK_TOKENS; i < b.count; i++) {
                const float weight = p->weights[count] = b.values[i];
                p->ids[count] = (gander_token)(first + i);
                count += weight >= least;
            }
        }
        p->total = sum_of(p->weights, p->count = count);
    }
}

static void sift_parts(void *argument, gander_range parts, size_t thread)
{
    (void)thread;
    const field *f = argument;
    const float least = f->least;
    for (part *p = f->parts + parts.first; p < f->parts + range_end(parts); p++) {
        size_t kept = 0;
        for (size_t i = 0; i < p->count; i++) {
            const float weight = p->weights[kept] = p->weights[i];
            p->ids[kept] = p->ids[i];
            kept += weight >= least;
        }
        p->total = sum_of(p->weights, p->count = kept);
    }
}

static void keep_from(field *f, float least)
{
    if (least <= f->least)
        return;
    f->least = least;
    gander_pool_run(f->pool, sift_parts, f, f->part_count);
    add_up(f);
}

/* ---- Cutoffs ---- */

/* Positive floats are ordered as their bits are, and up to 1 the first two are zero. */
#define IDLE_BITS 2

typedef struct {
    part *parts;
    bool by_weight;
    uint32_t found;
    int shift;
} tally_job;

static void tally_parts(void *argument, gander_range parts, size_t thread)
{
    (void)thread;
    const tally_job job = *(const tally_job *)argument;
    for (part *p = job.parts + parts.first; p < job.parts + range_end(parts); p++) {
        memset(p->mass, 0, sizeof p->mass);
        for (const float *weight = p->weights; weight < p->weights + p->count; weight++) {
            const uint32_t digits =
                ((float_to_bits(*weight) << IDLE_BITS) ^ job.found) >> job.shift;
            if (digits < DIGITS)
                p->mass[digits] += job.by_weight ? *weight : 1;
        }
    }
}

static double mass_at(const field *f, uint32_t digit)
{
    double mass = 0;
    for (const part *p = f->parts; p < f->parts + f->part_count; p++)
        mass += p->mass[digit];
    return mass;
}

/* The highest weight at and above which there are `goal` tokens, or that much weight. It is found a
 * byte at a time. */
static float cutoff(const field *f, double goal, bool by_weight)
{
    tally_job job = {f->parts, by_weight};
    for (job.shift = 24; job.shift >= 0; job.shift -= 8) {
        gander_pool_run(f->pool, tally_parts, &job, f->part_count);
        uint32_t digit = DIGITS - 1;
        for (; digit; digit--) {
            const double mass = mass_at(f, digit);
            if (mass >= goal && mass > 0)
                break;
            goal -= mass;
        }
        job.found |= digit << job.shift;
    }
    return float_from_bits(job.found >> IDLE_BITS);
}

static float kth_weight(const field *f, size_t k)
{
    return k && k < f->count ? cutoff(f, (double)k, false) : 0;
}

/* ---- Drawing ---- */

static field gather(gander_urn *urn, const gander_row *row, const gander_sampling *s, float top)
{
    field f = {urn->parts, .pool = row->pool};
    gather_job job = {urn, row, &f, 0, top, 1 / s->temperature};
    urn->kernels->exponentiate(urn->peaks, urn->blocks, top, job.scale);
    /* The k highest peaks are k tokens, so nothing below them is among the top k. */
    part peaks = {urn->peaks, .count = urn->blocks};
    f.least =
        fmaxf(kth_weight(&(field){&peaks, 1, .count = urn->blocks}, s->top_k), least_weight(s));
    for (uint32_t i = 0; i < urn->blocks; i++) {
        urn->live[job.live_count] = i;
        job.live_count += urn->peaks[i] >= f.least;
    }
    f.part_count = div_up(job.live_count, PART_BLOCKS);
    gander_pool_run(f.pool, gather_parts, &job, f.part_count);
    add_up(&f);
    return f;
}

/* The candidate that lies so far through their weight. Rounding may overshoot the last. */
static gander_token token_at(const field *f, double mark)
{
    const part *p = f->parts;
    for (size_t left = f->count; left > p->count && mark >= p->total; left -= p++->count)
        mark -= p->total;
    size_t i = 0;
    while (i + 1 < p->count && (mark -= p->weights[i]) >= 0)
        i++;
    return p->ids[i];
}

static gander_token likeliest(const gander_urn *urn, const gander_row *row, float top)
{
    size_t index = 0, i = 0;
    while (urn->peaks[index] < top)
        index++;
    block b;
    load_block(&b, urn, row, index);
    while (b.values[i] < top)
        i++;
    return (gander_token)(index * BLOCK_TOKENS + i);
}

gander_token gander_urn_draw(gander_urn *urn, const gander_row *row, const gander_pick *pick)
{
    const gander_sampling *s = &pick->settings;
    const float top = survey(urn, row, false);
    if (s->temperature < COLDEST)
        return likeliest(urn, row, top);
    field f = gather(urn, row, s, top);
    keep_from(&f, kth_weight(&f, s->top_k));
    if (s->top_p < 1) {
        const double total = f.total;
        /* The tokens under this cannot together hold what top-p leaves out. */
        keep_from(&f, fminf(1, (float)((1 - s->top_p) * total / (double)f.count)));
        keep_from(&f, fmaxf(s->min_p, cutoff(&f, s->top_p * total, true)));
    }
    return token_at(&f, f.total * pick->chance);
}

/* ---- Scoring ---- */

static void rank_block(gander_score *best, size_t count, const block *b, size_t first)
{
    for (size_t i = 0; i < b->count; i++) {
        if (b->values[i] <= best[count - 1].value)
            continue;
        size_t at = count - 1;
        for (; at && best[at - 1].value < b->values[i]; at--)
            best[at] = best[at - 1];
        best[at] = (gander_score){(gander_token)(first + i), b->values[i]};
    }
}

float gander_urn_score(gander_score *best, size_t count, gander_urn *urn, const gander_row *row)
{
    const float top = survey(urn, row, true);
    for (size_t i = 0; i < count; i++)
        best[i] = (gander_score){0, -INFINITY};
    for (size_t i = 0; count && i < urn->blocks; i++) {
        if (urn->peaks[i] <= best[count - 1].value)
            continue;
        block b;
        load_block(&b, urn, row, i);
        rank_block(best, count, &b, i * BLOCK_TOKENS);
    }
    urn->kernels->exponentiate(urn->peaks, urn->blocks, top, 1);
    const float log_total = top + (float)log(dot_in_double(urn->peaks, urn->sums, urn->blocks));
    for (size_t i = 0; i < count; i++)
        best[i].value -= log_total;
    return log_total;
}
