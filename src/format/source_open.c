/* From what the user names to a source. */
#include <dirent.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "format/gguf/names.h"
#include "format/prepared.h"
#include "format/source.h"

/* `identity` is an absolute path or a hub name. */
static void place_prepared(gander_source *source, const char *identity)
{
    const char *cache = gander_env("GANDER_CACHE"), *slash = strrchr(identity, '/');
    gander_path standard = gander_path_of("%s/gander", gander_user_cache().text);
    source->prepared =
        gander_path_of("%s/%.100s-%016" PRIx64, cache ? cache : standard.text,
                       slash ? slash + 1 : identity, gander_hash(0, identity, strlen(identity)));
}

/* Adds the names in a folder, each after `prefix`, and those `depth` folders further down. */
static json_t *list_folder(json_t *files, const char *folder, const char *prefix, unsigned depth)
{
    struct dirent **entries;
    const int count = scandir(folder, &entries, NULL, alphasort);
    for (int i = 0; i < count; free(entries[i++])) {
        const char *name = entries[i]->d_name;
        if (*name == '.')
            continue;
        json_array_append_new(files,
                              json_string_nocheck(gander_path_of("%s%s", prefix, name).text));
        if (depth)
            list_folder(files, gander_path_of("%s/%s", folder, name).text,
                        gander_path_of("%s%s/", prefix, name).text, depth - 1);
    }
    if (count >= 0)
        free((void *)entries);
    return files;
}

/* `place` is the folder's absolute path, or the repository. */
static gander_status open_gguf(gander_source *source, const char *place, const char *file,
                               json_t *files, gander_error *error)
{
    const gander_path first = gander_gguf_part(file, 0);
    source->config = gander_path_of("%s/%s", source->folder.text, first.text);
    place_prepared(source, gander_path_of("%s/%s", place, first.text).text);
    return gander_gguf_model_open(&source->gguf, first.text, files, source->folder.text,
                                  source->remote ? &source->hub : NULL, error);
}

/* ---- On this machine ---- */

/* Ollama's files have no extension. */
static bool is_gguf_file(const char *path)
{
    char start[sizeof GGUF_MAGIC];
    struct stat file;
    return has_extension(path, ".gguf") ||
           (!stat(path, &file) && S_ISREG(file.st_mode) &&
            gander_file_read_line(start, sizeof start, path) && !strcmp(start, GGUF_MAGIC));
}

/* `file` is the one that was named, or NULL if the folder was. */
static gander_status open_among(gander_source *source, const char *name, const char *file,
                                json_t *files, gander_error *error)
{
    gander_path absolute, chosen;
    const char *place = realpath(source->folder.text, absolute.text) ? absolute.text : name;
    if (file && is_gguf_file(name))
        return open_gguf(source, place, file, files, error);
    if (!file && gander_gguf_is_all(files)) {
        TRY(gander_gguf_choose(&chosen, files, NULL, name, false, error));
        return open_gguf(source, place, chosen.text, files, error);
    }
    if (file && !has_extension(file, ".json"))
        return gander_fail(error, GANDER_UNSUPPORTED,
                           "%s is a file that Gander cannot open as a model; give a GGUF file, or "
                           "the folder that holds config.json and the safetensors weights",
                           name);
    source->config_only = file && strcmp(file, "config.json") != 0;
    source->config = gander_path_of("%s%s", name, file ? "" : "/config.json");
    if (!gander_file_exists(source->config.text))
        return gander_fail(
            error, GANDER_NOT_FOUND,
            "%s has no config.json or GGUF model; give the folder that holds the model's files",
            name);
    place_prepared(source, place);
    return GANDER_OK;
}

static gander_status open_local(gander_source *source, const char *name, bool is_folder,
                                gander_error *error)
{
    const char *slash = strrchr(name, '/'), *file = slash ? slash + 1 : name;
    source->folder = is_folder ? gander_path_of("%s", name)
                     : slash   ? gander_path_of("%.*s", (int)(slash - name), name)
                               : gander_path_of(".");
    json_t *files = list_folder(json_array(), source->folder.text, "", 0);
    gander_status status = open_among(source, name, is_folder ? NULL : file, files, error);
    json_decref(files);
    return status;
}

