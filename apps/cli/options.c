/* One table drives both parsing and help. */
#include <errno.h>
#include <getopt.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include "cli.h"

#define TALKS (RUN | SERVE)
#define DECODES (TALKS | BENCH | EVAL)
#define LOADS (DECODES | EMBED | CLASSIFY | SEARCH)
#define SAMPLES (TALKS | BENCH)
#define ALL (~0U)
#define AT(member) offsetof(arguments, member)
#define MANY 1e9
#define FIRST_CODE 256 /* above every character */

typedef enum {
    FLAG,
    STRING,
    LIST,
    IMAGE,
    VIDEO,
    WHOLE,
    MEBIBYTES,
    REAL,
    QUANT,
    KV,
    SPECULATE
} option_kind;

typedef struct {
    const char *name, *value;
    unsigned commands;
    option_kind kind;
    size_t offset;
    double least, most;
    const char *help;
} option_spec;

/* clang-format off */
static const option_spec specs[] = {
    {"system", "TEXT", RUN, STRING, AT(system), 0, 0, "the system message"},
    {"session", "FILE", RUN, STRING, AT(session), 0, 0, "go on with this conversation, and save it"},
    {"host", "ADDRESS", SERVE, STRING, AT(host), 0, 0, "where to listen (default: 127.0.0.1)"},
    {"port", "N", SERVE, WHOLE, AT(port), 0, 65535, "default: 8080; 0 takes any that is free"},
    {"api-key", "KEY", SERVE, STRING, AT(api_key), 0, 0, "that clients must send (default: $GANDER_API_KEY)"},
    {"no-auth", NULL, SERVE, FLAG, AT(no_auth), 0, 0, "listen beyond this machine with no key"},
    {"allow-host", "NAME", SERVE, LIST, AT(hosts), 0, 0, "another name for this server; repeatable"},
    {"allow-origin", "URL", SERVE, LIST, AT(origins), 0, 0, "a site whose pages may call it; repeatable"},
    {"name", "NAME", SERVE, STRING, AT(name), 0, 0, "what clients see the model as (default: MODEL)"},
    {"parallel", "N", SERVE, WHOLE, AT(parallel), 1, GANDER_MAX_JOBS, "requests that run together (default: 16)"},
    {"queue", "N", SERVE, WHOLE, AT(queue), 0, 4096, "how many more may wait (default: 256)"},
    {"cache-memory", "MIB", TALKS, MEBIBYTES, AT(options.budget_bytes), 1, MANY,
     "for contexts and cached prompts (default: from free memory)"},
    {"cache-folder", "DIR", SERVE, STRING, AT(options.cache_folder), 0, 0, "keep cached prompts over a restart"},
    {"cache-disk", "MIB", SERVE, MEBIBYTES, AT(options.cache_folder_bytes), 1, MANY,
     "the most in that folder (default: 16 GB)"},
    {"image", "FILE", RUN | SEARCH, IMAGE, AT(media), 0, 0, "a picture to look at"},
    {"video", "FILE", RUN, VIDEO, AT(media), 0, 0, "a video to watch; needs ffmpeg"},
    {"image-tokens", "N", TALKS, WHOLE, AT(options.image_tokens), 1, GANDER_MAX_IMAGE_TOKENS,
     "the most for one image (default: 1024, or a megapixel)"},
    {"raw", NULL, RUN, FLAG, AT(raw), 0, 0, "continue the text as it is, with no chat format"},
    {"think", NULL, TALKS, FLAG, AT(think), 0, 0, "reason before answering"},
    {"no-think", NULL, TALKS, FLAG, AT(no_think), 0, 0, "do not, even if the model's default is to"},
    {"chat-format", "NAME", TALKS, STRING, AT(options.chat_format), 0, 0,
     "chatml, qwen3.5, qwen3.6 or qwen3.8 (default: by template)"},
    {"max-tokens", "N", RUN, WHOLE, AT(max_tokens), 1, MANY, "the longest reply"},
    {"stop", "TEXT", RUN, LIST, AT(stop), 0, 0, "end the answer before this text; repeatable"},
    {"prompt", "N", BENCH, WHOLE, AT(prompt), 0, MANY, "tokens to prefill (default: 512)"},
    {"generate", "N", BENCH, WHOLE, AT(generate), 0, MANY, "tokens to decode (default: 128)"},
    {"depth", "N", BENCH, WHOLE, AT(depth), 0, MANY, "tokens in the context before each test"},
    {"batch", "N", BENCH, WHOLE, AT(batch), 1, GANDER_STEP_ROWS, "sequences or images (default: 1)"},
    {"repeat", "N", BENCH, WHOLE, AT(repeat), 1, 1000, "runs to take the median of (default: 3)"},
    {"text", "FILE", EVAL, STRING, AT(text), 0, 0, "UTF-8 text of at least 512 tokens"},
    {"windows", "N", EVAL, WHOLE, AT(windows), 1, MANY, "score only the first N windows"},
    {"text", "TEXT", EMBED, LIST, AT(texts), 0, 0, "a text to embed; repeatable"},
    {"output", "FILE.npy", EMBED, STRING, AT(output), 0, 0, "write the embeddings as one array"},
    {"index", "FILE", EMBED, STRING, AT(index), 0, 0, "add what is new to a photo index"},
    {"prune", NULL, EMBED, FLAG, AT(prune), 0, 0, "then delete its rows for files that are gone"},
    {"labels", "A,B,...", CLASSIFY, LIST, AT(labels), 0, 0, "descriptions to choose among"},
    {"exclude", "PATTERN", EMBED | CLASSIFY, LIST, AT(exclude), 0, 0,
     "pass over names or paths like this; repeatable"},
    {"top", "N", CLASSIFY | SEARCH, WHOLE, AT(top), 1, MANY, "how many results to show"},
    {"model", "MODEL", SEARCH, STRING, AT(search_model), 0, 0, "where the index's model is now"},
    {"target", "NAME", PLAN, STRING, AT(target), 0, 0,
     "cpu (default), nvidia, sm_80, sm_86, sm_90, gfx942, gfx950 or gfx1250"},
    {"head-size", "N", PLAN, WHOLE, AT(problem.head_size), 1, GANDER_MAX_HEAD_SIZE, "default: 128"},
    {"heads", "N", PLAN, WHOLE, AT(problem.heads), 1, GANDER_MAX_HEADS, "query heads (default: 32)"},
    {"kv-heads", "N", PLAN, WHOLE, AT(problem.kv_heads), 1, GANDER_MAX_HEADS, "default: as many"},
    {"queries", "N", PLAN, WHOLE, AT(problem.queries), 1, MANY, "rows in each sequence (default: 1)"},
    {"keys", "N", PLAN, WHOLE, AT(problem.keys), 1, MANY, "keys in each sequence (default: 4096)"},
    {"batch", "N", PLAN, WHOLE, AT(batch), 1, MANY, "sequences (default: 1)"},
    {"window", "N", PLAN, WHOLE, AT(problem.window), 1, MANY, "the most keys that a row sees"},
    {"biased", NULL, PLAN, FLAG, AT(problem.biased), 0, 0, "with a softcap, ALiBi or another bias"},
    {"set", "FIELD=VALUE", PLAN, LIST, AT(overrides), 0, 0, "override the rule's choice; repeatable"},
    {"temperature", "X", SAMPLES, REAL, AT(sampling.temperature), 0, 100,
     "0 is greedy (sampling defaults to the model's advice)"},
    {"top-k", "N", SAMPLES, WHOLE, AT(sampling.top_k), 0, MANY, "0 is off"},
    {"top-p", "X", SAMPLES, REAL, AT(sampling.top_p), 0, 1, "1 is off"},
    {"min-p", "X", SAMPLES, REAL, AT(sampling.min_p), 0, 1, "0 is off"},
    {"repetition-penalty", "X", SAMPLES, REAL, AT(sampling.repetition_penalty), 0.01, 100, "1 is off"},
    {"presence-penalty", "X", SAMPLES, REAL, AT(sampling.presence_penalty), -100, 100, "0 is off"},
    {"frequency-penalty", "X", SAMPLES, REAL, AT(sampling.frequency_penalty), -100, 100, "0 is off"},
    {"seed", "N", RUN | BENCH | SELFTEST, WHOLE, AT(seed), 0, 0x1p64, "repeats a run (default: random)"},
    {"quant", "NAME", LOADS | PULL | INFO, QUANT, AT(options.quant), 0, 0, "q8 (default), q5, q4 or bf16"},
    {"speculate", "MODE", SAMPLES, SPECULATE, AT(options.speculate), 0, 0,
     "auto (the default, but for bench), off, or a number of drafts"},
    {"kv", "TYPE", DECODES | INFO | PLAN, KV, AT(options.kv_fp8), 0, 0,
     "the K/V cache: bf16 (default), or fp8 in half the memory"},
    {"context", "N", DECODES | INFO, WHOLE, AT(options.context), 1, MANY,
     "the most tokens in a sequence (default: the model's)"},
    {"threads", "N", LOADS | INFO | PLAN, WHOLE, AT(options.threads), 1, GANDER_MAX_THREADS,
     "default: the physical cores that may be used"},
    {"isa", "NAME", LOADS | INFO | PLAN, STRING, AT(options.isa), 0, 0,
     "one that 'gander selftest' lists (default: the best)"},
    {"device", "NAME", LOADS | INFO | SELFTEST, STRING, AT(options.device), 0, 0,
     "cpu (default), cuda or cuda:N"},
    {"profile", "FILE.html", LOADS & ~SERVE, STRING, AT(profile), 0, 0, "write a timeline and a table of operators"},
    {"json", NULL, ALL, FLAG, AT(json), 0, 0, "print the result as JSON"},
    {"help", NULL, ALL, FLAG, AT(help), 0, 0, "show this page"},
};
/* clang-format on */

