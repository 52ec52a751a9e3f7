/* What may be got with a GET. */
#include <time.h>

#include "server.h"

extern const char chat_page[];

/* One object in the shapes of OpenAI and Anthropic at once, with the context under each name that
 * clients look for. */
static json_t *model_json(const server *s)
{
    const json_int_t context = (json_int_t)s->context;
    char date[32];
    strftime(date, sizeof date, "%FT%TZ", gmtime_r(&s->started, &(struct tm){0}));
    return json_pack("{ss ss ss ss sI ss ss sI sI sI sI s{sI sI sb sb}}", "id", s->name, "object",
                     "model", "type", "model", "display_name", s->name, "created",
                     (json_int_t)s->started, "created_at", date, "owned_by", "gander",
                     "max_model_len", context, "context_length", context, "max_input_tokens",
                     context, "max_tokens", context, "meta", "n_ctx", context, "n_ctx_train",
                     context, "can_think", s->info.can_think, "thinks", s->thinks);
}

void answer_model(exchange *x) { send_json(x, model_json(x->server)); }

void answer_models(exchange *x)
{
    const char *name = x->server->name;
    send_json(x, json_pack("{ss s[o] sb ss ss}", "object", "list", "data", model_json(x->server),
                           "has_more", false, "first_id", name, "last_id", name));
}

void answer_health(exchange *x) { send_json(x, json_pack("{ss}", "status", "ok")); }

void answer_metrics(exchange *x)
{
    metrics now = worker_metrics(&x->server->worker);
    const size_t embeddings = x->server->embeddings;
    now.running += embeddings > 0;
    now.waiting += embeddings - (embeddings > 0);
    metrics_print(&x->out, &now, x->server->name);
    x->content_type = "text/plain; version=0.0.4; charset=utf-8";
}

void answer_page(exchange *x)
{
    text_put(&x->out, chat_page);
    x->content_type = "text/html; charset=utf-8";
}
