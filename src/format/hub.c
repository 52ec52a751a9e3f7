#include "format/hub.h"

#include <errno.h>
#include <inttypes.h>
#include <openssl/evp.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#define SHA1_CHARS 40
#define MAX_LISTING_BYTES ((size_t)16 << 20)

bool gander_hub_is_name(const char *name)
{
    const char *slash = strchr(name, '/');
    size_t length = strlen(name);
    return length < sizeof((gander_hub *)NULL)->repo && !strchr("./-", *name) &&
           strspn(name, PORTABLE_NAME_CHARS "/") == length && !strstr(name, "..") &&
           (!slash || (slash[1] && !strchr(slash + 1, '/')));
}

/* Commits and etags become file names, so nothing else may pass for one. */
static bool is_digest(const char *text)
{
    size_t length = strlen(text);
    return (length == SHA1_CHARS || length == MAX_DIGEST_CHARS) &&
           strspn(text, "0123456789abcdef") == length;
}

static bool is_on(const char *variable)
{
    const char *value = gander_env(variable);
    return value && (!strcmp(value, "1") || !strcasecmp(value, "true") ||
                     !strcasecmp(value, "yes") || !strcasecmp(value, "on"));
}

static gander_status unwritable(const char *path, gander_error *error)
{
    return gander_fail(error, GANDER_IO, "cannot write %s: %s; set HF_HOME to a writable folder",
                       path, strerror(errno));
}

static gander_path endpoint(void)
{
    const char *url = gander_env("HF_ENDPOINT");
    url = url ? url : "https://huggingface.co";
    return gander_path_of("%.*s", (int)strlen(url) - (url[strlen(url) - 1] == '/'), url);
}

static gander_path url_of(const gander_hub *hub, const char *file)
{
    return gander_path_of("%s/%s/resolve/%s/%s", endpoint().text, hub->repo,
                          *hub->commit ? hub->commit : "main", file);
}

static gander_status judge(const gander_hub *hub, const gander_remote *remote, const char *file,
                           gander_error *error)
{
    const char *repo = hub->repo;
    if (!strcmp(remote->error_code, "GatedRepo"))
        return gander_fail(error, GANDER_REFUSED,
                           "%s is gated; accept its terms on its hub page, and set HF_TOKEN", repo);
    if (remote->code == 404 && (*hub->commit || !strcmp(remote->error_code, "EntryNotFound")))
        return gander_fail(error, GANDER_NOT_FOUND,
                           "%s has no %s; choose a repository of safetensors or GGUF weights", repo,
                           file);
    if (remote->code == 404 || remote->code == 401) /* the hub hides private names */
        return gander_fail(error, remote->code == 404 ? GANDER_NOT_FOUND : GANDER_REFUSED,
                           "%s was not found as a folder or on the hub (HTTP %ld); check the name, "
                           "or set HF_TOKEN if it is private or gated",
                           repo, remote->code);
    if (remote->code == 403)
        return gander_fail(error, GANDER_REFUSED,
                           "the hub refused access to %s (HTTP 403); set HF_TOKEN to a token that "
                           "may read it, or give a local folder",
                           repo);
    if (remote->code >= 400)
        return gander_fail(error, GANDER_NETWORK, "the hub answered HTTP %ld for %s; try later",
                           remote->code, repo);
    if (!is_digest(remote->commit) || !is_digest(remote->etag))
        return gander_fail(error, GANDER_NETWORK,
                           "the reply for %s has no commit or checksum; check HF_ENDPOINT and any "
                           "proxy",
                           repo);
    return GANDER_OK;
}

static gander_status go_online(gander_hub *hub, gander_error *error)
{
    if (*hub->outage.message)
        return gander_fail(error, GANDER_NETWORK, "%s", hub->outage.message);
    if (!hub->http && !(hub->http = gander_http_create(hub->home.text)))
        return gander_out_of_memory(error);
    return GANDER_OK;
}

static gander_status look_up(gander_remote *remote, gander_hub *hub, const char *file,
                             gander_error *error)
{
    TRY(go_online(hub, error));
    if (gander_http_head(remote, hub->http, url_of(hub, file).text, &hub->outage))
        return gander_fail(error, GANDER_NETWORK, "%s", hub->outage.message);
    return judge(hub, remote, file, error);
}

static void locate(gander_hub *hub)
{
    const char *home = gander_env("HF_HOME"), *root = gander_env("HF_HUB_CACHE");
    root = root ? root : gander_env("HUGGINGFACE_HUB_CACHE");
    hub->home = home ? gander_path_of("%s", home)
                     : gander_path_of("%s/huggingface", gander_user_cache().text);
    hub->root = root ? gander_path_of("%s", root) : gander_path_of("%s/hub", hub->home.text);
    int owner = (int)strcspn(hub->repo, "/");
    hub->folder = gander_path_of("%s/models--%.*s%s%s", hub->root.text, owner, hub->repo,
                                 hub->repo[owner] ? "--" : "",
                                 hub->repo + owner + (hub->repo[owner] != '\0'));
}