/* ---- On the hub ---- */

/* NULL if it is missing or damaged. */
static json_t *read_kept_list(const char *path)
{
    json_t *files = json_load_file(path, 0, NULL);
    bool sound = json_array_size(files);
    for (size_t i = 0; i < json_array_size(files); i++)
        sound &= json_is_string(json_array_get(files, i));
    if (!sound)
        json_decref(files);
    return sound ? files : NULL;
}

/* A commit's list is kept, so that later runs need no network. Failing both, the cache is all there
 * is. */
static gander_status list_repository(json_t **files, gander_source *source, gander_error *error)
{
    const gander_path kept =
        gander_path_of("%s/files-%s", source->prepared.text, source->hub.commit);
    if ((*files = read_kept_list(kept.text)))
        return GANDER_OK;
    const gander_status status = gander_hub_list(files, &source->hub, error);
    if (status) {
        *files = list_folder(json_array(), source->folder.text, "", 1);
        return json_array_size(*files) ? GANDER_OK : status;
    }
    char *text = json_dumps(*files, 0);
    if (text)
        gander_file_replace(kept.text, text);
    free(text);
    return GANDER_OK;
}

static gander_status open_listed(gander_source *source, const char *quant, json_t *files,
                                 gander_error *error)
{
    if (!quant && !gander_gguf_is_all(files))
        return gander_source_need(&source->config, source, "config.json", error);
    gander_path chosen;
    const gander_status status =
        gander_gguf_choose(&chosen, files, quant, source->hub.repo, true, error);
    if (status && *source->hub.outage.message) /* the list may be short */
        return gander_fail(error, GANDER_NETWORK, "%s", source->hub.outage.message);
    return status ? status : open_gguf(source, source->hub.repo, chosen.text, files, error);
}

/* A config is taken for a sign of safetensors, which saves asking for the list. But some
 * repositories of GGUF files have one too. */
static gander_status open_remote(gander_source *source, const char *quant, gander_error *error)
{
    source->remote = true;
    source->folder = source->hub.snapshot;
    place_prepared(source, source->hub.repo);
    if (!quant && !strcasestr(source->hub.repo, "gguf")) {
        const gander_status status =
            gander_source_need(&source->config, source, "config.json", error);
        if (!status || (status != GANDER_NOT_FOUND && !*source->hub.outage.message))
            return status;
    }
    json_t *files;
    gander_status status = list_repository(&files, source, error);
    if (!status)
        status = open_listed(source, quant, files, error);
    json_decref(files);
    return status;
}

gander_status gander_source_open(gander_source *source, const char *name, bool update,
                                 const gander_options *options, gander_error *error)
{
    *source = (gander_source){0};
    struct stat file;
    if (!stat(name, &file))
        return open_local(source, name, S_ISDIR(file.st_mode), error);
    const char *colon = strchr(name, ':');
    const gander_path repo = gander_path_of("%.*s", (int)strcspn(name, ":"), name);
    if (!gander_hub_is_name(repo.text) || has_extension(repo.text, ".json") ||
        (colon ? !colon[1] || !strchr(repo.text, '/') : has_extension(name, ".gguf")))
        return gander_fail(
            error, GANDER_NOT_FOUND,
            "'%s' was not found; give a model's folder or GGUF file, or a hub name such as "
            "Qwen/Qwen3.5-0.8B or unsloth/Qwen3.5-0.8B-GGUF:Q4_K_M",
            name);
    TRY(gander_hub_open(&source->hub, repo.text, update, options, error));
    return open_remote(source, colon ? colon + 1 : NULL, error);
}

void gander_source_close(gander_source *source)
{
    gander_gguf_model_close(&source->gguf);
    gander_hub_close(&source->hub);
}
