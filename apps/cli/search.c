/* gander search */
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "cli.h"

#define DEFAULT_TOP 10

static void print_hit(void *user, const char *path, float score)
{
    const arguments *args = user;
    if (args->json)
        print_json(json_pack("{so sf}", "input", path_json(path), "score", score));
    else
        printf("%7.4f  %s\n", score, path);
}

/* A query that names an image file is an example, and any other is a description. */
static int embed_query(float **embedding, gander_encoder *encoder, const arguments *args)
{
    struct stat file;
    if (args->media.count ||
        (args->word_count == 1 && !stat(args->words[0], &file) && S_ISREG(file.st_mode))) {
        gander_error error;
        gander_media image =
            args->media.count ? args->media.items[0] : (gander_media){args->words[0]};
        *embedding = reallocate(NULL, gander_encoder_get_info(encoder).dimensions, sizeof(float));
        gander_status status = gander_embed_image(*embedding, NULL, encoder, &image, &error);
        if (status != GANDER_NOT_IMAGE || args->media.count)
            return status ? fail_with(&error) : EXIT_SUCCESS;
        free(*embedding);
    }
    text query = {0};
    put_words(&query, args);
    int status = embed_texts(embedding, encoder, (const char *[]){query.data}, 1);
    free(query.data);
    return status;
}

/* The index names its model, and is then opened again to be checked against it. */
static gander_status open_both(gander_index **index, gander_encoder **encoder,
                               const arguments *args, gander_error *error)
{
    const char *path = args->model;
    gander_index *unchecked;
    gander_status status = gander_index_open(&unchecked, path, NULL, error);
    if (status)
        return status;
    const char *model = args->search_model ? args->search_model : gander_index_model(unchecked);
    status = gander_encoder_open(encoder, model, &args->options, error);
    gander_index_close(unchecked);
    return status ? status : gander_index_open(index, path, *encoder, error);
}

int command_search(const arguments *args)
{
    if (args->media.count + (args->word_count > 0) != 1)
        return misuse("give a query or one --image; see 'gander search --help'");
    gander_index *index = NULL;
    gander_encoder *encoder = NULL;
    gander_error error;
    float *embedding = NULL;
    int status = open_both(&index, &encoder, args, &error) ? fail_with(&error)
                                                           : embed_query(&embedding, encoder, args);
    if (!status && gander_index_search(index, embedding, args->top ? args->top : DEFAULT_TOP,
                                       print_hit, (void *)args, &error))
        status = fail_with(&error);
    free(embedding);
    gander_index_close(index);
    gander_encoder_close(encoder);
    return status;
}
