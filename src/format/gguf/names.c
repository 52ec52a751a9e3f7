#include "format/gguf/names.h"

#include <ctype.h>
#include <stdlib.h>
#include <strings.h>

#include "base/buffer.h"

#define EXTENSION ".gguf"
#define PART_FORM "-00000-of-00000"
#define USUAL_QUANT "Q4_K_M"
#define SEPARATORS "-._/"

static const char *name_at(const json_t *files, size_t index)
{
    return json_string_value(json_array_get(files, index));
}

static const char *base_of(const char *file)
{
    const char *slash = strrchr(file, '/');
    return slash ? slash + 1 : file;
}

/* Where a split file's numbers start, or else its extension. */
static const char *stem_end(const char *file)
{
    const char *end =
        file + strlen(file) - (has_extension(file, EXTENSION) ? strlen(EXTENSION) : 0);
    if (!*end || (size_t)(end - file) < strlen(PART_FORM))
        return end;
    const char *numbers = end - strlen(PART_FORM);
    for (size_t i = 0; PART_FORM[i]; i++)
        if (PART_FORM[i] == '0' ? !isdigit((unsigned char)numbers[i]) : numbers[i] != PART_FORM[i])
            return end;
    return numbers;
}

size_t gander_gguf_part_count(const char *file)
{
    const char *end = stem_end(file);
    return *end == '-' ? max_size(strtoul(strrchr(end, '-') + 1, NULL, 10), 1) : 1;
}

gander_path gander_gguf_part(const char *file, size_t index)
{
    const char *end = stem_end(file);
    if (*end != '-')
        return gander_path_of("%s", file);
    return gander_path_of("%.*s-%05zu%s", (int)(end - file), file, index + 1, strchr(end + 1, '-'));
}

static bool stem_ends_in(const char *file, const char *word)
{
    const size_t stem = (size_t)(stem_end(file) - file), length = strlen(word);
    return stem >= length && !strncasecmp(file + stem - length, word, length) &&
           (stem == length || strchr(SEPARATORS, file[stem - length - 1]));
}

/* A split model is known by its first file. */
static gander_gguf_role role_of(const char *file)
{
    const char *base = base_of(file);
    if (!has_extension(base, EXTENSION) || !strncasecmp(base, "imatrix", strlen("imatrix")) ||
        stem_ends_in(base, "imatrix") || strcmp(gander_gguf_part(file, 0).text, file) != 0)
        return GGUF_NONE;
    if (strcasestr(base, "mmproj"))
        return GGUF_TOWER;
    return strncasecmp(base, "mtp-", strlen("mtp-")) ? GGUF_MODEL : GGUF_MTP;
}

bool gander_gguf_is_all(const json_t *files)
{
    bool model = false, config = false, safetensors = false;
    for (size_t i = 0; i < json_array_size(files); i++) {
        model |= role_of(name_at(files, i)) == GGUF_MODEL;
        config |= !strcmp(name_at(files, i), "config.json");
        safetensors |= has_extension(name_at(files, i), ".safetensors");
    }
    return model && !(config && safetensors);
}

static size_t shared_length(const char *a, const char *b)
{
    size_t length = 0;
    while (a[length] && tolower((unsigned char)a[length]) == tolower((unsigned char)b[length]))
        length++;
    return length;
}

/* Of the models that match, the one with the shortest name, so that Q4_K_M is not UD-Q4_K_M. NULL
 * if that leaves a doubt. */
static const char *match(const json_t *models, const char *quant)
{
    const char *best = NULL;
    bool tied = false;
    for (size_t i = 0; i < json_array_size(models); i++) {
        const char *file = name_at(models, i);
        if (!stem_ends_in(file, quant) && strcasecmp(base_of(file), quant) != 0)
            continue;
        if (best && strlen(file) > strlen(best))
            continue;
        tied = best && strlen(file) == strlen(best);
        best = file;
    }
    return tied ? NULL : best;
}

/* For a repository, only the words in which the names differ. */
static void list_choices(gander_buffer *text, const json_t *models, bool remote)
{
    const char *first = base_of(name_at(models, 0));
    size_t shared = remote ? less_or_zero((size_t)(stem_end(first) - first), 1) : 0;
    for (size_t i = 1; i < json_array_size(models); i++) {
        const char *base = base_of(name_at(models, i));
        shared =
            min_size(min_size(shared, shared_length(first, base)), (size_t)(stem_end(base) - base));
    }
    while (shared && !strchr("-.", first[shared - 1]))
        shared--;
    for (size_t i = 0; i < json_array_size(models); i++) {
        const char *base = base_of(name_at(models, i));
        gander_buffer_put(text, i ? ", " : "");
        gander_buffer_append(text, base + shared,
                             (remote ? (size_t)(stem_end(base) - base) : strlen(base)) - shared);
    }
}

static gander_status ask_which(const json_t *models, const char *quant, const char *place,
                               bool remote, gander_error *error)
{
    if (!json_array_size(models))
        return gander_fail(error, GANDER_NOT_FOUND,
                           "%s has no GGUF model; leave out ':%s', or choose another repository",
                           place, quant);
    gander_buffer choices = {0};
    list_choices(&choices, models, remote);
    const char *list = choices.failed ? "" : choices.data;
    if (remote)
        gander_error_set(error, "%s has no single %s file; add a colon and one of %s", place, quant,
                         list);
    else
        gander_error_set(error, "%s holds several models; give the path of one of %s", place, list);
    free(choices.data);
    return GANDER_NOT_FOUND;
}

gander_status gander_gguf_choose(gander_path *file, const json_t *files, const char *quant,
                                 const char *place, bool remote, gander_error *error)
{
    json_t *models = json_array();
    for (size_t i = 0; i < json_array_size(files); i++)
        if (role_of(name_at(files, i)) == GGUF_MODEL)
            json_array_append(models, json_array_get(files, i));
    const char *wanted = quant ? quant : USUAL_QUANT;
    const char *chosen = !quant && json_array_size(models) == 1 ? name_at(models, 0)
                         : remote                               ? match(models, wanted)
                                                                : NULL;
    gander_status status = chosen ? GANDER_OK : ask_which(models, wanted, place, remote, error);
    *file = gander_path_of("%s", chosen ? chosen : "");
    json_decref(models);
    return status;
}

/* How much of the model's name a companion repeats, before or after its own first word. */
static size_t likeness(const char *file, const char *model)
{
    const char *base = base_of(file), *dash = strchr(base, '-');
    return max_size(shared_length(base, model), dash ? shared_length(dash + 1, model) : 0);
}

/* Among equals the alphabet decides, which puts BF16 before F16, F32 and Q8_0. */
static bool is_likelier(const char *a, const char *b, const char *model)
{
    return likeness(a, model) != likeness(b, model) ? likeness(a, model) > likeness(b, model)
                                                    : strcasecmp(a, b) < 0;
}

bool gander_gguf_next_companion(gander_path *file, json_t *files, gander_gguf_role role,
                                const char *model)
{
    const size_t none = json_array_size(files);
    size_t best = none;
    for (size_t i = 0; i < none; i++)
        if (role_of(name_at(files, i)) == role && gander_gguf_part_count(name_at(files, i)) == 1 &&
            (best == none || is_likelier(name_at(files, i), name_at(files, best), base_of(model))))
            best = i;
    if (best == none)
        return false;
    *file = gander_path_of("%s", name_at(files, best));
    return !json_array_remove(files, best);
}
