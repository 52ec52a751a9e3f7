/* Any bytes as a request's body, to each API. */
#include "fuzz.h"
#include "server.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    static const arguments args = {.sampling = {.top_p = 1, .repetition_penalty = 1}};
    static server s = {&args, "fixture"};
    if (!s.model) {
        insist(!gander_model_open(&s.model, FIXTURE,
                                  &(gander_options){GANDER_BF16, .threads = 1, .isa = "scalar"},
                                  NULL));
        s.info = gander_model_get_info(s.model);
    }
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