void print_help(const command *cmd)
{
    printf("%s.\n\nUsage: gander %s%s%s [OPTIONS]\n\n", cmd->summary, cmd->name,
           *cmd->operands ? " " : "", cmd->operands);
    if (strstr(cmd->operands, "MODEL"))
        puts("MODEL is a folder, a GGUF file, or a Hugging Face name (for a GGUF, "
             "ORG/REPO:QUANT).\n");
    for (const option_spec *spec = specs; spec < specs + COUNT_OF(specs); spec++)
        if (spec->commands & cmd->bit)
            printf("  --%s %-*s%s\n", spec->name, 21 - (int)strlen(spec->name),
                   spec->value ? spec->value : "", spec->help);
    printf("\nExample:\n  gander %s\n", cmd->example);
}

static int set_number(void *field, const option_spec *spec, const char *value)
{
    char *end;
    double number = strtod(value, &end);
    errno = 0;
    if (spec->kind != REAL)
        *(size_t *)field = strtoull(value, &end, 10) << (spec->kind == MEBIBYTES ? 20 : 0);
    else
        *(float *)field = (float)number;
    if (*value && !*end && !errno && number >= spec->least && number <= spec->most)
        return EXIT_SUCCESS;
    return misuse("--%s takes a %snumber from %.10g to %.10g, not '%s'", spec->name,
                  spec->kind != REAL ? "whole " : "", spec->least, spec->most, value);
}

