/* Any bytes as a request's headers, and as its body to each API. */
#include <string.h>

#include "fuzz.h"
#include "server.h"

/* This takes the library's place: a connection is a text, and a header is what follows its name. */
const char *MHD_lookup_connection_value(struct MHD_Connection *connection, enum MHD_ValueKind kind,
                                        const char *key)
{
    (void)kind;
    const char *found = strstr((const char *)connection, key);
    return found ? found + strlen(key) : NULL;
}

static void read_headers(server *s, const uint8_t *data, size_t bytes)
{
    char *headers = strndup((const char *)data, bytes);
    exchange x = {s, (struct MHD_Connection *)headers};
    guard(&x, true);
    insist(failed(&x) || strstr(headers, s->api_key));
    free(headers);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    static const arguments args = {.sampling = {.top_p = 1, .repetition_penalty = 1},
                                   .host = "127.0.0.1"};
    static server s = {&args, "fixture", "secret", .on_loopback = true};
    if (!s.model) {
        insist(!gander_model_open(&s.model, FIXTURE,
                                  &(gander_options){GANDER_BF16, .threads = 1, .isa = "scalar"},
                                  NULL));
        s.info = gander_model_get_info(s.model);
    }
    read_headers(&s, data, bytes);
    const dialect *dialects[] = {&chat_dialect, &completions_dialect, &responses_dialect,
                                 &anthropic_dialect};
    for (size_t i = 0; i < COUNT_OF(dialects); i++) {
        exchange *x = reallocate(NULL, 1, sizeof *x);
        *x = (exchange){&s};
        text_append(&x->body, (const char *)data, bytes);
        parse_body(x);
        if (!failed(x))
            dialects[i]->read(x);
        if (!failed(x))
            refuse_for(x,
                       gander_job_create(&x->task.job, &x->task.reply, s.model, &x->task.prompt,
                                         &x->settings, &x->task.error),
                       &x->task.error);
        json_t *complaint = failed(x) ? failure_json(x) : json_null();
        insist(complaint && x->failure.status < MHD_HTTP_INTERNAL_SERVER_ERROR);
        json_decref(complaint);
        exchange_destroy(x);
    }
    return 0;
}
