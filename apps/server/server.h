/* The server, and one request to it from its first byte to its last. */
#pragma once

#include <microhttpd.h>

#include "worker.h"

#define MAX_BODY_BYTES ((size_t)64 << 20)

typedef struct {
    const arguments *args;
    const char *name, *api_key; /* the second may be NULL */
    bool on_loopback, thinks;
    size_t context; /* the longest sequence that the model and the budget allow */
    time_t started;

    gander_model *model; /* or else an encoder */
    gander_model_info info;
    worker worker;
    gander_encoder *encoder;
    gander_encoder_info encoder_info;
    pthread_mutex_t encoder_lock;

    atomic_bool draining;
    atomic_size_t exchanges, body_bytes, embeddings; /* that are under way */
} server;

typedef struct {
    unsigned status; /* 0: none */
    const char *code, *param;
    gander_error error;
} failure;

/* A reply's reasoning, answer, or one of its calls. */
typedef struct {
    gander_channel channel; /* GANDER_CALL_ARGUMENTS for a call */
    text text;
    const char *name, *id; /* the second has no prefix */
} part;

typedef struct exchange exchange;

/* An API that generates. Streaming calls any of the hooks from `begin` on that it has. */
typedef struct {
    const char *id_prefix;
    void (*read)(exchange *x);
    json_t *(*whole)(exchange *x);
    void (*begin)(exchange *x);
    void (*open)(exchange *x, const part *p);
    void (*grow)(exchange *x, const part *p, json_t *piece); /* takes over the piece */
    void (*close)(exchange *x, const part *p);
    void (*ping)(exchange *x);
    void (*end)(exchange *x);
    void (*abort)(exchange *x);
} dialect;

typedef struct {
    const char *method, *path; /* a path that ends in * is a prefix */
    void (*answer)(exchange *x);
    enum { NEEDS_NOTHING, NEEDS_KEY, NEEDS_DECODER, NEEDS_ENCODER } needs;
    const dialect *dialect;
} route;

struct exchange {
    server *server;
    struct MHD_Connection *connection;
    const route *route; /* NULL if there is none */
    bool speaks_anthropic;
    text body;
    size_t received_bytes;
    json_t *request;
    void **kept;
    size_t kept_count;

    failure failure; /* the first; nothing that follows it has effect */
    text out;        /* the response, or what is ready of the stream */
    size_t sent_bytes;
    const char *content_type;

    gander_message *messages;
    size_t message_count;
    text content, reasoning; /* of the last message, while it is open */
    gander_tool *tools;
    size_t tool_count, listed_tools; /* the prompt lists only the first so many */
    json_t *tool_notes;              /* by name: what a dialect must remember of each */
    const char *advice;              /* a line for the system message; may be NULL */
    bool think, continues, wants_scores, wants_usage;
    gander_effort effort;
    gander_thoughts thoughts;
    gander_request settings;
    task task;

    const char *id;
    json_int_t created, events, scored_characters;
    part *parts;
    size_t part_count, call_count;
    json_t *scores; /* of the answer's tokens, in OpenAI's form */
    size_t sent_scores;
    bool ended;
};

/* ---- exchange.c ---- */

/* Zeroes that last as long as the exchange. */
void *keep(exchange *x, size_t count, size_t item_bytes);
/* Likewise. These take over their argument. */
const char *keep_text(exchange *x, text *t);
const char *keep_json(exchange *x, json_t *value);
/* Makes room for one more item in an array from `keep`, and returns it. */
void *keep_another(exchange *x, void *array, size_t *count, size_t item_bytes);
const char *new_id(exchange *x, const char *prefix);
const char *header(const exchange *x, const char *name);

__attribute__((format(printf, 4, 5))) void refuse_as(exchange *x, unsigned status, const char *code,
                                                     const char *format, ...);
/* A 400, for a member of the request, which may be NULL. */
__attribute__((format(printf, 3, 4))) void refuse(exchange *x, const char *param,
                                                  const char *format, ...);