static gander_path ref_of(const gander_hub *hub)
{
    return gander_path_of("%s/refs/main", hub->folder.text);
}

gander_status gander_hub_adopt(const gander_hub *hub, gander_error *error)
{
    gander_path ref = ref_of(hub);
    return gander_file_replace(ref.text, hub->commit) ? GANDER_OK : unwritable(ref.text, error);
}

/* The reply names the commit even if there is no config, as in most repositories of GGUF files. */
static gander_status find_latest(gander_remote *latest, gander_hub *hub, gander_error *error)
{
    *latest = (gander_remote){0};
    const gander_status status = look_up(latest, hub, "config.json", error);
    return status == GANDER_NOT_FOUND && is_digest(latest->commit) ? GANDER_OK : status;
}

gander_status gander_hub_open(gander_hub *hub, const char *repo, bool update,
                              const gander_options *options, gander_error *error)
{
    *hub = (gander_hub){.options = options};
    snprintf(hub->repo, sizeof hub->repo, "%s", repo);
    locate(hub);
    if (is_on("HF_HUB_OFFLINE") || is_on("TRANSFORMERS_OFFLINE"))
        gander_error_set(&hub->outage,
                         "%s is not all in the cache, and offline mode is on; unset HF_HUB_OFFLINE",
                         repo);

    gander_remote latest;
    bool cached = gander_file_read_line(latest.commit, sizeof latest.commit, ref_of(hub).text) &&
                  is_digest(latest.commit);
    if (!cached || (update && !*hub->outage.message))
        TRY(find_latest(&latest, hub, error));
    memcpy(hub->commit, latest.commit, sizeof hub->commit);
    hub->snapshot = gander_path_of("%s/snapshots/%s", hub->folder.text, hub->commit);
    return cached ? GANDER_OK : gander_hub_adopt(hub, error);
}

void gander_hub_close(gander_hub *hub) { gander_http_destroy(hub->http); }

/* A large file's etag is its SHA-256; a small one's is its git blob id. */
static bool matches(const char *path, const char *etag)
{
    gander_region file;
    if (gander_file_map(&file, path, NULL))
        return false;
    char prefix[32], hex[2 * EVP_MAX_MD_SIZE + 1] = "";
    bool git = strlen(etag) == SHA1_CHARS;
    size_t prefix_bytes = (size_t)snprintf(prefix, sizeof prefix, "blob %zu", file.bytes) + 1;
    EVP_MD_CTX *context = EVP_MD_CTX_new();
    bool hashed = context && EVP_DigestInit(context, git ? EVP_sha1() : EVP_sha256()) &&
                  EVP_DigestUpdate(context, prefix, git ? prefix_bytes : 0);
    for (size_t at = 0, bytes; hashed && at < file.bytes; at += bytes) {
        bytes = min_size((size_t)16 << 20, file.bytes - at);
        hashed = EVP_DigestUpdate(context, file.data + at, bytes);
        gander_region_evict(file.data + at, bytes);
    }
    unsigned char digest[EVP_MAX_MD_SIZE];
    unsigned length = 0;
    if (hashed && EVP_DigestFinal(context, digest, &length))
        for (size_t i = 0; i < length; i++)
            snprintf(hex + 2 * i, 3, "%02x", digest[i]);
    EVP_MD_CTX_free(context);
    gander_region_release(&file);
    return !strcmp(hex, etag);
}

typedef struct {
    gander_hub *hub;
    const char *file;
    gander_remote remote;
    gander_path blob, partial;
} wanted_file;

static gander_status find_blob(wanted_file *w, gander_error *error)
{
    TRY(look_up(&w->remote, w->hub, w->file, error));
    w->blob = gander_path_of("%s/blobs/%s", w->hub->folder.text, w->remote.etag);
    w->partial = gander_path_of("%s.incomplete", w->blob.text);
    return GANDER_OK;
}

static void report(void *user, uint64_t done_bytes)
{
    const wanted_file *w = user;
    const gander_options *options = w->hub->options;
    if (options->progress)
        options->progress(options->user, GANDER_DOWNLOADING, w->file, done_bytes, w->remote.bytes);
}

static gander_status download_blob(wanted_file *w, gander_error *error)
{
    gander_path url = url_of(w->hub, w->file);
    gander_download download = {url.text, w->partial.text, w->remote.bytes, report, w};
    if (!gander_make_parents(w->blob.text))
        return unwritable(w->blob.text, error);
    /* If a resumed file is bad, the fault may lie in its old part. */
    for (int tries = gander_file_exists(w->partial.text) ? 2 : 1; tries; tries--) {
        TRY(gander_http_download(w->hub->http, &download, error));
        if (matches(w->partial.text, w->remote.etag))
            return rename(w->partial.text, w->blob.text) ? unwritable(w->blob.text, error)
                                                         : GANDER_OK;
        unlink(w->partial.text);
    }
    return gander_fail(error, GANDER_NETWORK,
                       "%s arrived with the wrong checksum and was dropped; try again", url.text);
}

