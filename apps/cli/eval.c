/* gander eval: windows of 512 tokens, scored on their second half, as llama-perplexity does. */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli.h"

#define WINDOW ((size_t)512)
#define SCORED_FROM (WINDOW / 2)

typedef struct {
    gander_model *model;
    gander_sequence *sequence;
    gander_step_item window;
    double surprise; /* the sum of -log p over the true tokens */
} contender;

typedef struct {
    contender tested, reference;
    size_t vocabulary, scored, agreements;
    double divergence;
} scores;

static gander_status open_contender(contender *c, const arguments *args, bool is_reference,
                                    gander_error *error)
{
    gander_options options = args->options;
    options.speculate = GANDER_SPECULATE_OFF;
    if (is_reference) {
        options.quant = GANDER_BF16;
        options.kv_fp8 = false;
    }
    gander_status status = gander_model_open(&c->model, args->model, &options, error);
    return status ? status : gander_sequence_create(&c->sequence, c->model, error);
}

static gander_status read_window(contender *c, const gander_token *tokens, gander_error *error)
{
    gander_sequence_rewind(c->sequence, 0);
    c->window = (gander_step_item){c->sequence, tokens, WINDOW, .logit_rows = WINDOW - SCORED_FROM};
    return gander_step(c->model, &c->window, 1, error);
}

typedef struct {
    const float *logits;
    size_t best;
    double log_total;
} distribution;

static distribution predict(contender *c, size_t row, size_t vocabulary)
{
    distribution d = {c->window.logits + row * c->window.logit_stride, 0, 0};
    for (size_t i = 1; i < vocabulary; i++)
        d.best = d.logits[i] > d.logits[d.best] ? i : d.best;
    double total = 0;
    for (size_t i = 0; i < vocabulary; i++)
        total += expf(d.logits[i] - d.logits[d.best]);
    d.log_total = d.logits[d.best] + log(total);
    c->surprise += d.log_total - d.logits[c->window.tokens[SCORED_FROM + row + 1]];
    return d;
}

static void score_window(scores *s)
{
    for (size_t row = 0; SCORED_FROM + row + 1 < WINDOW; row++, s->scored++) {
        distribution p = predict(&s->reference, row, s->vocabulary);
        distribution q = predict(&s->tested, row, s->vocabulary);
        s->agreements += p.best == q.best;
        for (size_t i = 0; i < s->vocabulary; i++) {
            double log_p = p.logits[i] - p.log_total;
            s->divergence += expf((float)log_p) * (log_p - (q.logits[i] - q.log_total));
        }
    }
}

static int report(const scores *s, const arguments *args)
{
    const double n = (double)s->scored, agreement = (double)s->agreements / n;
    const double perplexity = exp(s->tested.surprise / n),
                 reference = exp(s->reference.surprise / n);
    const char *quant = gander_quant_name(args->options.quant);
    if (args->json)
        return print_json(json_pack("{sf sf sf sf sI ss}", "mean_kl", s->divergence / n,
                                    "top1_agreement", agreement, "perplexity", perplexity,
                                    "reference_perplexity", reference, "scored_tokens",
                                    (json_int_t)s->scored, "quant", quant));
    printf("%s against bf16, on %zu tokens\nmean KL          %.5f\ntop-1 agreement  %.2f%%\n"
           "perplexity       %.4f (bf16: %.4f)\n",
           quant, s->scored, s->divergence / n, 100 * agreement, perplexity, reference);
    return EXIT_SUCCESS;
}

static int evaluate(scores *s, gander_tokens *tokens, const text *input, const arguments *args)
{
    gander_error error;
    if (open_contender(&s->tested, args, false, &error) ||
        gander_tokenize(tokens, gander_model_tokenizer(s->tested.model), input->data, input->bytes,
                        GANDER_PLAIN_TEXT, &error))
        return fail_with(&error);
    if (tokens->count < WINDOW)
        return fail("%s is %zu tokens; give a text of at least %zu", args->text, tokens->count,
                    WINDOW);
    if (open_contender(&s->reference, args, true, &error))
        return fail_with(&error);

    s->vocabulary = gander_model_get_info(s->tested.model).vocabulary;
    size_t windows =
        tokens->count / WINDOW < args->windows ? tokens->count / WINDOW : args->windows;
    for (size_t i = 0; i < windows; i++) {
        if (isatty(STDERR_FILENO))
            fprintf(stderr, "window %zu of %zu\r", i + 1, windows);
        if (read_window(&s->reference, tokens->ids + i * WINDOW, &error) ||
            read_window(&s->tested, tokens->ids + i * WINDOW, &error))
            return fail_with(&error);
        score_window(s);
    }
    return report(s, args);
}

int command_eval(const arguments *args)
{
    if (!args->text)
        return misuse("eval needs --text FILE; see 'gander eval --help'");
    text input = {0};
    gander_tokens tokens = {0};
    scores s = {0};
    int status = text_read(&input, args->text);
    if (!status) {
        text_unify_newlines(&input);
        status = evaluate(&s, &tokens, &input, args);
    }
    gander_sequence_destroy(s.tested.sequence);
    gander_sequence_destroy(s.reference.sequence);
    gander_model_close(s.tested.model);
    gander_model_close(s.reference.model);
    gander_tokens_free(&tokens);
    free(input.data);
    return status;
}