void refuse_for(exchange *x, gander_status status, const gander_error *error);
void refuse_as_busy(exchange *x);
json_t *failure_json(const exchange *x);

/* These take over the value. An event with no name is data alone. */
void send_json(exchange *x, json_t *value);
void send_event(exchange *x, const char *name, json_t *value);
void exchange_destroy(exchange *x);

static inline bool failed(const exchange *x) { return x->failure.status; }

/* ---- body.c: a member that is absent or null gives the default, and a wrong one is refused ----
 */

void parse_body(exchange *x);
json_t *get(const json_t *object, const char *key);
bool is(const json_t *object, const char *key, const char *value);
const char *get_text(exchange *x, const json_t *object, const char *key, const char *otherwise);
const char *need_text(exchange *x, const json_t *object, const char *key);
bool get_flag(exchange *x, const json_t *object, const char *key, bool otherwise);
float get_real(exchange *x, const json_t *object, const char *key); /* NaN if absent */
size_t get_count(exchange *x, const json_t *object, const char *key, size_t least,
                 size_t otherwise);
json_t *get_list(exchange *x, const json_t *object, const char *key);
json_t *get_object(exchange *x, const json_t *object, const char *key);
/* From an OpenAI part, a data URL, or bare base64. */
gander_media image_from_part(exchange *x, const json_t *piece);
gander_media image_from_url(exchange *x, const char *url);
gander_media image_from_base64(exchange *x, const char *digits);

/* ---- dialogue.c: messages are built a piece at a time ---- */

/* Refuses a role that is none of the usual. */
gander_role role_of(exchange *x, const json_t *message);
void open_message(exchange *x, gander_role role);
/* Opens one, unless the last has this role. */
void extend_message(exchange *x, gander_role role);
void add_text(exchange *x, const char *words);
void add_reasoning(exchange *x, const char *words);
void add_image(exchange *x, gander_media image);
void add_call(exchange *x, const char *name, const char *values);
/* Of either OpenAI API: a string, or a list of texts and images. */
void add_openai_content(exchange *x, const json_t *content);
gander_tool openai_function(exchange *x, const json_t *function);
/* An unlisted tool may be called, but the prompt does not begin with it. */
void add_tool(exchange *x, gander_tool tool, bool listed);
void leave_out_tool(exchange *x, const json_t *tool);
/* The reply may call only these: a name, or a list of them. */
void restrict_tools(exchange *x, const json_t *names);
void prepare_prompt(exchange *x);

/* ---- settings.c ---- */

/* Sampling, limits and stop strings; and it refuses what cannot be honoured. Thinking comes first.
 */
void read_settings(exchange *x);
void read_openai_thinking(exchange *x, const char *effort);
/* The model's nearest effort, or a budget if it has none. `effort` may be NULL. */
void read_effort(exchange *x, const char *effort);
void read_verbosity(exchange *x, const json_t *holder);
/* `format` has the type, and `holder` the schema. */
void read_format(exchange *x, const json_t *format, const json_t *holder);
void read_openai_tool_choice(exchange *x);

/* ---- relay.c ---- */

void answer_by_generating(exchange *x);
ssize_t relay_stream(void *x, uint64_t position, char *buffer, size_t capacity);
/* All parts of a channel, joined. */
json_t *joined_parts(const exchange *x, gander_channel channel);
/* Those that have not been sent. */
json_t *fresh_scores(exchange *x);
size_t reply_tokens(const exchange *x);
bool was_cut(const exchange *x);

/* ---- The rest ---- */

extern const dialect chat_dialect, completions_dialect, responses_dialect, anthropic_dialect;
void answer_token_count(exchange *x);
void answer_embeddings(exchange *x);
void answer_models(exchange *x);
void answer_model(exchange *x);
void answer_health(exchange *x);
void answer_metrics(exchange *x);
void answer_page(exchange *x);

/* Refuses a foreign Host or Origin, and a request that needs the key and lacks it. */
void guard(exchange *x, bool needs_key);
bool is_allowed_origin(const exchange *x);
/* Takes over a listening socket. */
struct MHD_Daemon *http_start(server *s, int socket);