static gander_status link_blob(const wanted_file *w, const char *path, gander_error *error)
{
    if (gander_file_exists(path))
        return GANDER_OK;
    unlink(path); /* a link whose blob was deleted */
    gander_path target = gander_path_of("../../blobs/%s", w->remote.etag);
    for (const char *slash = w->file; (slash = strchr(slash, '/')); slash++)
        target = gander_path_of("../%s", target.text);
    if (gander_make_parents(path) && !symlink(target.text, path))
        return GANDER_OK;
    return unwritable(path, error);
}

gander_status gander_hub_fetch(gander_hub *hub, const char *file, gander_error *error)
{
    gander_path path = gander_path_of("%s/%s", hub->snapshot.text, file);
    gander_path absent = gander_path_of("%s/.no_exist/%s/%s", hub->folder.text, hub->commit, file);
    if (gander_file_exists(path.text))
        return GANDER_OK;
    if (gander_file_exists(absent.text))
        return judge(hub, &(gander_remote){.code = 404}, file, error);

    wanted_file w = {.hub = hub, .file = file};
    gander_status status = find_blob(&w, error);
    if (status == GANDER_NOT_FOUND && strcmp(w.remote.error_code, "RepoNotFound") != 0 &&
        strcmp(w.remote.error_code, "RevisionNotFound") != 0)
        gander_file_replace(absent.text, "");
    TRY(status);

    gander_path lock_path = gander_path_of("%s/.locks%s/%s.lock", hub->root.text,
                                           strrchr(hub->folder.text, '/'), w.remote.etag);
    int lock = gander_file_lock(lock_path.text);
    if (lock < 0)
        return unwritable(lock_path.text, error);
    status = gander_file_exists(w.blob.text) ? GANDER_OK : download_blob(&w, error);
    if (!status)
        status = link_blob(&w, path.text, error);
    close(lock);
    return status;
}

gander_status gander_hub_measure(uint64_t *bytes, gander_hub *hub, const char *file,
                                 gander_error *error)
{
    if (gander_file_exists(gander_path_of("%s/%s", hub->snapshot.text, file).text))
        return GANDER_OK;
    wanted_file w = {.hub = hub, .file = file};
    TRY(find_blob(&w, error));
    uint64_t held = gander_file_stamp(w.blob.text).bytes + gander_file_stamp(w.partial.text).bytes;
    *bytes += w.remote.bytes > held ? w.remote.bytes - held : 0;
    return GANDER_OK;
}

gander_status gander_hub_peek(gander_region *image, gander_hub *hub, const char *file, size_t bytes,
                              gander_error *error)
{
    gander_remote remote;
    TRY(look_up(&remote, hub, file, error));
    if (!remote.bytes || !gander_region_reserve(image, remote.bytes))
        return gander_fail(error, GANDER_BAD_MODEL,
                           "the hub gives %s a size of %" PRIu64 " bytes; choose another file",
                           file, remote.bytes);
    const gander_region start = {image->data, min_size(bytes, remote.bytes)};
    gander_status status =
        gander_http_get(&bytes, start, hub->http, url_of(hub, file).text, true, error);
    if (!status && bytes < start.bytes)
        status = gander_fail(error, GANDER_NETWORK, "the start of %s came short; try again", file);
    if (status)
        gander_region_release(image);
    return status;
}

/* Names become paths and URLs, so any that is not plain is left out. */
static json_t *plain_names(const json_t *siblings)
{
    json_t *files = json_array();
    for (size_t i = 0; i < json_array_size(siblings); i++) {
        const char *name =
            json_string_value(json_object_get(json_array_get(siblings, i), "rfilename"));
        if (name && !strchr("./", *name) && !name[strspn(name, PORTABLE_NAME_CHARS "/")] &&
            !strstr(name, "/."))
            json_array_append_new(files, json_string(name));
    }
    return files;
}

gander_status gander_hub_list(json_t **files, gander_hub *hub, gander_error *error)
{
    const gander_path url =
        gander_path_of("%s/api/models/%s/revision/%s", endpoint().text, hub->repo, hub->commit);
    gander_region body;
    size_t bytes;
    json_t *reply = NULL;
    TRY(go_online(hub, error));
    if (!gander_region_reserve(&body, MAX_LISTING_BYTES))
        return gander_out_of_memory(error);
    const gander_status status =
        gander_http_get(&bytes, body, hub->http, url.text, false, &hub->outage)
            ? gander_fail(error, GANDER_NETWORK, "%s", hub->outage.message)
            : gander_json_parse(&reply, body.data, bytes, url.text, error);
    *files = status ? NULL : plain_names(json_object_get(reply, "siblings"));
    json_decref(reply);
    gander_region_release(&body);
    return status;
}
