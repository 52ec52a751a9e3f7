/* gander classify */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli.h"

#define DEFAULT_TOP 5 /* of a model's own classes; given labels are all shown */

typedef struct {
    const char *label;
    float score;
} verdict;

typedef struct {
    const arguments *args;
    gander_encoder *encoder;
    const char **labels;
    size_t count, shown;
    float *embeddings; /* of the labels; NULL for the model's own classes */
    verdict *verdicts;
} classifier;

static int best_first(const void *a, const void *b)
{
    float x = ((const verdict *)a)->score, y = ((const verdict *)b)->score;
    return (x < y) - (x > y);
}

static bool classify(void *user, const gander_file_result *image)
{
    const classifier *c = user;
    const size_t dimensions = gander_encoder_get_info(c->encoder).dimensions;
    for (size_t i = 0; i < c->count; i++)
        c->verdicts[i] =
            c->embeddings
                ? (verdict){c->labels[i], gander_encoder_match(c->encoder, image->embedding,
                                                               c->embeddings + i * dimensions)}
                : (verdict){gander_encoder_class_name(c->encoder, i), image->chances[i]};
    qsort(c->verdicts, c->count, sizeof *c->verdicts, best_first);
    if (!c->args->json) {
        puts(image->path);
        for (size_t i = 0; i < c->shown; i++)
            printf("  %-10.4g%s\n", c->verdicts[i].score, c->verdicts[i].label);
        return true;
    }
    json_t *labels = json_array();
    for (size_t i = 0; i < c->shown; i++)
        json_array_append_new(labels, json_pack("{ss sf}", "label", c->verdicts[i].label, "score",
                                                c->verdicts[i].score));
    return !print_json(json_pack("{so so}", "input", path_json(image->path), "labels", labels));
}

/* The labels point into `all`. */
static void split_labels(classifier *c, text *all)
{
    for (size_t i = 0; i < c->args->labels.count; i++) {
        text_put(all, c->args->labels.items[i]);
        text_append(all, ",", 1);
    }
    c->labels = reallocate(NULL, all->bytes, sizeof *c->labels);
    for (char *rest = all->data, *label; (label = strsep(&rest, ",\r\n"));) {
        label += strspn(label, " ");
        for (size_t end = strlen(label); end && label[end - 1] == ' '; end--)
            label[end - 1] = '\0';
        if (*label)
            c->labels[c->count++] = label;
    }
}

static int classify_all(classifier *c)
{
    const size_t top = c->args->top ? c->args->top : c->count ? c->count : DEFAULT_TOP;
    if (c->count && embed_texts(&c->embeddings, c->encoder, c->labels, c->count))
        return EXIT_FAILURE;
    c->count = c->count ? c->count : gander_encoder_get_info(c->encoder).classes;
    if (!c->count)
        return misuse("this model has no classes of its own; give --labels \"a cat,a dog\"");
    c->shown = top < c->count ? top : c->count;
    c->verdicts = reallocate(NULL, c->count, sizeof *c->verdicts);
    return for_each_image(c->args, c->encoder, NULL, classify, c);
}

int command_classify(const arguments *args)
{
    classifier c = {args};
    text all = {0};
    gander_error error;
    split_labels(&c, &all);
    int status = gander_encoder_open(&c.encoder, args->model, &args->options, &error)
                     ? fail_with(&error)
                     : classify_all(&c);
    gander_encoder_close(c.encoder);
    free(c.verdicts);
    free(c.embeddings);
    free((void *)c.labels);
    free(all.data);
    return status;
}
