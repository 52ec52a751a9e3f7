/* What the commands over an encoder share. */
#include <stdio.h>
#include <stdlib.h>

#include "cli.h"

typedef struct {
    bool (*use)(void *user, const gander_file_result *image);
    void *user;
    size_t encoded, known, passed_over, failed;
    double start;
} tally;

static bool on_file(void *user, const gander_file_result *file)
{
    tally *t = user;
    bool goes_on = true;
    if (file->status == GANDER_NOT_IMAGE) {
        t->passed_over++;
    } else if (file->status) {
        t->failed++;
        fail("%s", file->message);
    } else {
        *(file->embedding ? &t->encoded : &t->known) += 1;
        if (t->use) {
            clear_bar();
            goes_on = t->use(t->user, file) && !fflush(stdout);
        }
    }
    if (file->position + 1 < file->total && gander_now() - t->start > 1)
        show_bar("Encoding", (double)file->position + 1, (double)file->total, "files");
    return goes_on;
}

int for_each_image(const arguments *args, gander_encoder *encoder, gander_index *index,
                   bool (*use)(void *user, const gander_file_result *image), void *user)
{
    tally t = {use, user, .start = gander_now()};
    gander_file_job job = {(const char *const *)args->words,
                           args->word_count,
                           args->exclude.items,
                           args->exclude.count,
                           index,
                           on_file,
                           &t};
    gander_error error;
    if (gander_embed_files(encoder, &job, &error))
        return fail_with(&error);
    clear_bar();
    if (!t.encoded && !t.known && !t.failed)
        return fail("no images were found; check the folders and any --exclude");
    if (index || t.encoded + t.passed_over + t.failed > 1)
        fprintf(stderr,
                "[%zu encoded in %.1f s, %zu already indexed, %zu not images, %zu failed]\n",
                t.encoded, gander_now() - t.start, t.known, t.passed_over, t.failed);
    return t.failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

int embed_texts(float **embeddings, gander_encoder *encoder, const char *const *texts, size_t count)
{
    *embeddings =
        reallocate(NULL, count * gander_encoder_get_info(encoder).dimensions, sizeof(float));
    size_t cut = 0;
    gander_error error;
    if (count && gander_embed_texts(*embeddings, &cut, encoder, texts, count, &error))
        return fail_with(&error);
    if (cut)
        fprintf(stderr, "Texts longer than the model reads were cut: %zu.\n", cut);
    return EXIT_SUCCESS;
}
