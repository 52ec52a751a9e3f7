/* The chat's line editor. */
#include <histedit.h>
#include <locale.h>
#include <stdlib.h>
#include <string.h>

#include "conversation.h"

#define FENCE "\"\"\""
#define HELP                                                                                   \
    "Ctrl-C stops an answer, /clear starts over, and Ctrl-D or /exit leaves. /image FILE and " \
    "/video FILE\ngo with the next message. Put " FENCE                                        \
    " on a line before and after a message of several lines.\n"

typedef struct {
    EditLine *line;
    History *history;
    bool fenced;
} editor;

static const char *prompt_of(EditLine *line)
{
    editor *e;
    el_get(line, EL_CLIENTDATA, &e);
    return e->fenced ? "... " : ">>> ";
}

/* False at the end of input. Ctrl-C gives an empty message. */
static bool read_message(text *message, editor *e)
{
    message->bytes = 0;
    text_append(message, "", 0);
    e->fenced = false;
    do {
        int count;
        interrupted = 0;
        const char *line = el_gets(e->line, &count);
        if (!line) {
            fputc('\n', stderr);
            message->bytes = 0;
            return interrupted;
        }
        if (!strcmp(line, FENCE "\n"))
            e->fenced = !e->fenced;
        else
            text_put(message, line);
    } while (e->fenced);
    while (message->bytes && message->data[message->bytes - 1] == '\n')
        message->data[--message->bytes] = '\0';
    return true;
}

/* Terminals quote a path that is dragged in. */
static void attach(conversation *c, char *path, bool video)
{
    path += strspn(path, " '\"");
    for (size_t end = strlen(path); end && strchr(" '\"", path[end - 1]); end--)
        path[end - 1] = '\0';
    text whole = {0};
    const char *home = strncmp(path, "~/", 2) ? NULL : getenv("HOME");
    text_print(&whole, "%s%s", home ? home : "", path + (home != NULL));
    conversation_attach(c, (gander_media){whole.data, .video = video});
    free(whole.data);
}

int chat(conversation *c)
{
    /* In the C locale, libedit drops whatever is not ASCII. */
    if (!setlocale(LC_CTYPE, "C.UTF-8"))
        setlocale(LC_CTYPE, "");
    editor e = {el_init("gander", stdin, stderr, stderr), history_init(), false};
    if (!e.line || !e.history)
        return fail("cannot start the line editor; give the prompt as an argument");
    HistEvent event;
    history(e.history, &event, H_SETSIZE, 1000);
    el_set(e.line, EL_CLIENTDATA, &e);
    el_set(e.line, EL_PROMPT, prompt_of);
    el_set(e.line, EL_EDITOR, "emacs");
    el_set(e.line, EL_HIST, history, e.history);
    el_source(e.line, NULL);
    fputs(HELP, stderr);

    text message = {0};
    while (read_message(&message, &e) && (!message.bytes || strcmp(message.data, "/exit") != 0)) {
        if (!message.bytes)
            continue;
        history(e.history, &event, H_ENTER, message.data);
        if (!strcmp(message.data, "/clear"))
            conversation_clear(c);
        else if (!strcmp(message.data, "/help"))
            fputs(HELP, stderr);
        else if (!strncmp(message.data, "/image ", 7) || !strncmp(message.data, "/video ", 7))
            attach(c, message.data + 7, message.data[1] == 'v');
        else if (conversation_say(c, message.data))
            fputs("That message was left out; /clear starts over.\n", stderr);
        fflush(stdout);
    }
    free(message.data);
    history_end(e.history);
    el_end(e.line);
    return EXIT_SUCCESS;
}
