/* gander bench: the step and the sampler that every reply uses, on random tokens. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "cli.h"

typedef struct {
    const arguments *args;
    gander_model *model;
    gander_model_info info;
    gander_sequence *sequences[GANDER_STEP_ROWS];
    gander_sampler *samplers[GANDER_STEP_ROWS];
    gander_token picked[GANDER_STEP_ROWS];
    gander_error error;
    size_t tokens, steps, accepted; /* in the latest test */
} bench;

static size_t at_most(size_t n, size_t limit) { return n < limit ? n : limit; }

static gander_token random_token(const bench *b)
{
    return (gander_token)((size_t)random() % b->info.vocabulary);
}

static gander_status step(bench *b, gander_step_item *items, size_t first, size_t count)
{
    for (size_t i = 0; i < count; i++)
        items[i].sampler = items[i].logit_rows ? b->samplers[first + i] : NULL;
    gander_status status = gander_step(b->model, items, count, &b->error);
    for (size_t i = 0; i < count; i++)
        b->picked[first + i] = items[i].token;
    return status;
}

/* Short prompts share a step, and long ones take several. */
static gander_status prefill(bench *b, size_t length)
{
    gander_token tokens[GANDER_STEP_ROWS];
    gander_step_item items[GANDER_STEP_ROWS];
    gander_status status = GANDER_OK;
    for (size_t next = 0, left = length; length && next < b->args->batch && !status;) {
        size_t first = next, count = 0;
        for (size_t rows = 0; rows < GANDER_STEP_ROWS && next < b->args->batch; count++) {
            size_t taken = at_most(left, GANDER_STEP_ROWS - rows);
            left -= taken;
            items[count] =
                (gander_step_item){b->sequences[next], tokens + rows, taken, .logit_rows = !left};
            while (taken--)
                tokens[rows++] = random_token(b);
            next += !left;
            left = left ? left : length;
        }
        status = step(b, items, first, count);
    }
    b->tokens = length * b->args->batch;
    return status;
}

/* Every step counts towards `length`, and a step that accepts drafts counts for more. */
static gander_status decode(bench *b, size_t length)
{
    const size_t batch = b->args->batch, most = GANDER_STEP_ROWS / batch - 1;
    gander_step_item items[GANDER_STEP_ROWS];
    gander_token tokens[GANDER_STEP_ROWS];
    gander_status status = GANDER_OK;
    b->steps = b->accepted = 0;
    for (size_t done = 0; done < length && !status; b->steps++) {
        size_t furthest = 0;
        for (size_t i = 0, row = 0; i < batch; row += items[i++].count) {
            tokens[row] = b->picked[i];
            const size_t drafts = b->args->speculates
                                      ? gander_draft(tokens + row, at_most(most, length - done - 1),
                                                     b->sequences[i], b->samplers[i])
                                      : 0;
            items[i] = (gander_step_item){b->sequences[i], tokens + row, 1 + drafts, 1 + drafts,
                                          .drafts = drafts};
        }
        status = step(b, items, 0, batch);
        for (size_t i = 0; i < batch; i++) {
            b->accepted += items[i].accepted;
            furthest = items[i].accepted > furthest ? items[i].accepted : furthest;
        }
        done += 1 + furthest;
    }
    b->tokens = b->steps * batch + b->accepted;
    return status;
}

