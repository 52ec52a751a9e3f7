/* Streams a model's answer to one question: ask MODEL QUESTION */
#include <stdio.h>

#include "gander/gander.h"

static void print(void *user, gander_channel channel, const char *text, size_t bytes)
{
    if (channel == GANDER_ANSWER)
        fwrite(text, 1, bytes, user);
}

int main(int argc, char **argv)
{
    if (argc != 3) {
        fputs("usage: ask MODEL QUESTION\n", stderr);
        return 2;
    }
    gander_model *model = NULL;
    gander_sequence *sequence = NULL;
    gander_message question = {GANDER_USER, argv[2], NULL};
    gander_prompt prompt = {0};
    gander_reply reply = {0};
    gander_error error;

    bool failed = gander_model_open(&model, argv[1], NULL, &error) ||
                  gander_sequence_create(&sequence, model, &error) ||
                  gander_chat_encode(&prompt, model, &question, 1, false, &error);
    if (!failed) {
        gander_request request = {gander_model_sampling(model, false), .on_text = print,
                                  .user = stdout};
        failed = gander_generate(&reply, sequence, &prompt, &request, &error);
    }
    fprintf(failed ? stderr : stdout, "%s\n", failed ? error.message : "");

    gander_tokens_free(&reply.tokens);
    gander_tokens_free(&prompt.tokens);
    gander_sequence_destroy(sequence);
    gander_model_close(model);
    return failed;
}
