/* Conversations to prompts, which hold their images. */
#include "engine/model.h"
#include "text/bpe.h"

static gander_status append_media(void *user, gander_tokens *tokens, const gander_media *media,
                                  gander_error *error)
{
    gander_model *m = user;
    /* Images take far more room decoded, so a prompt that is too long already gets no more. */
    TRY(gander_require_context(m, tokens->count, error));
    return gander_sight_append(tokens, &m->sight, m->voice.tokenizer, media, error);
}

gander_status gander_chat_prepare(gander_prompt *prompt, gander_model *m, const gander_chat *chat,
                                  gander_error *error)
{
    const gander_status status =
        gander_chat_render(prompt, &m->voice.chat, m->voice.tokenizer,
                           (gander_media_reader){append_media, m}, chat, error);
    if (status)
        gander_prompt_release(prompt, m);
    return status;
}

void gander_prompt_release(gander_prompt *prompt, gander_model *m)
{
    gander_sight_let_go(&m->sight, &prompt->tokens);
    gander_tokens_free(&prompt->tokens);
    *prompt = (gander_prompt){0};
}

gander_status gander_chat_encode(gander_prompt *prompt, gander_model *m,
                                 const gander_message *messages, size_t count, bool think,
                                 gander_error *error)
{
    gander_prompt fresh = {0};
    TRY(gander_chat_prepare(&fresh, m, &(gander_chat){messages, count, .think = think}, error));
    gander_prompt_release(&m->encoded, m);
    m->encoded = fresh;
    fresh.tokens = (gander_tokens){prompt->tokens.ids, 0, prompt->tokens.capacity};
    *prompt = fresh;
    return gander_tokens_append(&prompt->tokens, m->encoded.tokens.ids, m->encoded.tokens.count)
               ? GANDER_OK
               : gander_out_of_memory(error);
}
