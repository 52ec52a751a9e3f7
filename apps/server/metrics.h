/* What the server counts, under the names that vLLM's dashboards and routers read. */
#pragma once

#include "cli.h"

typedef enum {
    WHOLE_SECONDS,
    FIRST_TOKEN_SECONDS,
    BETWEEN_TOKENS_SECONDS,
    PER_TOKEN_SECONDS,
    QUEUE_SECONDS,
    PREFILL_SECONDS,
    DECODE_SECONDS,
    PROMPT_TOKENS,
    REPLY_TOKENS,
    HISTOGRAMS
} histogram_name;

#define BUCKETS 24

typedef struct {
    uint64_t counts[BUCKETS + 1];
    double sum;
} histogram;

typedef enum { ENDED_STOP, ENDED_LENGTH, ENDED_ABORT, ENDED_ERROR, ENDINGS } ending;

typedef struct {
    size_t running, waiting, used_bytes;
    double running_share; /* of the budget, which requests hold and the cache cannot give up */
    uint64_t prompt_tokens, cached_tokens, reply_tokens, drafted, accepted, turned_away;
    uint64_t endings[ENDINGS];
    histogram histograms[HISTOGRAMS];
} metrics;

void metrics_observe(metrics *m, histogram_name name, double value);
/* In Prometheus's text format. */
void metrics_print(text *out, const metrics *m, const char *model_name);
