#include "format/http.h"

#include <curl/curl.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "gander/gander.h"

#define CONNECT_SECONDS 15L
#define STALL_SECONDS 60L
#define MAX_REDIRECTS 8L
#define FRUITLESS_TRIES 3

struct gander_http {
    CURL *curl;
    struct curl_slist *headers;
    char cause[CURL_ERROR_SIZE];
};

gander_http *gander_http_create(const char *hub_home)
{
    gander_http *http = calloc(1, sizeof *http);
    if (!http || !(http->curl = curl_easy_init())) {
        free(http);
        return NULL;
    }
    char saved[512];
    const char *token = gander_env("HF_TOKEN"), *path = gander_env("HF_TOKEN_PATH");
    gander_path standard = gander_path_of("%s/token", hub_home);
    if (!token && gander_file_read_line(saved, sizeof saved, path ? path : standard.text))
        token = saved;
    /* curl drops this header when a redirect leads to another host. */
    int length = token ? (int)strcspn(token, " \r\n") : 0;
    if (length)
        http->headers = curl_slist_append(
            NULL, gander_path_of("Authorization: Bearer %.*s", length, token).text);
    return http;
}

void gander_http_destroy(gander_http *http)
{
    if (!http)
        return;
    curl_easy_cleanup(http->curl);
    curl_slist_free_all(http->headers);
    free(http);
}

static CURL *begin_request(gander_http *http, const char *url)
{
    CURL *curl = http->curl;
    curl_easy_reset(curl);
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, http->headers);
    curl_easy_setopt(curl, CURLOPT_USERAGENT, "gander/" GANDER_VERSION);
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, http->cause);
    curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
    curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, CONNECT_SECONDS);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
    curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, STALL_SECONDS);
    if (gander_env("SSL_CERT_FILE"))
        curl_easy_setopt(curl, CURLOPT_CAINFO, gander_env("SSL_CERT_FILE"));
    return curl;
}

static const char *cause_of(const gander_http *http, CURLcode result)
{
    return *http->cause ? http->cause : curl_easy_strerror(result);
}

static gander_status unreachable_url(const gander_http *http, const char *url, CURLcode result,
                                     gander_error *error)
{
    return gander_fail(error, GANDER_NETWORK,
                       "cannot reach %s (%s); check the network, or give a local folder", url,
                       cause_of(http, result));
}

typedef struct {
    gander_remote remote;
    char linked_etag[MAX_DIGEST_CHARS + 1], length[24], linked_length[24], location[3];
} head_reply;

/* Copies the header's value, less quotes, if it is the one named. */
static void take_header(char *value, size_t capacity, const char *name, const char *line)
{
    if (strncasecmp(line, name, strlen(name)) != 0)
        return;
    line += strlen(name);
    line += strspn(line, " \t");
    line += strncmp(line, "W/", 2) ? 0 : 2;
    line += *line == '"';
    snprintf(value, capacity, "%.*s", (int)strcspn(line, "\"\r\n"), line);
}

static size_t on_header(char *data, size_t size, size_t bytes, void *user)
{
    (void)size;
    head_reply *reply = user;
    gander_remote *remote = &reply->remote;
    char line[256];
    snprintf(line, sizeof line, "%.*s", (int)min_size(bytes, sizeof line - 1), data);
    take_header(remote->error_code, sizeof remote->error_code, "X-Error-Code:", line);
    take_header(remote->commit, sizeof remote->commit, "X-Repo-Commit:", line);
    take_header(remote->etag, sizeof remote->etag, "ETag:", line);
    take_header(reply->linked_etag, sizeof reply->linked_etag, "X-Linked-Etag:", line);
    take_header(reply->length, sizeof reply->length, "Content-Length:", line);
    take_header(reply->linked_length, sizeof reply->linked_length, "X-Linked-Size:", line);
    take_header(reply->location, sizeof reply->location, "Location:", line);
    return bytes;
}

/* A large file's facts come with the redirect to its storage, so only redirects within the hub are
 * followed. */
