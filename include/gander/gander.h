/* The Gander engine: models, tokenizers, sequences, generation and encoders.
 *
 * Outputs come first. A model and its sequences belong to one thread at a time; a tokenizer may
 * be shared, and so may a model where a call says "any thread". Every _close and _destroy function
 * accepts NULL. */
#ifndef GANDER_H
#define GANDER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "gander/kernels.h"
#include "gander/tensix.h"

#ifdef __cplusplus
extern "C" {
#endif

#pragma GCC visibility push(default)

#define GANDER_VERSION "0.4.0"
#define GANDER_MAX_TEXT_BYTES ((size_t)256 << 20) /* for one call that tokenizes */

#define GANDER_MAX_PIXELS ((size_t)250000000)
#define GANDER_MAX_IMAGE_TOKENS ((size_t)16384)

/* ---- Models ---- */

typedef struct gander_profile gander_profile;

/* q5 and q4 are for language models on a CPU. */
typedef enum { GANDER_Q8, GANDER_BF16, GANDER_Q5, GANDER_Q4, GANDER_QUANT_COUNT } gander_quant;
const char *gander_quant_name(gander_quant quant);

typedef enum { GANDER_DOWNLOADING, GANDER_PREPARING } gander_stage;
typedef void gander_progress_fn(void *user, gander_stage stage, const char *item,
                                uint64_t done_bytes, uint64_t total_bytes);

#define GANDER_MAX_DRAFTS 15
enum { GANDER_SPECULATE_OFF = -1, GANDER_SPECULATE_AUTO = 0 };

/* All zeroes gives the defaults. */
typedef struct {
    gander_quant quant;
    size_t threads;          /* 0: the cores that affinity and container quotas allow */
    size_t context;          /* the longest sequence, in tokens; 0: the model's own */
    size_t budget_bytes;     /* for sequences and the prefix cache; 0: from free memory */
    const char *isa;         /* as in gander_runtime_options */
    const char *chat_format; /* "chatml", "qwen3.5", "qwen3.6" or "qwen3.8"; NULL: by template */
    bool seed_weights;       /* a config with no weights beside it gets random ones */
    size_t
        image_tokens; /* the most for one image in a chat; 0: 1,024. A video gets four times that */
    gander_profile *profile;      /* records every operation; must outlive the model; may be NULL */
    gander_progress_fn *progress; /* may be called after opening, when a tower is first needed */
    void *user;
    bool kv_fp8; /* the K/V cache is FP8, with a scale for each token and head, and not bf16 */
    const char *device; /* "cuda" or "cuda:N"; NULL: "cpu" */
    int speculate;      /* off, automatic, or a fixed number of drafts, up to GANDER_MAX_DRAFTS */
    /* Runs a model's delta layers, and holds their states. It must outlive the model, which then
     * takes no drafts. May be NULL. */
    gander_tensix *tensix;
    /* Where gander_model_save_cache keeps prompts for later runs. May be NULL. */
    const char *cache_folder;
    size_t cache_folder_bytes; /* 0: 16 GB */
} gander_options;

typedef struct {
    const char *architecture;
    size_t layers, delta_layers, width, vocabulary, context;
    uint64_t parameters;
    uint64_t weight_bytes[GANDER_QUANT_COUNT];       /* 0: not for this model or device */
    uint64_t least_memory_bytes[GANDER_QUANT_COUNT]; /* to run one short sequence */
    uint64_t streamed_bytes[GANDER_QUANT_COUNT];     /* the weights that one decode step reads */
    uint64_t state_bytes;                            /* recurrent state, per sequence */
    uint64_t kv_bytes_per_token;
    uint64_t kv_read_bytes_per_token; /* by a plain step, which reads none of the MTP layer's */
    uint64_t operations_per_token;    /* in the layers' matrix products */
    bool seeded;
    bool encoder;          /* for gander_encoder_open, not gander_model_open */
    bool mtp;              /* the model drafts with its multi-token prediction layer */
    bool can_think;        /* from here on, known once the model is open */
    uint64_t budget_bytes; /* for sequences and the prefix cache */
    bool has_efforts, can_keep_thoughts; /* it heeds a chat's `effort`, and GANDER_KEEP_THOUGHTS */
    uint64_t operations_per_pair;        /* in attention, for a token and one that it sees */
} gander_model_info;

typedef struct gander_model gander_model;

/* `name` is a folder, a config.json or a Hugging Face name, which is downloaded if it is not in
 * the cache. `options` may be NULL. */
gander_status gander_model_open(gander_model **model, const char *name,
                                const gander_options *options, gander_error *error);
void gander_model_close(gander_model *model);
/* Any thread. */
gander_model_info gander_model_get_info(const gander_model *model);
/* How much of the budget is in use. */
size_t gander_model_used_bytes(const gander_model *model);

/* What a model needs, from its config or a GGUF's header alone. */
gander_status gander_model_describe(gander_model_info *info, const char *name,
                                    const gander_options *options, gander_error *error);

/* Downloads or updates a model. The caller frees *folder, which for a GGUF is its file. */
gander_status gander_model_pull(char **folder, const char *name, const gander_options *options,
                                gander_error *error);

/* ---- Text ---- */

typedef int32_t gander_token;

/* Start with all zeroes; release with gander_tokens_free. */
typedef struct {
    gander_token *ids;
    size_t count, capacity;
} gander_tokens;
void gander_tokens_free(gander_tokens *tokens);

typedef struct gander_tokenizer gander_tokenizer;

/* Opens a model's tokenizer without its weights. */
gander_status gander_tokenizer_open(gander_tokenizer **tokenizer, const char *name,
                                    const gander_options *options, gander_error *error);
void gander_tokenizer_close(gander_tokenizer *tokenizer);

/* Owned by the model. NULL when it has no tokenizer.json, or its weights are seeded. */
const gander_tokenizer *gander_model_tokenizer(const gander_model *model);

typedef enum {
    GANDER_PLAIN_TEXT,    /* text that spells a control token stays text */
    GANDER_PARSE_CONTROL, /* it becomes that token: for prompts formatted by hand */
} gander_text_mode;

/* Appends the tokens of `text`, which must be UTF-8. */
gander_status gander_tokenize(gander_tokens *tokens, const gander_tokenizer *tokenizer,
                              const char *text, size_t bytes, gander_text_mode mode,
                              gander_error *error);

/* A token's bytes, which may be part of a character. Not terminated; empty for an unused id. */
const char *gander_token_text(size_t *bytes, const gander_tokenizer *tokenizer, gander_token token);

typedef enum { GANDER_SYSTEM, GANDER_USER, GANDER_ASSISTANT, GANDER_TOOL } gander_role;

typedef struct {
    const char *path; /* with `data`, only a name for messages */
    const void *data; /* an image file's bytes; NULL: read the path */
    size_t bytes;
    bool video;    /* read from the path, by ffmpeg */
    size_t offset; /* in a message, the bytes of content before it; they may not fall */
} gander_media;

typedef struct {
    const char *name, *description; /* the second may be NULL */
    const char *parameters;         /* a JSON schema; may be NULL */
    bool strict;                    /* the schema is enforced */
} gander_tool;

typedef struct {
    const char *name;
    const char *arguments; /* a JSON object */
} gander_call;

typedef struct {
    gander_role role;
    const char *content;
    const char *reasoning;     /* of an assistant message; may be NULL */
    const gander_media *media; /* of a user's or a tool's message */
    size_t media_count;
    const gander_call *calls; /* of an assistant message */
    size_t call_count;
} gander_message;

typedef enum {
    GANDER_NEW_REPLY,
    GANDER_SAME_REPLY, /* the model goes on with the last message, which is its own */
    GANDER_NO_REPLY,   /* only what a user's next message will follow */
} gander_ending;

typedef enum {
    GANDER_DEFAULT_EFFORT,
    GANDER_LOW_EFFORT,
    GANDER_MEDIUM_EFFORT,
    GANDER_XHIGH_EFFORT,
} gander_effort;

/* What becomes of the reasoning from before the user last spoke. */
typedef enum {
    GANDER_DEFAULT_THOUGHTS,
    GANDER_KEEP_THOUGHTS,
    GANDER_DROP_THOUGHTS,
} gander_thoughts;

typedef struct {
    const gander_message *messages;
    size_t count;
    const gander_tool *tools;
    size_t tool_count;
    bool think;
    gander_ending ending;
    /* A template's reasoning_effort and preserve_thinking. One that lacks them ignores them. */
    gander_effort effort;
    gander_thoughts thoughts;
} gander_chat;

/* Start with all zeroes. */
typedef struct {
    gander_tokens tokens;
    size_t stable;  /* the next turn's prompt will start with this many of them; 0: unknown */
    bool thinking;  /* the reply starts inside a think block */
    size_t lasting; /* as `stable`, for a user's next turn; 0 if that drops no reasoning */
} gander_prompt;

/* Any thread. */
bool gander_model_thinks_by_default(const gander_model *model);

/* Fills an empty prompt with the conversation in the model's chat format. Images are decoded here,
 * and encoded when they are first read. Negative tokens stand for their rows. Any thread. */
gander_status gander_chat_prepare(gander_prompt *prompt, gander_model *model,
                                  const gander_chat *chat, gander_error *error);
/* Empties such a prompt, and lets go of its images. Any thread. */
void gander_prompt_release(gander_prompt *prompt, gander_model *model);

/* The same, for one prompt at a time and no tools. It replaces `prompt`, whose images are good
 * until the next call. Release its `tokens` with gander_tokens_free. */
gander_status gander_chat_encode(gander_prompt *prompt, gander_model *model,
                                 const gander_message *messages, size_t count, bool think,
                                 gander_error *error);

/* ---- Sequences ---- */

/* The tokens that a model has read: K/V pages plus a recurrent state. */
typedef struct gander_sequence gander_sequence;

gander_status gander_sequence_create(gander_sequence **sequence, gander_model *model,
                                     gander_error *error);
/* An independent copy, which shares the pages read so far. */
gander_status gander_sequence_fork(gander_sequence **copy, const gander_sequence *sequence,
                                   gander_error *error);
/* Call before closing the model. */
void gander_sequence_destroy(gander_sequence *sequence);
size_t gander_sequence_length(const gander_sequence *sequence);

/* Keeps the state as it is now, in place of any earlier snapshot, for a later rewind. */
gander_status gander_sequence_snapshot(gander_sequence *sequence, gander_error *error);
/* Forgets all but at most `length` tokens, and returns how many remain. A recurrent state cannot
 * run backwards, so a hybrid model goes back to its snapshot, or to the start. */
size_t gander_sequence_rewind(gander_sequence *sequence, size_t length);

#define GANDER_STEP_ROWS 512 /* the most tokens in one step, over all its sequences */

typedef struct gander_sampler gander_sampler;

typedef struct {
    gander_sequence *sequence;
    const gander_token *tokens;
    size_t count;
    size_t logit_rows;    /* how many of the last rows need logits */
    const float *logits;  /* out: [logit_rows][logit_stride], until the next step or draft */
    size_t logit_stride;  /* out */
    gander_status status; /* out */
    /* With one row of logits, a sampler picks `token` where they lie, and `logits` is NULL. That
     * is quicker than reading them, on any device. May be NULL. */
    gander_sampler *sampler;
    gander_token token; /* out */
    /* So many of the last tokens are guesses. They need a sampler and a CPU, a row of logits each,
     * and a count of at most GANDER_EXACT_ROWS. The sequence keeps those that the sampler picks in
     * turn, and `token` is its pick after them. */
    size_t drafts;
    size_t accepted; /* out */
} gander_step_item;

/* Reads some tokens into each of several sequences: prefill, decode or both at once. An item
 * fails alone, and the first failure is returned. Its sequence is unchanged, except after
 * GANDER_NOT_FINITE or GANDER_DEVICE, which empty it. */
gander_status gander_step(gander_model *model, gander_step_item *items, size_t count,
                          gander_error *error);

/* ---- Generation ---- */

typedef struct {
    float temperature;        /* 0: the likeliest token */
    size_t top_k;             /* 0: off */
    float top_p;              /* 1: off */
    float min_p;              /* 0: off */
    float repetition_penalty; /* over the prompt and the reply; 1: off */
    float presence_penalty;   /* over the reply; 0: off */
    float frequency_penalty;  /* over the reply; 0: off */
    uint64_t seed;
} gander_sampling;

/* What the model's makers recommend. Any thread. */
gander_sampling gander_model_sampling(const gander_model *model, bool think);

/* A sampler for one reply to `prompt`. */
gander_status gander_sampler_create(gander_sampler **sampler, const gander_model *model,
                                    const gander_sampling *sampling, const gander_token *prompt,
                                    size_t count, gander_error *error);
void gander_sampler_destroy(gander_sampler *sampler);
/* A logit of minus infinity bars its token. */
gander_token gander_sampler_pick(gander_sampler *sampler, const float *logits);

/* Guesses what `sampler` will pick after `sequence` and then tokens[0]. Writes as many guesses as
 * are worth a step's time, and at most `most`, from tokens[1] on. Returns their number. */
size_t gander_draft(gander_token *tokens, size_t most, gander_sequence *sequence,
                    const gander_sampler *sampler);

typedef enum {
    GANDER_ANSWER,
    GANDER_REASONING,
    GANDER_CALL_NAME,      /* all of it at once, which starts a call */
    GANDER_CALL_ARGUMENTS, /* pieces of a JSON object */
} gander_channel;

typedef enum {
    GANDER_MAY_CALL,
    GANDER_MAY_CALL_ONLY, /* and is kept from making up other names */
    GANDER_MUST_CALL,
    GANDER_NO_CALL,
} gander_tool_choice;

#define GANDER_MAX_LOGPROBS 20

typedef struct {
    gander_token token;
    float value;
} gander_score;

typedef struct {
    gander_sampling sampling;
    size_t max_tokens;       /* 0: until the context is full */
    const char *const *stop; /* strings that end the answer, and are left out of it */
    size_t stop_count;
    /* Receives whole characters of valid UTF-8. May be NULL. */
    void (*on_text)(void *user, gander_channel channel, const char *text, size_t bytes);
    /* Asked before each step. May be NULL. */
    bool (*cancelled)(void *user);
    void *user;
    bool one_off; /* no later prompt will start like this one, so the cache keeps none of it */

    size_t min_tokens;        /* before the model may end its turn */
    size_t thinking_tokens;   /* after which the think block is closed; 0: no limit */
    const char *schema;       /* a JSON schema, enforced on the answer; may be NULL */
    const gander_tool *tools; /* calls of these leave the answer for channels of their own */
    size_t tool_count;
    gander_tool_choice tool_choice;
    bool one_call;              /* the reply ends with its first */
    const gander_score *biases; /* added to the logits */
    size_t bias_count;
    /* Hears of each token before its text: scores[0] is its log-probability, before penalties and
     * temperature, and those of the likeliest `top_logprobs` follow. May be NULL. */
    void (*on_token)(void *user, gander_channel channel, const gander_score *scores, size_t count);
    size_t top_logprobs;
} gander_request;

typedef enum {
    GANDER_FINISH_END, /* the model ended its turn */
    GANDER_FINISH_STOP_STRING,
    GANDER_FINISH_MAX_TOKENS,
    GANDER_FINISH_CONTEXT,
    GANDER_FINISH_CANCELLED,
} gander_finish;

/* Start with all zeroes; release `tokens` with gander_tokens_free. */
typedef struct {
    gander_tokens tokens; /* without the token that ended the turn */
    gander_finish finish;
    size_t cached_tokens; /* of the prompt, which were not read again */
    size_t decode_steps;  /* the picks after the first; an accepted draft counts as one */
    double prefill_seconds, decode_seconds;
    size_t drafted, accepted;
    size_t reasoning_tokens, calls;
    size_t stop_index;     /* of the string that ended it */
    double encode_seconds; /* in the vision tower */
} gander_reply;

/* Continues `prompt`, reading only the part of it that neither `sequence` nor the model's prefix
 * cache holds. */
gander_status gander_generate(gander_reply *reply, gander_sequence *sequence,
                              const gander_prompt *prompt, const gander_request *request,
                              gander_error *error);

#define GANDER_MAX_JOBS 256

/* A reply that is written together with others. */
typedef struct gander_job gander_job;

/* Checks the request and compiles its schemas. The reply, the prompt and whatever the request
 * points to must outlive the job. Any thread. */
gander_status gander_job_create(gander_job **job, gander_reply *reply, gander_model *model,
                                const gander_prompt *prompt, const gander_request *request,
                                gander_error *error);
/* Takes up to GANDER_MAX_JOBS jobs of one model through one step: a token or more for each that is
 * writing, and a piece of the prompts. Short of memory, later jobs make way for earlier ones. */
void gander_jobs_advance(gander_job *const *jobs, size_t count);
bool gander_job_is_done(const gander_job *job);
/* Frees the job, and returns how it went. One that is not done is cancelled, and the cache keeps
 * what it has read. Any thread, if it was never advanced. */
gander_status gander_job_finish(gander_job *job, gander_error *error);

/* ---- Saved conversations ---- */

/* Writes the messages, and the state of having read them, in place of any earlier file. `sequence`
 * reads what it lacks of them first. */
gander_status gander_session_save(const char *path, gander_sequence *sequence,
                                  const gander_message *messages, size_t count,
                                  gander_error *error);

typedef struct {
    const gander_message *messages;
    size_t count;
} gander_session;

/* Refuses another model's file. `sequence` gets the saved state, unless that is damaged or was made
 * with other options; then it is left empty, and the next reply reads the messages again. */
gander_status gander_session_load(gander_session **session, gander_sequence *sequence,
                                  const char *path, gander_error *error);
void gander_session_destroy(gander_session *session);

/* Writes one prompt that the cache folder lacks. Call it when idle, until *saved is false. */
gander_status gander_model_save_cache(bool *saved, gander_model *model, gander_error *error);

/* ---- Encoders: SigLIP and ViT ---- */

typedef struct gander_encoder gander_encoder;

typedef struct {
    const char *name;  /* the hub name, or the absolute path */
    uint64_t identity; /* of the weights, wherever they lie and at any precision */
    size_t dimensions, classes, image_width, image_height;
    bool reads_text;
    uint64_t operations_per_image;
    size_t image_tokens, text_tokens; /* that it reads of each */
} gander_encoder_info;

/* Like gander_model_open. Each tower is prepared and mapped when it is first used. */
gander_status gander_encoder_open(gander_encoder **encoder, const char *name,
                                  const gander_options *options, gander_error *error);
void gander_encoder_close(gander_encoder *encoder);
gander_encoder_info gander_encoder_get_info(const gander_encoder *encoder);
const char *gander_encoder_class_name(const gander_encoder *encoder, size_t index);

/* Embeddings are [count][dimensions], each of length 1. `chances` is [count][classes], or NULL.
 * `rgb` is [count][image_height][image_width][3]. */
gander_status gander_embed_pixels(float *embeddings, float *chances, gander_encoder *encoder,
                                  const uint8_t *rgb, size_t count, gander_error *error);
/* Decodes and resizes the images first, on the encoder's threads. One that is bad fails the call.
 */
gander_status gander_embed_images(float *embeddings, float *chances, gander_encoder *encoder,
                                  const gander_media *images, size_t count, gander_error *error);
/* The same, for one. */
gander_status gander_embed_image(float *embedding, float *chances, gander_encoder *encoder,
                                 const gander_media *image, gander_error *error);
/* A text that is too long for the model is cut, and counted in *cut, which may be NULL. */
gander_status gander_embed_texts(float *embeddings, size_t *cut, gander_encoder *encoder,
                                 const char *const *texts, size_t count, gander_error *error);
/* SigLIP's probability that a text describes an image, from their embeddings. */
float gander_encoder_match(const gander_encoder *encoder, const float *image, const float *text);

/* A photo index: an SQLite file of embeddings, each stored once for its content. */
typedef struct gander_index gander_index;

typedef struct {
    const char *path;
    size_t position, total; /* among all the files that were found */
    gander_status status;   /* GANDER_NOT_IMAGE: a file in a folder that was passed over */
    const char *message;    /* for a failure */
    const float *embedding; /* NULL after a failure, and when the index already has the image */
    const float *chances;
} gander_file_result;

typedef struct {
    const char *const *paths; /* files, and folders to walk */
    size_t path_count;
    const char *const *exclude; /* shell patterns, for a name or a path within a folder */
    size_t exclude_count;
    gander_index *index; /* may be NULL */
    /* Hears of every file, in order. Returns false to stop. */
    bool (*on_file)(void *user, const gander_file_result *result);
    void *user;
} gander_file_job;

/* Decodes while it computes. A file that fails is reported, and does not fail the call. */
gander_status gander_embed_files(gander_encoder *encoder, const gander_file_job *job,
                                 gander_error *error);

/* With an encoder, creates the index if need be, and refuses one made by another model. */
gander_status gander_index_open(gander_index **index, const char *path,
                                const gander_encoder *encoder, gander_error *error);
void gander_index_close(gander_index *index);
/* The name of the model that made it. */
const char *gander_index_model(const gander_index *index);
/* Deletes the rows of files that are gone. Nothing else deletes any. */
gander_status gander_index_prune(size_t *deleted, gander_index *index, gander_error *error);
/* Reports the nearest images, best first, with their cosines. */
gander_status gander_index_search(gander_index *index, const float *embedding, size_t most,
                                  void (*on_hit)(void *user, const char *path, float score),
                                  void *user, gander_error *error);

/* ---- Profiles ---- */

#define GANDER_MAX_SPANS ((size_t)200000)

typedef enum { GANDER_MEMORY_BOUND, GANDER_Q8_BOUND, GANDER_FLOAT_BOUND } gander_limit;

typedef struct {
    const char *name;
    gander_limit limit;
    size_t calls;
    double seconds; /* on the wall clock: threads' times are not added */
    double work;    /* bytes if memory-bound, else operations */
    size_t pieces;  /* that its calls were cut into for the threads, in all */
} gander_operator;

typedef struct {
    uint32_t operator_index, thread;
    double start, end; /* by gander_now */
} gander_profile_span;

typedef struct {
    const gander_operator *operators;
    size_t operator_count;
    const gander_profile_span *spans;
    size_t span_count;
    bool cut; /* later spans were left out; the operators' totals are whole */
} gander_timeline;

/* NULL when out of memory. */
gander_profile *gander_profile_create(void);
void gander_profile_destroy(gander_profile *profile);
gander_timeline gander_profile_read(const gander_profile *profile);

/* ---- The machine ---- */

typedef struct {
    char cpu[64];
    const char *isa;
    size_t threads;
    uint64_t available_bytes; /* on the GPU, if the options choose one */
    char gpu[64];             /* empty unless they do */
} gander_machine;
gander_status gander_machine_describe(gander_machine *machine, const gander_options *options,
                                      gander_error *error);

typedef struct {
    double operations_per_s; /* of the products at options->quant; on a GPU, in bf16 */
    double read_bytes_per_s;
    double float_operations_per_s; /* of products in bf16, such as attention's */
} gander_ceilings;
/* Takes about a second, and 512 MiB. */
gander_status gander_machine_measure(gander_ceilings *ceilings, const gander_options *options,
                                     gander_error *error);

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif
#endif
