/* gander tokenize */
#include <stdio.h>
#include <stdlib.h>

#include "cli.h"

/* Straight to the stream: a JSON tree would cost 40 bytes a token. */
static void print_tokens(const gander_tokens *tokens, bool json)
{
    fputs(json ? "{\"tokens\": [" : "", stdout);
    for (size_t i = 0; i < tokens->count; i++)
        printf("%s%d", !i ? "" : json ? ", " : " ", tokens->ids[i]);
    puts(json ? "]}" : "");
}

int command_tokenize(const arguments *args)
{
    gander_tokenizer *tokenizer;
    gander_error error;
    if (gander_tokenizer_open(&tokenizer, args->model, &args->options, &error))
        return fail_with(&error);
    text input = {0};
    gander_tokens tokens = {0};
    int status = text_read(&input, NULL);
    if (!status &&
        gander_tokenize(&tokens, tokenizer, input.data, input.bytes, GANDER_PLAIN_TEXT, &error))
        status = fail_with(&error);
    if (!status)
        print_tokens(&tokens, args->json);
    gander_tokens_free(&tokens);
    free(input.data);
    gander_tokenizer_close(tokenizer);
    return status;
}