static int compare(const void *a, const void *b)
{
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

double median(double *values, size_t count)
{
    qsort(values, count, sizeof *values, compare);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

/* The median rate, after a short run to warm up. Each run starts at the same depth. */
static gander_status measure(double *tokens_per_s, bench *b, gander_status (*test)(bench *, size_t),
                             size_t length, size_t warm_up)
{
    const size_t runs = b->args->repeat;
    double *rates = reallocate(NULL, runs + 1, sizeof *rates);
    gander_status status = GANDER_OK;
    for (size_t run = 0; run <= runs && !status; run++) {
        double start = gander_now();
        status = test(b, run ? length : at_most(length, warm_up));
        rates[run] = length ? (double)b->tokens / (gander_now() - start) : 0;
        for (size_t i = 0; i < b->args->batch; i++)
            gander_sequence_rewind(b->sequences[i], b->args->depth);
    }
    if (!status)
        *tokens_per_s = median(rates + 1, runs);
    free(rates);
    return status;
}

static gander_status set_up(bench *b)
{
    const gander_sampling sampling = chosen_sampling(b->args, b->model, false);
    gander_status status = GANDER_OK;
    for (size_t i = 0; i < b->args->batch && !status; i++)
        if (!(status = gander_sequence_create(&b->sequences[i], b->model, &b->error)))
            status =
                gander_sampler_create(&b->samplers[i], b->model, &sampling, NULL, 0, &b->error);
    if (!status)
        status = prefill(b, b->args->depth);
    for (size_t i = 0; i < b->args->batch && b->args->depth && !status; i++)
        status = gander_sequence_snapshot(b->sequences[i], &b->error);
    return status;
}

/* A token's products, or its part of reading the weights if that is slower. */
static double least_weight_seconds(const bench *b, const gander_ceilings *ceilings, size_t rows)
{
    const double bytes = (double)b->info.streamed_bytes[b->args->options.quant];
    return fmax((double)b->info.operations_per_token / ceilings->operations_per_s,
                bytes / fmax(1, (double)at_most(rows, GANDER_STEP_ROWS)) /
                    ceilings->read_bytes_per_s);
}

/* The delta rule does three multiply-adds with each float of a state. */
static double least_prefill_seconds(const bench *b, const gander_ceilings *ceilings)
{
    const double seen = (double)b->args->depth + (double)(b->args->prompt + 1) / 2;
    const double operations = 6 * (double)b->info.state_bytes / sizeof(float) +
                              seen * (double)b->info.operations_per_pair;
    return least_weight_seconds(b, ceilings, b->args->prompt * b->args->batch) +
           operations / ceilings->float_operations_per_s;
}

static double least_decode_seconds(const bench *b, const gander_ceilings *ceilings)
{
    const double seen = (double)b->args->depth + (double)b->args->generate / 2;
    const double bytes =
        (double)b->info.state_bytes + seen * (double)b->info.kv_read_bytes_per_token;
    return least_weight_seconds(b, ceilings, b->args->batch) + bytes / ceilings->read_bytes_per_s;
}

static int report(const bench *b, double prefill_rate, double decode_rate)
{
    const arguments *args = b->args;
    gander_machine machine;
    gander_ceilings ceilings;
    gander_error error;
    if (gander_machine_describe(&machine, &args->options, &error) ||
        gander_machine_measure(&ceilings, &args->options, &error))
        return fail_with(&error);

    const double prefill_share = prefill_rate * least_prefill_seconds(b, &ceilings);
    const double step_tokens = b->steps ? (double)b->tokens / (double)(b->steps * args->batch) : 1;
    const double decode_share = decode_rate / step_tokens * least_decode_seconds(b, &ceilings);
    const char *quant = gander_quant_name(args->options.quant);
    if (args->json)
        return print_json(json_pack(
            "{sf sf sf sf sf sf sf ss ss ss sI sb ss*}", "prefill_tokens_per_s", prefill_rate,
            "decode_tokens_per_s", decode_rate, "tokens_per_step", step_tokens,
            "prefill_share_of_ceiling", prefill_share, "decode_share_of_ceiling", decode_share,
            "peak_operations_per_s", ceilings.operations_per_s, "read_bytes_per_s",
            ceilings.read_bytes_per_s, "quant", quant, "cpu", machine.cpu, "isa", machine.isa,
            "threads", (json_int_t)machine.threads, "seeded", b->info.seeded, "gpu",
            *machine.gpu ? machine.gpu : NULL));

    printf("%s%s weights on ", b->info.seeded ? "Seeded " : "", quant);
    print_processor(&machine);
    printf("; depth %zu, batch %zu\n", args->depth, args->batch);
    if (args->prompt)
        printf(
            "prefill %6zu tokens %9.1f tokens/s  %3.0f%% of the ceiling, at %.0f G operations/s\n",
            args->prompt, prefill_rate, 100 * prefill_share, ceilings.operations_per_s / 1e9);
    if (args->generate)
        printf("decode  %6zu tokens %9.1f tokens/s  %3.0f%% of the ceiling, at %.1f GB/s\n",
               args->generate, decode_rate, 100 * decode_share, ceilings.read_bytes_per_s / 1e9);
    if (args->generate && args->speculates)
        printf("with drafts, %.2f tokens a step\n", step_tokens);
    return EXIT_SUCCESS;
}

int command_bench(const arguments *args)
{
    if (!args->prompt && !args->generate)
        return misuse("there is nothing to time; raise --prompt or --generate");
    bench b = {.args = args};
    gander_options options = args->options;
    options.seed_weights = true;
    if (gander_model_describe(&b.info, args->model, &options, &b.error))
        return fail_with(&b.error);
    if (b.info.encoder)
        return bench_encoder(args, &options);
    if (gander_model_open(&b.model, args->model, &options, &b.error))
        return fail_with(&b.error);
    b.info = gander_model_get_info(b.model);

    int status;
    double prefill_rate, decode_rate;
    size_t longest = args->depth + (args->prompt > args->generate ? args->prompt : args->generate);
    if (longest > b.info.context)
        status = fail("the test needs %zu tokens, more than the context of %zu; shorten it",
                      longest, b.info.context);
    else if (set_up(&b) || measure(&prefill_rate, &b, prefill, args->prompt, GANDER_STEP_ROWS) ||
             measure(&decode_rate, &b, decode, args->generate, 2))
        status = fail_with(&b.error);
    else
        status = report(&b, prefill_rate, decode_rate);
    for (size_t i = 0; i < args->batch; i++) {
        gander_sampler_destroy(b.samplers[i]);
        gander_sequence_destroy(b.sequences[i]);
    }
    gander_model_close(b.model);
    return status;
}
