/* Shows Python what the engine computes: probe MODEL QUANT [ISA [DEVICE [KV]]]
 *
 * Each line of input is a JSON request, and gets a line of JSON back:
 *   {"text", "control"}     the token ids
 *   {"messages", "think", "tools", "effort", "thoughts"}
 *       the prompt's token ids; a message may have "media" paths, and "calls" of [name, arguments]
 *   {"image", "width", "height", "filter", "file"}
 *       decodes, resizes if asked, writes the pixels to the file, and gives their width and height
 *   {"tokens", "steps", "logits_from", "forget_at", "file"}
 *       reads the tokens in steps of the given sizes, and writes float32 logits and then the final
 *       state to the file. "forget_at" zeroes the recurrent state at that position.
 *   {"tokens", "heads"}
 *       reads them in one step, and compares the split head with the full one at each, by the
 * model's advice for sampling */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "engine/model.h"
#include "text/bpe.h"

static gander_error error;

static void must(bool succeeded)
{
    if (succeeded)
        return;
    fprintf(stderr, "probe: %s\n", *error.message ? error.message : "bad request");
    _Exit(EXIT_FAILURE);
}

static size_t size_at(const json_t *object, const char *key)
{
    return (size_t)json_integer_value(json_object_get(object, key));
}

static void encode_chat(gander_tokens *tokens, gander_model *model, const json_t *request)
{
    static const char *const roles[] = {"system", "user", "assistant", "tool"};
    const json_t *list = json_object_get(request, "messages");
    gander_message messages[64] = {0};
    gander_media media[8], *next = media;
    gander_call calls[64], *next_call = calls;
    must(json_array_size(list) <= COUNT_OF(messages));
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *message = json_array_get(list, i);
        for (gander_role role = 0; role < COUNT_OF(roles); role++)
            if (gander_json_equals(json_object_get(message, "role"), roles[role]))
                messages[i].role = role;
        messages[i].content = json_string_value(json_object_get(message, "content"));
        const json_t *files = json_object_get(message, "media");
        messages[i].media = next;
        for (; messages[i].media_count < json_array_size(files); messages[i].media_count++) {
            const char *path = json_string_value(json_array_get(files, messages[i].media_count));
            must(next < media + COUNT_OF(media));
            *next++ = (gander_media){path, .video = strstr(path, ".mkv")};
        }
        messages[i].reasoning = json_string_value(json_object_get(message, "reasoning_content"));
        const json_t *called = json_object_get(message, "calls");
        messages[i].calls = next_call;
        for (; messages[i].call_count < json_array_size(called); next_call++)
            must(next_call < calls + COUNT_OF(calls) &&
                 !json_unpack(json_array_get(called, messages[i].call_count++), "[ss]",
                              &next_call->name, &next_call->arguments));
    }
    gander_tool tools[8] = {0};
    const json_t *offered = json_object_get(request, "tools");
    for (size_t i = 0; i < json_array_size(offered); i++)
        must(i < COUNT_OF(tools) &&
             !json_unpack(json_array_get(offered, i), "[sss]", &tools[i].name,
                          &tools[i].description, &tools[i].parameters));
    const json_t *think = gander_json_get(request, "think");
    gander_prompt prompt = {0};
    const gander_chat chat = {messages,
                              json_array_size(list),
                              tools,
                              json_array_size(offered),
                              think ? json_is_true(think) : gander_model_thinks_by_default(model),
                              .effort = (gander_effort)size_at(request, "effort"),
                              .thoughts = (gander_thoughts)size_at(request, "thoughts")};
    must(!gander_chat_prepare(&prompt, model, &chat, &error));
    *tokens = prompt.tokens;
}

static void read_tokens(gander_model *model, const json_t *request)
{
    gander_backend *backend = model->budget.backend;
    const json_t *steps = json_object_get(request, "steps");
    const size_t from = size_at(request, "logits_from");
    FILE *file = fopen(json_string_value(json_object_get(request, "file")), "wb");
    gander_sequence *sequence;
    must(file && !gander_sequence_create(&sequence, model, &error));

    for (size_t step = 0, at = 0; step < json_array_size(steps); step++) {
        gander_token ids[GANDER_STEP_ROWS];
        size_t count = (size_t)json_integer_value(json_array_get(steps, step));
        must(count <= GANDER_STEP_ROWS);
        if (at == size_at(request, "forget_at"))
            backend->state_copy(backend, sequence->state, NULL);
        for (size_t i = 0; i < count; i++, at++)
            ids[i] = (gander_token)json_integer_value(
                json_array_get(json_object_get(request, "tokens"), at));
        gander_step_item item = {sequence, ids, count,
                                 .logit_rows = at > from ? min_size(count, at - from) : 0};
        must(!gander_step(model, &item, 1, &error));
        for (size_t row = 0; row < item.logit_rows; row++)
            fwrite(item.logits + row * item.logit_stride, sizeof(float), model->info.vocabulary,
                   file);
    }

    float *state = malloc(model->info.state_bytes + 1);
    must(state);
    backend->state_read(backend, state, sequence->state);
    fwrite(state, 1, model->info.state_bytes, file);
    must(!fclose(file));
    free(state);
    gander_sequence_destroy(sequence);
}

static int falling(const void *a, const void *b)
{
    return (*(const float *)a < *(const float *)b) - (*(const float *)a > *(const float *)b);
}

