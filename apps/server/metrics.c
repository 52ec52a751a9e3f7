#include "metrics.h"

#include <stdlib.h>
#include <string.h>

static const char *const histogram_names[HISTOGRAMS] = {
    "vllm:e2e_request_latency_seconds", "vllm:time_to_first_token_seconds",
    "vllm:inter_token_latency_seconds", "vllm:request_time_per_output_token_seconds",
    "vllm:request_queue_time_seconds",  "vllm:request_prefill_time_seconds",
    "vllm:request_decode_time_seconds", "vllm:request_prompt_tokens",
    "vllm:request_generation_tokens",
};

/* 1, 2, 5, 10 and so on, from a tenth of a millisecond or from one token. */
static double bound(histogram_name name, size_t bucket)
{
    static const double steps[] = {1, 2, 5};
    const size_t decade = bucket / COUNT_OF(steps);
    return steps[bucket % COUNT_OF(steps)] *
           pow(10, (double)decade - (name < PROMPT_TOKENS ? 4 : 0));
}

void metrics_observe(metrics *m, histogram_name name, double value)
{
    size_t bucket = 0;
    while (bucket < BUCKETS && value > bound(name, bucket))
        bucket++;
    m->histograms[name].counts[bucket]++;
    m->histograms[name].sum += value;
}

static void print_histogram(text *out, const char *name, const metrics *m, histogram_name which,
                            const char *labels)
{
    const histogram *h = &m->histograms[which];
    double count = 0;
    text_print(out, "# TYPE %s histogram\n", name);
    for (size_t i = 0; i < BUCKETS; i++)
        text_print(out, "%s_bucket{%s,le=\"%g\"} %.0f\n", name, labels, bound(which, i),
                   count += (double)h->counts[i]);
    count += (double)h->counts[BUCKETS];
    text_print(out, "%s_bucket{%s,le=\"+Inf\"} %.0f\n", name, labels, count);
    text_print(out, "%s_sum{%s} %.15g\n%s_count{%s} %.0f\n", name, labels, h->sum, name, labels,
               count);
}

static text labels_for(const char *model_name)
{
    text labels = {0};
    text_put(&labels, "engine=\"0\",model_name=\"");
    for (const char *c = model_name; *c; c++)
        text_print(&labels, "%s%c", strchr("\\\"\n", *c) ? "\\" : "", *c == '\n' ? 'n' : *c);
    text_put(&labels, "\"");
    return labels;
}

void metrics_print(text *out, const metrics *m, const char *model_name)
{
    static const char *const endings[ENDINGS] = {"stop", "length", "abort", "error"};
    const struct {
        const char *name;
        double value;
    } simple[] = {
        {"vllm:num_requests_running", (double)m->running},
        {"vllm:num_requests_waiting", (double)m->waiting},
        {"vllm:kv_cache_usage_perc", m->running_share},
        {"vllm:prompt_tokens_total", (double)m->prompt_tokens},
        {"vllm:prompt_tokens_cached_total", (double)m->cached_tokens},
        {"vllm:generation_tokens_total", (double)m->reply_tokens},
        {"vllm:prefix_cache_queries_total", (double)m->prompt_tokens},
        {"vllm:prefix_cache_hits_total", (double)m->cached_tokens},
        {"vllm:spec_decode_num_draft_tokens_total", (double)m->drafted},
        {"vllm:spec_decode_num_accepted_tokens_total", (double)m->accepted},
        {"gander:requests_turned_away_total", (double)m->turned_away},
        {"gander:cache_used_bytes", (double)m->used_bytes},
    };
    text labels = labels_for(model_name);
    for (size_t i = 0; i < COUNT_OF(simple); i++)
        text_print(out, "# TYPE %s %s\n%s{%s} %.15g\n", simple[i].name,
                   strstr(simple[i].name, "_total") ? "counter" : "gauge", simple[i].name,
                   labels.data, simple[i].value);
    text_put(out, "# TYPE vllm:request_success_total counter\n");
    for (size_t i = 0; i < ENDINGS; i++)
        text_print(out, "vllm:request_success_total{%s,finished_reason=\"%s\"} %.0f\n", labels.data,
                   endings[i], (double)m->endings[i]);
    for (histogram_name i = 0; i < HISTOGRAMS; i++)
        print_histogram(out, histogram_names[i], m, i, labels.data);
    /* Dashboards plot this over a request's choices, and there is only ever one. */
    print_histogram(out, "vllm:request_max_num_generation_tokens", m, REPLY_TOKENS, labels.data);
    free(labels.data);
}