static int set_quant(gander_quant *quant, const char *value)
{
    for (*quant = 0; *quant < GANDER_QUANT_COUNT; (*quant)++)
        if (!strcmp(value, gander_quant_name(*quant)))
            return EXIT_SUCCESS;
    return misuse("there is no precision '%s'; choose q8, q5, q4 or bf16", value);
}

static int set_speculation(arguments *args, const option_spec *spec, const char *value)
{
    char *end;
    const long drafts = strtol(value, &end, 10);
    args->speculates = strcmp(value, "off") != 0;
    if (!args->speculates || !strcmp(value, "auto"))
        args->options.speculate = args->speculates ? GANDER_SPECULATE_AUTO : GANDER_SPECULATE_OFF;
    else if (!*end && drafts >= 1 && drafts <= GANDER_MAX_DRAFTS)
        args->options.speculate = (int)drafts;
    else
        return misuse("--%s takes auto, off or a number from 1 to %d, not '%s'", spec->name,
                      GANDER_MAX_DRAFTS, value);
    return EXIT_SUCCESS;
}

static int add_to_list(void *field, const option_spec *spec, const char *value)
{
    string_list *strings = field;
    media_list *media = field;
    if (!*value)
        return misuse("--%s takes a value that is not empty", spec->name);
    if (spec->kind == LIST) {
        strings->items =
            (const char **)reallocate((void *)strings->items, strings->count + 1, sizeof value);
        strings->items[strings->count++] = value;
    } else {
        media->items = reallocate(media->items, media->count + 1, sizeof *media->items);
        media->items[media->count++] = (gander_media){value, .video = spec->kind == VIDEO};
    }
    return EXIT_SUCCESS;
}