/* Over the full head's top k, and before top-p, which would only hide differences. */
static double divergence(const float *full, const float *split, size_t count, gander_sampling s)
{
    float *sorted = malloc(count * sizeof *sorted), top = -INFINITY;
    must(sorted);
    for (size_t i = 0; i < count; i++)
        top = (sorted[i] = full[i]) > top ? full[i] : top;
    if (s.top_k)
        qsort(sorted, count, sizeof *sorted, falling);
    const double temperature = fmaxf(s.temperature, COLDEST);
    const double least = s.top_k ? sorted[min_size(s.top_k, count) - 1] : top - 60 * temperature;
    double totals[2] = {0}, gaps = 0;
    for (size_t i = 0; i < count; i++) {
        if (full[i] < least)
            continue;
        const double weight = exp((full[i] - top) / temperature);
        totals[0] += weight;
        totals[1] += exp((split[i] - top) / temperature);
        gaps += weight * (full[i] - split[i]) / temperature;
    }
    free(sorted);
    return gaps / totals[0] + log(totals[1] / totals[0]);
}

static void compare_heads(gander_model *model, const json_t *list)
{
    const gander_decoder *d = &model->decoder;
    const gander_sampling advice = gander_model_sampling(model, false);
    const size_t count = json_array_size(list), vocabulary = model->info.vocabulary;
    gander_token ids[GANDER_STEP_ROWS];
    gander_sampler *sampler;
    gander_step_item item = {NULL, ids, count, count};
    float *split = malloc(d->logits.stride * sizeof(float));
    must(split && count <= GANDER_STEP_ROWS && d->head.errors);
    for (size_t i = 0; i < count; i++)
        ids[i] = (gander_token)json_integer_value(json_array_get(list, i));
    must(!gander_sequence_create(&item.sequence, model, &error) &&
         !gander_step(model, &item, 1, &error) &&
         !gander_sampler_create(&sampler, model, &advice, NULL, 0, &error));

    size_t same = 0, panels[2] = {0};
    double kl = 0;
    for (size_t row = 0; row < 2 * count; row++) {
        const bool greedy = row % 2;
        const float *full = row_at(d->logits, row / 2);
        const gander_linear_op coarse = {
            {split}, rows_from(d->rows.x, row / 2, 0), 1, d->final_norm, &d->head.matrix};
        d->rows.backend->linear(d->rows.backend, &coarse);
        model->shortlist.refined_panels = 0;
        const gander_token top =
            gander_shortlist_refine(&model->shortlist, &coarse, sampler, greedy);
        panels[greedy] += model->shortlist.refined_panels;
        if (greedy)
            same += full[top] == model->shortlist.kernels->largest(full, vocabulary);
        else
            kl += divergence(full, split, vocabulary, advice);
    }
    const double all = (double)matrix_panels(&d->head.matrix);
    printf("{\"same_top\": %zu, \"kl\": %g, \"refined_sampling\": %g, \"refined_greedy\": %g}\n",
           same, kl, (double)panels[false] / all, (double)panels[true] / all);
    fflush(stdout);
    gander_sampler_destroy(sampler);
    gander_sequence_destroy(item.sequence);
    free(split);
}

static gander_status choose_size(gander_extent *size, const void *request, gander_error *unused)
{
    (void)unused;
    *size = (gander_extent){size_at(request, "width"), size_at(request, "height")};
    return GANDER_OK;
}

static void write_pixels(gander_tokens *size, const json_t *request)
{
    gander_content content;
    gander_pixels image;
    gander_media media = {json_string_value(json_object_get(request, "image"))};
    must(!gander_content_open(&content, &media, &error));
    const gander_fit fit = {size_at(request, "width") ? choose_size : NULL, request,
                            (gander_filter)size_at(request, "filter")};
    must(!gander_image_read(&image, content.data, content.bytes, media.path, fit, &error));
    FILE *file = fopen(json_string_value(json_object_get(request, "file")), "wb");
    must(file && fwrite(image.rgb, 3 * image.width, image.height, file) && !fclose(file));
    must(gander_tokens_append(
        size, (gander_token[]){(gander_token)image.width, (gander_token)image.height}, 2));
    free(image.rgb);
    gander_region_release(&content.file);
}

static void answer(gander_model *model, const json_t *request)
{
    gander_tokens tokens = {0};
    const json_t *text = json_object_get(request, "text");
    bool control = json_is_true(json_object_get(request, "control"));
    if (text)
        must(!gander_tokenize(&tokens, gander_model_tokenizer(model), json_string_value(text),
                              json_string_length(text),
                              control ? GANDER_PARSE_CONTROL : GANDER_PLAIN_TEXT, &error));
    else if (json_object_get(request, "messages"))
        encode_chat(&tokens, model, request);
    else if (json_object_get(request, "image"))
        write_pixels(&tokens, request);
    else
        read_tokens(model, request);

    printf("{\"vocabulary\": %zu, \"tokens\": [", model->info.vocabulary);
    for (size_t i = 0; i < tokens.count; i++)
        printf("%s%d", i ? "," : "", tokens.ids[i]);
    puts("]}");
    fflush(stdout);
    gander_tokens_free(&tokens);
}

int main(int argc, char **argv)
{
    must(argc >= 3);
    gander_options options = {.isa = argc > 3 && *argv[3] ? argv[3] : NULL,
                              .device = argc > 4 ? argv[4] : NULL,
                              .kv_fp8 = argc > 5 && !strcmp(argv[5], "fp8")};
    while (strcmp(gander_quant_name(options.quant), argv[2]) != 0)
        must(++options.quant < GANDER_QUANT_COUNT);
    gander_model *model;
    must(!gander_model_open(&model, argv[1], &options, &error));
    for (json_t *request;
         (request = json_loadf(stdin, JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL, NULL));) {
        if (json_object_get(request, "heads"))
            compare_heads(model, json_object_get(request, "tokens"));
        else
            answer(model, request);
        json_decref(request);
    }
    gander_model_close(model);
    return EXIT_SUCCESS;
}
