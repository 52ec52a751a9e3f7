/* gander embed */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "cli.h"

#define NPY_HEADER_BYTES 128

typedef struct {
    size_t dimensions, rows;
    FILE *array; /* NULL: the embeddings go into the lines */
} sink;

static bool write_row(sink *s, const char *input, const float *embedding)
{
    json_t *line = json_pack("{so}", "input", path_json(input));
    if (s->array) {
        fwrite(embedding, sizeof(float), s->dimensions, s->array);
        json_object_set_new(line, "row", json_integer((json_int_t)s->rows++));
    } else {
        json_t *values = json_array();
        for (size_t i = 0; i < s->dimensions; i++)
            json_array_append_new(values, json_real(embedding[i]));
        json_object_set_new(line, "embedding", values);
    }
    return !print_json(line) && !(s->array && ferror(s->array));
}

static bool write_image(void *user, const gander_file_result *image)
{
    return write_row(user, image->path, image->embedding);
}

static int write_all(sink *s, gander_encoder *encoder, const arguments *args)
{
    float *texts;
    int status = embed_texts(&texts, encoder, args->texts.items, args->texts.count);
    if (!status) {
        status =
            args->word_count ? for_each_image(args, encoder, NULL, write_image, s) : EXIT_SUCCESS;
        for (size_t i = 0; i < args->texts.count; i++)
            write_row(s, args->texts.items[i], texts + i * s->dimensions);
    }
    free(texts);
    return status;
}

/* The header has a fixed length, so that it can be written again once the rows are counted. */
static void write_npy_header(const sink *s)
{
    char shape[NPY_HEADER_BYTES];
    snprintf(shape, sizeof shape, "{'descr': '<f4', 'fortran_order': False, 'shape': (%zu, %zu)}",
             s->rows, s->dimensions);
    fseek(s->array, 0, SEEK_SET);
    fprintf(s->array, "\x93NUMPY%c%c%c%c%-*s\n", 1, 0, NPY_HEADER_BYTES - 10, 0,
            NPY_HEADER_BYTES - 11, shape);
}

/* An older file is replaced only by a finished one that has rows. */
static int write_array(sink *s, gander_encoder *encoder, const arguments *args)
{
    text draft = {0};
    text_print(&draft, "%s.incomplete", args->output);
    int status = EXIT_SUCCESS;
    bool written = (s->array = fopen(draft.data, "wb"));
    if (written) {
        write_npy_header(s);
        status = write_all(s, encoder, args);
        write_npy_header(s);
        written = !ferror(s->array);
        written = !fclose(s->array) && written && (!s->rows || !rename(draft.data, args->output));
    }
    if (!written)
        status = fail("cannot write %s: %s; choose another place", args->output, strerror(errno));
    remove(draft.data);
    free(draft.data);
    return status;
}

static int update_index(gander_encoder *encoder, const arguments *args)
{
    gander_index *index;
    gander_error error;
    size_t deleted;
    if (gander_index_open(&index, args->index, encoder, &error))
        return fail_with(&error);
    int status = args->word_count ? for_each_image(args, encoder, index, NULL, NULL) : EXIT_SUCCESS;
    if (args->prune && status)
        fputs("Nothing was pruned, since a file that failed may be one that moved.\n", stderr);
    else if (args->prune && gander_index_prune(&deleted, index, &error))
        status = fail_with(&error);
    else if (args->prune)
        fprintf(stderr, "[%zu pruned]\n", deleted);
    gander_index_close(index);
    return status;
}

int command_embed(const arguments *args)
{
    const char *extension = args->output ? strrchr(args->output, '.') : ".npy";
    if (!args->word_count && !args->texts.count && !args->prune)
        return misuse("there is nothing to embed; give files, folders or --text");
    if (args->index ? args->output || args->texts.count : args->prune)
        return misuse("--index takes no --text or --output, and --prune needs --index");
    if (!extension || strcasecmp(extension, ".npy") != 0)
        return misuse("--output takes a .npy file; for JSON Lines, redirect standard output");

    gander_encoder *encoder;
    gander_error error;
    if (gander_encoder_open(&encoder, args->model, &args->options, &error))
        return fail_with(&error);
    sink s = {gander_encoder_get_info(encoder).dimensions};
    int status = args->index ? update_index(encoder, args)
                             : (args->output ? write_array : write_all)(&s, encoder, args);
    gander_encoder_close(encoder);
    return status;
}
