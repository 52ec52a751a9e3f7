#include "engine/record.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#include "engine/model.h"
#include "format/prepared.h"

#define MAGIC "GANDER\r\n"
#define FORMAT_VERSION 1
#define BUFFER_BYTES                                                            \
    ((size_t)256 << 10) /* pieces of pages are too small for a system call each \
                         */

typedef struct {
    char magic[8];
    uint64_t version;
    uint64_t model, layout;
    uint64_t note_bytes, tokens, scenes;
} header;

/* One walk over the sections both writes and reads them. */
typedef struct {
    XXH3_state_t sum;
    FILE *stream;
    bool loads, failed;
    const gander_kernels *kernels;
} ledger;

static void carry(void *user, void *piece, size_t bytes)
{
    ledger *l = user;
    if (!bytes || l->failed)
        return;
    l->failed =
        (l->loads ? fread(piece, bytes, 1, l->stream) : fwrite(piece, bytes, 1, l->stream)) != 1;
    XXH3_64bits_update(&l->sum, piece, bytes);
}

static void carry_floats(void *user, void *piece, size_t bytes)
{
    ledger *l = user;
    carry(l, piece, bytes);
    if (bytes && !l->failed && isnan(l->kernels->largest(piece, bytes / sizeof(float)))) {
        l->failed = true;
        errno = EDOM;
    }
}

/* Carries the checksum of what came since the last. Returns whether all is well. */
static bool seal(ledger *l)
{
    const uint64_t sum = XXH3_64bits_digest(&l->sum);
    uint64_t stored = sum;
    carry(l, &stored, sizeof stored);
    XXH3_64bits_reset(&l->sum);
    l->failed |= stored != sum;
    return !l->failed;
}

/* Free it after the stream is closed. Without it the stream is only slower. */
static char *widen_buffer(FILE *stream)
{
    char *buffer = malloc(BUFFER_BYTES);
    if (buffer)
        setvbuf(stream, buffer, _IOFBF, BUFFER_BYTES);
    return buffer;
}

static void start_ledger(ledger *l, FILE *stream, bool loads, const gander_model *model)
{
    *l =
        (ledger){.stream = stream, .loads = loads, .kernels = &model->files.processors.cpu.kernels};
    XXH3_64bits_reset(&l->sum);
}

static bool carry_state(ledger *l, gander_sequence *s)
{
    gander_backend *b = s->model->budget.backend;
    carry(l, s->clock, s->tokens.count * sizeof *s->clock);
    carry(l, s->hidden, hidden_floats(s->model) * sizeof(float));
    l->failed |= b->state_carry(b, s->state, (gander_porter){l->loads, carry_floats, l}, NULL) != 0;
    for (size_t i = 0; i < div_up(s->tokens.count, PAGE_TOKENS) && !l->failed; i++)
        l->failed |= b->page_carry(b, s->pages[i], (gander_porter){l->loads, carry, l}, NULL) != 0;
    return seal(l);
}

/* All that the meaning of a state's bytes depends on, beside the weights. */
static uint64_t layout_of(const gander_model *m)
{
    const gander_files *f = &m->files;
    const uint64_t facts[] = {
        f->config_hash,        f->options.quant,     f->options.kv_fp8,
        m->info.mtp,           !!f->processors.gpu,  !!f->processors.tensix,
        m->budget.state_bytes, m->budget.page_bytes, f->processors.cpu.kernels.isa};
    return gander_hash(gander_hash(0, GANDER_VERSION, strlen(GANDER_VERSION)), facts, sizeof facts);
}

static uint64_t identity_of(gander_model *m)
{
    if (!m->identity)
        m->identity = gander_files_identity(&m->files);
    return m->identity;
}

/* ---- Writing ---- */

/* False if one of them is forgotten. */
static bool list_scenes(gander_buffer *list, const gander_sequence *s)
{
    gander_scene_id id = {0};
    for (size_t at = 0; at < s->tokens.count; at++) {
        if (s->tokens.ids[at] >= 0 || scene_has(&id, s->tokens.ids[at]))
            continue;
        if (!gander_sight_identify(&id, &s->model->sight, s->tokens.ids[at]))
            return false;
        gander_buffer_append(list, &id, sizeof id);
    }
    return !list->failed;
}

static bool write_sections(FILE *stream, const gander_sequence *s, const gander_buffer *notes)
{
    gander_buffer scenes = {0};
    const bool whole = list_scenes(&scenes, s);
    header h = {.version = FORMAT_VERSION,
                identity_of(s->model),
                layout_of(s->model),
                notes->bytes,
                whole ? s->tokens.count : 0,
                scenes.bytes / sizeof(gander_scene_id)};
    memcpy(h.magic, MAGIC, sizeof h.magic);
    ledger l;
    start_ledger(&l, stream, false, s->model);
    carry(&l, &h, sizeof h);
    seal(&l);
    carry(&l, notes->data, notes->bytes);
    seal(&l);
    if (h.tokens) {
        carry(&l, s->tokens.ids, s->tokens.count * sizeof(gander_token));
        carry(&l, scenes.data, scenes.bytes);
        seal(&l);
        carry_state(&l, (gander_sequence *)s);
    }
    free(scenes.data);
    return !l.failed;
}

