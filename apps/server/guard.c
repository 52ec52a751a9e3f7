/* Who may ask. A page on any site can make a browser call this machine: directly, which shows in
 * Origin, or under a name of its own that leads here, which shows in Host. */
#include <arpa/inet.h>
#include <string.h>
#include <unistd.h>

#include <openssl/crypto.h>

#include "server.h"

#define MAX_NAME_BYTES 256

static bool is_listed(const string_list *list, const char *name)
{
    for (size_t i = 0; i < list->count; i++)
        if (!strcasecmp(list->items[i], name) || !strcmp(list->items[i], "*"))
            return true;
    return false;
}

static bool is_own_name(const server *s, const char *name)
{
    struct in_addr v4;
    struct in6_addr v6;
    char machine[MAX_NAME_BYTES] = {0};
    if (is_listed(&s->args->hosts, name) || !strcasecmp(name, "localhost") ||
        !strcasecmp(name, s->args->host))
        return true;
    if (inet_pton(AF_INET, name, &v4) == 1)
        return !s->on_loopback || ntohl(v4.s_addr) >> 24 == IN_LOOPBACKNET;
    if (inet_pton(AF_INET6, name, &v6) == 1)
        return !s->on_loopback || IN6_IS_ADDR_LOOPBACK(&v6);
    return !s->on_loopback && !gethostname(machine, sizeof machine - 1) &&
           !strcasecmp(name, machine);
}

static bool is_own_host(const server *s, const char *host)
{
    char name[MAX_NAME_BYTES];
    const bool bracketed = *host == '[';
    const size_t length = strcspn(host + bracketed, bracketed ? "]" : ":");
    if (length >= sizeof name)
        return false;
    snprintf(name, sizeof name, "%.*s", (int)length, host + bracketed);
    return is_own_name(s, name);
}

bool is_allowed_origin(const exchange *x)
{
    const char *origin = header(x, MHD_HTTP_HEADER_ORIGIN);
    return origin && is_listed(&x->server->args->origins, origin);
}

static bool is_own_origin(const char *origin, const char *host)
{
    const char *site = strstr(origin, "://");
    return host && site && !strcasecmp(site + strlen("://"), host);
}

static bool is_key(const server *s, const char *given)
{
    return given && strlen(given) == strlen(s->api_key) &&
           !CRYPTO_memcmp(given, s->api_key, strlen(given));
}

static bool has_key(const exchange *x)
{
    static const char scheme[] = "Bearer ";
    const char *bearer = header(x, MHD_HTTP_HEADER_AUTHORIZATION);
    bearer =
        bearer && !strncasecmp(bearer, scheme, strlen(scheme)) ? bearer + strlen(scheme) : NULL;
    return is_key(x->server, bearer) || is_key(x->server, header(x, "x-api-key"));
}

void guard(exchange *x, bool needs_key)
{
    const char *host = header(x, MHD_HTTP_HEADER_HOST), *origin = header(x, MHD_HTTP_HEADER_ORIGIN);
    if (host && !is_own_host(x->server, host))
        refuse_as(
            x, MHD_HTTP_FORBIDDEN, "foreign_host",
            "the Host header does not name this server; if it should, start it with --allow-host");
    if (origin && !is_own_origin(origin, host) && !is_allowed_origin(x))
        refuse_as(x, MHD_HTTP_FORBIDDEN, "foreign_origin",
                  "pages of other sites may not call this server; if one should, start it with "
                  "--allow-origin");
    if (needs_key && x->server->api_key && !has_key(x))
        refuse_as(x, MHD_HTTP_UNAUTHORIZED, "invalid_api_key",
                  "the API key is missing or wrong; send it as a Bearer token or as x-api-key");
}