gander_status gander_http_head(gander_remote *remote, gander_http *http, const char *url,
                               gander_error *error)
{
    gander_path target = gander_path_of("%s", url);
    head_reply reply;
    for (long hop = 0; hop <= MAX_REDIRECTS; hop++) {
        reply = (head_reply){0};
        CURL *curl = begin_request(http, target.text);
        curl_easy_setopt(curl, CURLOPT_NOBODY, 1L);
        curl_easy_setopt(curl, CURLOPT_HEADERFUNCTION, on_header);
        curl_easy_setopt(curl, CURLOPT_HEADERDATA, &reply);
        CURLcode result = curl_easy_perform(curl);
        if (result)
            return unreachable_url(http, url, result, error);
        char *next = NULL;
        curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &reply.remote.code);
        curl_easy_getinfo(curl, CURLINFO_REDIRECT_URL, &next);
        if (!next || reply.location[0] != '/' || reply.location[1] == '/')
            break;
        target = gander_path_of("%s", next);
    }
    *remote = reply.remote;
    if (*reply.linked_etag)
        memcpy(remote->etag, reply.linked_etag, sizeof remote->etag);
    remote->bytes = strtoull(*reply.linked_length ? reply.linked_length : reply.length, NULL, 10);
    return GANDER_OK;
}

typedef struct {
    const gander_download *download;
    int fd, write_errno;
    uint64_t done;
} transfer;

static size_t on_body(char *data, size_t size, size_t bytes, void *user)
{
    (void)size;
    transfer *t = user;
    if (bytes > t->download->bytes - t->done)
        return 0;
    for (size_t at = 0; at < bytes;) {
        ssize_t written = pwrite(t->fd, data + at, bytes - at, (off_t)t->done);
        if (written < 0) {
            t->write_errno = errno;
            return 0;
        }
        at += (size_t)written;
        t->done += (size_t)written;
    }
    t->download->progress(t->download->user, t->done);
    return bytes;
}

static CURL *begin_get(gander_http *http, const char *url)
{
    CURL *curl = begin_request(http, url);
    curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
    curl_easy_setopt(curl, CURLOPT_MAXREDIRS, MAX_REDIRECTS);
    curl_easy_setopt(curl, CURLOPT_FAILONERROR, 1L);
    curl_easy_setopt(curl, CURLOPT_BUFFERSIZE, (long)CURL_MAX_READ_SIZE);
    return curl;
}

static CURLcode continue_transfer(gander_http *http, transfer *t)
{
    CURL *curl = begin_get(http, t->download->url);
    curl_easy_setopt(curl, CURLOPT_RESUME_FROM_LARGE, (curl_off_t)t->done);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_body);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, t);
    return curl_easy_perform(curl);
}

gander_status gander_http_download(gander_http *http, const gander_download *download,
                                   gander_error *error)
{
    transfer t = {download, open(download->path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666), 0, 0};
    off_t held = t.fd < 0 ? -1 : lseek(t.fd, 0, SEEK_END);
    t.write_errno = held < 0 ? errno : 0;
    t.done = held < 0 || (uint64_t)held > download->bytes ? 0 : (uint64_t)held;

    CURLcode result = CURLE_OK;
    uint64_t furthest = t.done;
    for (int tries = 0; t.done < download->bytes && !t.write_errno && tries < FRUITLESS_TRIES;) {
        result = continue_transfer(http, &t);
        tries = t.done > furthest ? 0 : tries + 1;
        furthest = t.done > furthest ? t.done : furthest;
        if (result == CURLE_RANGE_ERROR)
            t.done = 0;
    }
    if (!t.write_errno && (ftruncate(t.fd, (off_t)t.done) || fsync(t.fd)))
        t.write_errno = errno;
    if (t.fd >= 0)
        close(t.fd);

    if (t.write_errno)
        return gander_fail(error, GANDER_IO, "cannot write %s: %s; make room, or move HF_HOME",
                           download->path, strerror(t.write_errno));
    if (t.done < download->bytes)
        return gander_fail(error, GANDER_NETWORK,
                           "the download of %s stopped (%s); run the command again to resume",
                           download->url, result ? cause_of(http, result) : "it came short");
    return GANDER_OK;
}

/* Taking less than is offered ends the transfer. */
static size_t on_piece(char *data, size_t size, size_t bytes, void *user)
{
    gander_region *room = user;
    const size_t taken = min_size(size * bytes, room->bytes);
    memcpy(room->data, data, taken);
    *room = (gander_region){room->data + taken, room->bytes - taken};
    return taken;
}

gander_status gander_http_get(size_t *bytes, gander_region body, gander_http *http, const char *url,
                              bool ranged, gander_error *error)
{
    gander_region room = body;
    CURL *curl = begin_get(http, url);
    if (ranged)
        curl_easy_setopt(curl, CURLOPT_RANGE, gander_path_of("0-%zu", body.bytes - 1).text);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, on_piece);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &room);
    const CURLcode result = curl_easy_perform(curl);
    *bytes = body.bytes - room.bytes;
    return result && room.bytes ? unreachable_url(http, url, result, error) : GANDER_OK;
}
