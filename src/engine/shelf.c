#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "engine/model.h"
#include "engine/record.h"
#include "format/prepared.h"
#include "text/bpe.h"

#define DEFAULT_BYTES ((uint64_t)16e9)
#define SUFFIX ".prefix"
#define NAME_DIGITS 16

static gander_path path_of(const gander_shelf *shelf, const gander_shelved *file)
{
    return gander_path_of("%s/%s", shelf->folder.text, file->name);
}

static void remove_file(gander_shelf *shelf, gander_shelved *file)
{
    unlink(path_of(shelf, file).text);
    gander_tokens_free(&file->tokens);
    *file = shelf->files[--shelf->count];
}

/* Only these are ever deleted. What a killed writer left counts too, and goes in its turn. */
static bool is_ours(const char *name)
{
    return strspn(name, "0123456789abcdef") == NAME_DIGITS &&
           !strncmp(name + NAME_DIGITS, SUFFIX, strlen(SUFFIX)) &&
           strlen(name) < sizeof(gander_shelved){0}.name;
}

static bool list_file(gander_model *model, const char *name)
{
    gander_shelf *shelf = &model->shelf;
    if (!gander_reserve(&shelf->files, &shelf->capacity, shelf->count + 1, sizeof *shelf->files))
        return false;
    gander_shelved *file = &shelf->files[shelf->count++];
    *file = (gander_shelved){0};
    memcpy(file->name, name, strlen(name) + 1);
    const gander_path path = path_of(shelf, file);
    gander_record record = {0};
    gander_record_read(&record, NULL, model, path.text, NULL);
    file->tokens = record.tokens;
    file->kind = record.notes.bytes && *record.notes.data == 'f' ? MARK_FORK : MARK_LATEST;
    file->stamp = gander_file_stamp(path.text);
    free(record.notes.data);
    return true;
}

gander_status gander_shelf_open(gander_model *model, gander_error *error)
{
    const char *name = model->files.options.cache_folder;
    if (!name)
        return GANDER_OK;
    gander_shelf *shelf = &model->shelf;
    shelf->folder = gander_path_of("%s", name);
    gander_make_parents(name);
    mkdir(name, 0700);
    DIR *folder = access(name, W_OK) ? NULL : opendir(name);
    if (!folder)
        return gander_fail(error, GANDER_IO, "cannot use %s as a cache folder: %s", name,
                           strerror(errno));
    bool listed = true;
    for (const struct dirent *entry; listed && (entry = readdir(folder));)
        listed = !is_ours(entry->d_name) || list_file(model, entry->d_name);
    closedir(folder);
    return listed ? GANDER_OK : gander_out_of_memory(error);
}

void gander_shelf_close(gander_shelf *shelf)
{
    while (shelf->count)
        gander_tokens_free(&shelf->files[--shelf->count].tokens);
    free(shelf->files);
}

bool gander_shelf_fetch(gander_sequence *s, const gander_tokens *wanted, size_t length)
{
    gander_shelf *shelf = &s->model->shelf;
    gander_shelved *best = NULL;
    length += FORK_GAIN - 1;
    for (size_t i = 0; i < shelf->count; i++) {
        const size_t usable = gander_prefix_usable(s->model, &shelf->files[i].tokens, wanted);
        if (usable > length)
            best = &shelf->files[i], length = usable;
    }
    if (!best)
        return false;
    const gander_path path = path_of(shelf, best);
    gander_record record = {0};
    gander_record_read(&record, s, s->model, path.text, NULL);
    gander_tokens_free(&best->tokens);
    best->tokens = record.tokens;
    free(record.notes.data);
    if (s->tokens.count) {
        utimensat(AT_FDCWD, path.text, NULL, 0);
        best->stamp = gander_file_stamp(path.text);
        gander_prefix_mark(s, best->kind);
    }
    return true;
}

/* ---- Saving ---- */

static bool starts(const gander_tokens *whole, const gander_tokens *part)
{
    return part->count && common_length(whole, part) == part->count;
}

static bool covers(const gander_model *model, const gander_tokens *a, const gander_tokens *b)
{
    return starts(a, b) && (a->count == b->count || !is_recurrent(model));
}

static bool is_shelved(const gander_model *model, const gander_tokens *tokens)
{
    for (size_t i = 0; i < model->shelf.count; i++)
        if (covers(model, &model->shelf.files[i].tokens, tokens))
            return true;
    return false;
}

static bool is_valued(const gander_prefixes *p, const gander_tokens *tokens)
{
    for (const gander_mark *mark = p->marks; mark < p->marks + p->count; mark++)
        if (mark->kind != MARK_SPARE && mark->sequence->tokens.count == tokens->count &&
            starts(&mark->sequence->tokens, tokens))
            return true;
    return false;
}

/* A conversation's earlier turns go, and then the files that were used longest ago. */
static void tidy(gander_model *model, const gander_tokens *newest)
{
    gander_shelf *shelf = &model->shelf;
    const uint64_t chosen = model->files.options.cache_folder_bytes;
    uint64_t bytes = 0;
    for (size_t i = shelf->count; i--;) {
        gander_shelved *file = &shelf->files[i];
        if (file->kind != MARK_FORK && starts(newest, &file->tokens) &&
            !is_valued(&model->prefixes, &file->tokens))
            remove_file(shelf, file);
        else
            bytes += file->stamp.bytes;
    }
    while (bytes > (chosen ? chosen : DEFAULT_BYTES)) {
        gander_shelved *oldest = shelf->files;
        for (gander_shelved *file = shelf->files; file < shelf->files + shelf->count; file++)
            oldest = file->stamp.modified_ns < oldest->stamp.modified_ns ? file : oldest;
        bytes -= oldest->stamp.bytes;
        remove_file(shelf, oldest);
    }
}

static gander_status save_mark(gander_model *model, const gander_mark *mark, gander_error *error)
{
    const gander_tokens *tokens = &mark->sequence->tokens;
    gander_shelved file;
    snprintf(file.name, sizeof file.name, "%016" PRIx64 SUFFIX,
             gander_hash((uint64_t)(gander_now() * 1e9), tokens->ids,
                         tokens->count * sizeof *tokens->ids));
    char kind = mark->kind == MARK_FORK ? 'f' : 'l';
    TRY(gander_record_write(path_of(&model->shelf, &file).text, mark->sequence,
                            &(gander_buffer){&kind, 1}, error));
    if (!list_file(model, file.name))
        return gander_out_of_memory(error);
    tidy(model, tokens);
    return GANDER_OK;
}

gander_status gander_model_save_cache(bool *saved, gander_model *model, gander_error *error)
{
    gander_prefixes *p = &model->prefixes;
    *saved = false;
    for (size_t i = 0; i < p->count && *model->shelf.folder.text; i++) {
        gander_mark *mark = &p->marks[i];
        if (mark->kind == MARK_SPARE || mark->shelved)
            continue;
        mark->shelved = true;
        if (mark->sequence->tokens.count >= FORK_GAIN &&
            !is_shelved(model, &mark->sequence->tokens)) {
            TRY(save_mark(model, mark, error));
            *saved = true;
            break;
        }
    }
    return GANDER_OK;
}
