/* gander run */
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "conversation.h"

#define PATIENCE_MS 3000

static int read_piped(text *prompt, const arguments *args)
{
    if (args->word_count && !poll(&(struct pollfd){STDIN_FILENO, POLLIN, 0}, 1, PATIENCE_MS))
        fputs("Waiting for piped input; add < /dev/null if there is none.\n", stderr);
    if (text_read(prompt, NULL))
        return EXIT_FAILURE;
    if (memchr(prompt->data, '\0', prompt->bytes))
        return fail("standard input is binary or UTF-16; give UTF-8 text");
    text_unify_newlines(prompt);
    while (!args->raw && prompt->bytes && prompt->data[prompt->bytes - 1] == '\n')
        prompt->data[--prompt->bytes] = '\0';
    return EXIT_SUCCESS;
}

/* Piped text comes first, so that the words can ask about it. */
static int gather_prompt(text *prompt, const arguments *args)
{
    if (!isatty(STDIN_FILENO) && read_piped(prompt, args))
        return EXIT_FAILURE;
    text_put(prompt, prompt->bytes && args->word_count && !args->raw ? "\n\n" : "");
    put_words(prompt, args);
    return prompt->bytes || args->media.count
               ? EXIT_SUCCESS
               : misuse("the prompt is empty; give one as an argument, or pipe one in");
}

int command_run(const arguments *args)
{
    if (args->think && args->no_think)
        return misuse("give --think or --no-think, not both");
    if (args->raw && (args->system || args->think || args->options.chat_format ||
                      args->media.count || args->session))
        return misuse(
            "--raw has no chat format, so it takes no system message, thinking, images or session");

    const bool chats = !args->word_count && isatty(STDIN_FILENO);
    text prompt = {0};
    conversation c = {0};
    int status = chats ? EXIT_SUCCESS : gather_prompt(&prompt, args);
    if (!status)
        status = conversation_open(&c, args, chats);
    if (!status)
        status = chats ? chat(&c) : conversation_say(&c, prompt.data);
    status = status ? status : c.unsaved;
    conversation_close(&c);
    free(prompt.data);
    return interrupted && !chats ? EXIT_INTERRUPTED : status;
}