gander_status gander_record_write(const char *path, const gander_sequence *s,
                                  const gander_buffer *notes, gander_error *error)
{
    gander_new_file file;
    char *buffer = gander_new_file_open(&file, path) ? widen_buffer(file.stream) : NULL;
    const gander_status status =
        file.stream && gander_new_file_close(&file, write_sections(file.stream, s, notes))
            ? GANDER_OK
            : gander_fail(error, GANDER_IO, "cannot write %s: %s", path, strerror(errno));
    free(buffer);
    return status;
}

/* ---- Reading ---- */

static bool is_plausible(const gander_scene_id *id)
{
    const uint64_t most = 4 * GANDER_MAX_IMAGE_TOKENS;
    return id->moments <= most && id->height <= most && id->width <= most && scene_tokens(id) &&
           scene_tokens(id) <= most && id->first_token < 0;
}

/* Images get the tokens that they have in this run. The scenes are listed as they come. */
static bool rename_scenes(gander_tokens *tokens, gander_model *model, const gander_scene_id *scenes,
                          size_t count)
{
    gander_scene_id stored = {0}, here = {0};
    size_t next = 0;
    for (gander_token *token = tokens->ids; token < tokens->ids + tokens->count; token++) {
        if ((size_t)*token < model->info.vocabulary)
            continue;
        if (!scene_has(&stored, *token)) {
            if (next == count)
                return false;
            here = stored = scenes[next++];
            if (!is_plausible(&stored) || !scene_has(&stored, *token) ||
                gander_sight_admit(&here, &model->sight, NULL))
                return false;
        }
        *token = here.first_token + (*token - stored.first_token);
    }
    return true;
}

static bool read_tokens(gander_tokens *tokens, ledger *l, gander_model *model, const header *h)
{
    if (h->layout != layout_of(model) || !h->tokens || h->tokens > model->info.context ||
        h->scenes > h->tokens)
        return false;
    gander_scene_id *scenes = calloc(h->scenes + 1, sizeof *scenes);
    bool read =
        scenes && gander_reserve(&tokens->ids, &tokens->capacity, h->tokens, sizeof *tokens->ids);
    if (read) {
        tokens->count = h->tokens;
        carry(l, tokens->ids, h->tokens * sizeof *tokens->ids);
        carry(l, scenes, h->scenes * sizeof *scenes);
        read = seal(l) && rename_scenes(tokens, model, scenes, h->scenes);
    }
    free(scenes);
    return read;
}

static bool read_state(gander_sequence *s, ledger *l, const gander_tokens *tokens)
{
    if (gander_sequence_reserve(s, tokens->count, NULL))
        return false;
    memcpy(s->tokens.ids, tokens->ids, tokens->count * sizeof *tokens->ids);
    s->tokens.count = tokens->count;
    return carry_state(l, s);
}

static gander_status read_notes(gander_buffer *notes, header *h, ledger *l, gander_model *model,
                                const char *path, gander_error *error)
{
    carry(l, h, sizeof *h);
    if (memcmp(h->magic, MAGIC, sizeof h->magic) != 0)
        return gander_fail(error, GANDER_BAD_ARGUMENT,
                           "%s is not a saved conversation; name another file", path);
    if (!l->failed && h->version > FORMAT_VERSION)
        return gander_fail(error, GANDER_UNSUPPORTED, "%s was saved by a later Gander; upgrade",
                           path);
    if (seal(l) && h->model != identity_of(model))
        return gander_fail(error, GANDER_BAD_ARGUMENT,
                           "%s was saved with another model; run that one, or name another file",
                           path);
    if (!l->failed && h->note_bytes < gander_file_stamp(path).bytes) {
        if (!gander_reserve(&notes->data, &notes->capacity, h->note_bytes + 1, 1))
            return gander_out_of_memory(error);
        carry(l, notes->data, notes->bytes = h->note_bytes);
        notes->data[notes->bytes] = '\0';
        if (seal(l))
            return GANDER_OK;
    }
    return gander_fail(error, GANDER_IO, "%s is damaged; restore it, or name another file", path);
}

gander_status gander_record_read(gander_record *record, gander_sequence *s, gander_model *model,
                                 const char *path, gander_error *error)
{
    if (s)
        gander_sequence_rewind(s, 0);
    FILE *stream = fopen(path, "rbe");
    if (!stream)
        return gander_fail(error, errno == ENOENT ? GANDER_NOT_FOUND : GANDER_IO,
                           "cannot read %s: %s", path, strerror(errno));
    char *buffer = widen_buffer(stream);
    header h = {0};
    ledger l;
    start_ledger(&l, stream, true, model);
    const gander_status status = read_notes(&record->notes, &h, &l, model, path, error);
    if (status || !read_tokens(&record->tokens, &l, model, &h) ||
        (s && !read_state(s, &l, &record->tokens))) {
        record->tokens.count = 0;
        if (s)
            gander_sequence_rewind(s, 0);
    }
    fclose(stream);
    free(buffer);
    return status;
}