static int set_option(arguments *args, const option_spec *spec, const char *value)
{
    void *field = (char *)args + spec->offset;
    switch (spec->kind) {
    case FLAG:
        *(bool *)field = true;
        return EXIT_SUCCESS;
    case STRING:
        *(const char **)field = value;
        return EXIT_SUCCESS;
    case LIST:
    case IMAGE:
    case VIDEO:
        return add_to_list(field, spec, value);
    case QUANT:
        return set_quant(field, value);
    case SPECULATE:
        return set_speculation(args, spec, value);
    case KV:
        if ((*(bool *)field = !strcmp(value, "fp8")) || !strcmp(value, "bf16"))
            return EXIT_SUCCESS;
        return misuse("there is no cache type '%s'; choose bf16 or fp8", value);
    default:
        return set_number(field, spec, value);
    }
}

static int parse_options(arguments *args, const command *cmd, int argc, char **argv)
{
    struct option known[COUNT_OF(specs) + 1] = {0}, *next = known;
    for (size_t i = 0; i < COUNT_OF(specs); i++)
        if (specs[i].commands & cmd->bit)
            *next++ =
                (struct option){specs[i].name, specs[i].value ? required_argument : no_argument,
                                NULL, FIRST_CODE + (int)i};
    int status = EXIT_SUCCESS;
    for (int code; !status && (code = getopt_long(argc, argv, ":h", known, NULL)) != -1;) {
        const char letter[] = {'-', (char)optopt, '\0'};
        if (code >= FIRST_CODE)
            status = set_option(args, &specs[code - FIRST_CODE], optarg);
        else if (code == 'h')
            args->help = true;
        else
            status = misuse("%s %s; see 'gander %s --help'",
                            optopt && optopt < FIRST_CODE ? letter : argv[optind - 1],
                            code == ':' ? "needs a value" : "is not an option here", cmd->name);
    }
    return status;
}

int parse_arguments(arguments *args, const command *cmd, int argc, char **argv)
{
    *args = (arguments){
        .options.progress = show_progress,
        .sampling = UNSET_SAMPLING,
        .prompt = 512,
        .generate = 128,
        .batch = 1,
        .repeat = 3,
        .windows = UNSET,
        .host = "127.0.0.1",
        .port = 8080,
        .parallel = 16,
        .queue = 256,
        .target = "cpu",
        .problem = {.queries = 1, .keys = 4096, .heads = 32, .head_size = 128},
    };
    uint32_t seed = 0;
    args->seed = getentropy(&seed, sizeof seed) ? 0 : seed;
    int status = parse_options(args, cmd, argc, argv);
    if (status || args->help)
        return status;
    size_t operands = (size_t)(argc - optind);
    if (operands < cmd->least_operands || operands > cmd->most_operands)
        return misuse("usage: gander %s %s; see 'gander %s --help'", cmd->name, cmd->operands,
                      cmd->name);
    if (operands) {
        args->model = argv[optind];
        args->words = argv + optind + 1;
        args->word_count = operands - 1;
    }
    return EXIT_SUCCESS;
}

void free_arguments(arguments *args)
{
    for (const option_spec *spec = specs; spec < specs + COUNT_OF(specs); spec++)
        if (spec->kind == LIST)
            free((void *)((string_list *)((char *)args + spec->offset))->items);
    free(args->media.items);
}

static float either(float chosen, float otherwise) { return isnan(chosen) ? otherwise : chosen; }

gander_sampling override_sampling(gander_sampling advice, const gander_sampling *user)
{
    /* Whoever asks for temperature 0 expects the likeliest token, with no penalty on it. */
    if (user->temperature == 0)
        advice = (gander_sampling){.top_p = 1, .repetition_penalty = 1};
    return (gander_sampling){
        .temperature = either(user->temperature, advice.temperature),
        .top_k = user->top_k == UNSET ? advice.top_k : user->top_k,
        .top_p = either(user->top_p, advice.top_p),
        .min_p = either(user->min_p, advice.min_p),
        .repetition_penalty = either(user->repetition_penalty, advice.repetition_penalty),
        .presence_penalty = either(user->presence_penalty, advice.presence_penalty),
        .frequency_penalty = either(user->frequency_penalty, advice.frequency_penalty),
    };
}

gander_sampling chosen_sampling(const arguments *args, const gander_model *model, bool think)
{
    gander_sampling chosen =
        override_sampling(gander_model_sampling(model, think), &args->sampling);
    chosen.seed = args->seed;
    return chosen;
}
