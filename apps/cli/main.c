#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli.h"

#define EXAMPLE_MODEL "Qwen/Qwen3.5-0.8B"
#define EXAMPLE_ENCODER "google/siglip-so400m-patch14-384"

static const command commands[] = {
    {"run", "MODEL [PROMPT]", "Answer a prompt or piped text; with neither, chat",
     "run " EXAMPLE_MODEL " \"Why is the sky blue?\"", RUN, 1, SIZE_MAX, command_run},
    {"serve", "MODEL", "Serve the OpenAI and Anthropic APIs, and a chat page",
     "serve " EXAMPLE_MODEL " --port 8080", SERVE, 1, 1, command_serve},
    {"embed", "MODEL [FILE...]", "Embed images, folders and texts, or add them to a photo index",
     "embed " EXAMPLE_ENCODER " ~/Pictures --index photos.db", EMBED, 1, SIZE_MAX, command_embed},
    {"search", "INDEX [QUERY]", "Find the photos nearest to a text or an image",
     "search photos.db \"a dog on a beach\"", SEARCH, 1, SIZE_MAX, command_search},
    {"classify", "MODEL FILE...", "Label images, with your own labels or the model's classes",
     "classify " EXAMPLE_ENCODER " pet.jpg --labels \"a cat,a dog\"", CLASSIFY, 2, SIZE_MAX,
     command_classify},
    {"pull", "MODEL", "Download or update a model, and print its folder", "pull " EXAMPLE_MODEL,
     PULL, 1, 1, command_pull},
    {"info", "[MODEL]", "Show what a model needs and what this machine offers",
     "info " EXAMPLE_MODEL, INFO, 0, 1, command_info},
    {"tokenize", "MODEL", "Print the token ids of standard input",
     "tokenize " EXAMPLE_MODEL " < notes.txt", TOKENIZE, 1, 1, command_tokenize},
    {"bench", "MODEL", "Time prefill and decode; a lone config.json gets random weights",
     "bench " EXAMPLE_MODEL " --prompt 512 --generate 128", BENCH, 1, 1, command_bench},
    {"eval", "MODEL --text FILE", "Measure a precision's quality against bf16",
     "eval " EXAMPLE_MODEL " --text book.txt", EVAL, 1, 1, command_eval},
    {"plan", "", "Show how attention would run on a CPU or GPU, and the rule behind it",
     "plan --target gfx942 --head-size 64 --heads 32 --kv-heads 8 --queries 512 --keys 4096", PLAN,
     0, 0, command_plan},
    {"selftest", "", "Check every kernel on this CPU", "selftest --seed 7", SELFTEST, 0, 0,
     command_selftest},
};

static int print_overview(FILE *out, int status)
{
    fputs("Gander runs Qwen3.5 and llama models, and SigLIP and ViT encoders, on a CPU or GPU.\n\n"
          "Usage: gander COMMAND [OPTIONS]\n\n",
          out);
    for (size_t i = 0; i < COUNT_OF(commands); i++)
        fprintf(out, "  %-10s%s\n", commands[i].name, commands[i].summary);
    fprintf(out, "\n'gander COMMAND --help' lists a command's options.\n\nExample:\n  gander %s\n",
            commands[0].example);
    return status;
}

static int dispatch(int argc, char **argv)
{
    if (argc < 2)
        return print_overview(stderr, EXIT_USAGE);
    if (!strcmp(argv[1], "--help") || !strcmp(argv[1], "-h") || !strcmp(argv[1], "help"))
        return print_overview(stdout, EXIT_SUCCESS);
    if (!strcmp(argv[1], "--version"))
        return puts("gander " GANDER_VERSION) < 0;
    for (const command *cmd = commands; cmd < commands + COUNT_OF(commands); cmd++) {
        if (strcmp(argv[1], cmd->name) != 0)
            continue;
        arguments args;
        int status = parse_arguments(&args, cmd, argc - 1, argv + 1);
        if (!status && args.help)
            print_help(cmd);
        else if (!status)
            status = run_profiled(cmd, &args);
        free_arguments(&args);
        return status;
    }
    return misuse("there is no command '%s'; see 'gander --help'", argv[1]);
}

int main(int argc, char **argv)
{
    signal(SIGXFSZ, SIG_IGN); /* a file size limit then fails like a full disk */
    int status = dispatch(argc, argv);
    if ((fflush(stdout) || ferror(stdout)) && !status)
        return fail("cannot write the output: %s", strerror(errno));
    return status;
}
