/* Saved conversations. A record's notes hold the messages: JSON, a zero, then each image's file. */
#include <stdlib.h>

#include "engine/model.h"
#include "engine/record.h"

static const char *const roles[] = {"system", "user", "assistant", "tool"};

/* ---- Saving ---- */

/* A path need not be UTF-8, so it lies among the files. A video is only its path. */
static gander_status pack_media(json_t *list, gander_buffer *files, const gander_media *media,
                                gander_error *error)
{
    gander_path whole;
    const char *path = media->video && realpath(media->path, whole.text) ? whole.text : media->path;
    gander_content content = {0};
    if (!media->video)
        TRY(gander_content_open(&content, media, error));
    gander_buffer_put(files, path ? path : "");
    gander_buffer_append(files, "", 1);
    gander_buffer_append(files, content.data, content.bytes);
    gander_region_release(&content.file);
    return json_array_append_new(list, json_pack("{sI sI sb}", "offset", (json_int_t)media->offset,
                                                 "bytes", (json_int_t)content.bytes, "video",
                                                 media->video))
               ? gander_out_of_memory(error)
               : GANDER_OK;
}

static gander_status pack_message(json_t *list, gander_buffer *files, const gander_message *m,
                                  gander_error *error)
{
    json_t *packed =
        json_pack("{ss ss ss* s[] s[]}", "role", roles[m->role], "content",
                  m->content ? m->content : "", "reasoning", m->reasoning, "media", "calls");
    REQUIRE(!json_array_append_new(list, packed), "a message is not UTF-8");
    for (size_t i = 0; i < m->media_count; i++)
        TRY(pack_media(json_object_get(packed, "media"), files, &m->media[i], error));
    for (size_t i = 0; i < m->call_count; i++)
        REQUIRE(!json_array_append_new(json_object_get(packed, "calls"),
                                       json_pack("{ss ss}", "name", m->calls[i].name, "arguments",
                                                 m->calls[i].arguments)),
                "a call needs a name and arguments, in UTF-8");
    return GANDER_OK;
}

static int put_json(const char *text, size_t bytes, void *buffer)
{
    gander_buffer_append(buffer, text, bytes);
    return 0;
}

static gander_status pack(gander_buffer *notes, const gander_message *messages, size_t count,
                          gander_error *error)
{
    json_t *list = json_array();
    gander_buffer files = {0};
    gander_status status = GANDER_OK;
    for (size_t i = 0; i < count && !status; i++)
        status = pack_message(list, &files, &messages[i], error);
    const bool dumped = !json_dump_callback(list, put_json, notes, JSON_COMPACT);
    gander_buffer_append(notes, "", 1);
    gander_buffer_append(notes, files.data, files.bytes);
    json_decref(list);
    free(files.data);
    return !status && (!dumped || files.failed || notes->failed) ? gander_out_of_memory(error)
                                                                 : status;
}

/* A prompt may open with its effort, which only the sequence remembers. Not thinking looks like the
 * medium one. */
static gander_effort effort_of(const gander_sequence *s, const gander_message *first)
{
    const gander_message text = {first->role, first->content};
    gander_chat chat = {&text, 1, .think = true, .ending = GANDER_NO_REPLY};
    gander_effort nearest = GANDER_DEFAULT_EFFORT;
    size_t most = 0;
    for (chat.effort = GANDER_LOW_EFFORT; chat.effort <= GANDER_XHIGH_EFFORT; chat.effort++) {
        gander_prompt prompt = {0};
        gander_chat_prepare(&prompt, s->model, &chat, NULL); /* empty if it fails */
        const size_t common = common_length(&prompt.tokens, &s->tokens);
        if (common > most)
            nearest = chat.effort, most = common;
        gander_prompt_release(&prompt, s->model);
    }
    return nearest;
}

/* The messages are saved even if they cannot be read, as when the context is full. */
static gander_status read_through(gander_sequence *s, const gander_chat *chat, gander_error *error)
{
    gander_prompt prompt = {0};
    gander_reply reply = {0};
    const gander_request request = {{.top_p = 1, .repetition_penalty = 1}, .max_tokens = 1};
    const gander_status status = gander_chat_prepare(&prompt, s->model, chat, error);
    if (!status)
        gander_generate(&reply, s, &prompt, &request, NULL);
    gander_prompt_release(&prompt, s->model);
    gander_tokens_free(&reply.tokens);
    return status == GANDER_CONTEXT_FULL ? GANDER_OK : status;
}

gander_status gander_session_save(const char *path, gander_sequence *sequence,
                                  const gander_message *messages, size_t count, gander_error *error)
{
    gander_chat chat = {messages, count, .think = sequence->model->info.has_efforts,
                        .ending = GANDER_NO_REPLY};
    if (count && chat.think)
        chat.effort = effort_of(sequence, messages);
    if (count)
        TRY(read_through(sequence, &chat, error));
    else
        gander_sequence_rewind(sequence, 0);
    gander_buffer notes = {0};
    gander_status status = pack(&notes, messages, count, error);
    if (!status)
        status = gander_record_write(path, sequence, &notes, error);
    free(notes.data);
    return status;
}

/* ---- Loading ---- */

typedef struct {
    gander_session shown;
    gander_message *messages;
    gander_buffer notes;
    size_t used_bytes;
    json_t *list;
} session;

static bool unpack_media(gander_media *media, session *s, json_t *packed)
{
    json_int_t offset, bytes;
    int video;
    if (json_unpack(packed, "{sI sI sb}", "offset", &offset, "bytes", &bytes, "video", &video) ||
        s->used_bytes >= s->notes.bytes)
        return false;
    const char *path = s->notes.data + s->used_bytes;
    s->used_bytes += strlen(path) + 1;
    if ((size_t)bytes > less_or_zero(s->notes.bytes, s->used_bytes))
        return false;
    *media = (gander_media){path, video ? NULL : s->notes.data + s->used_bytes, (size_t)bytes,
                            video, (size_t)offset};
    s->used_bytes += (size_t)bytes;
    return true;
}

static bool unpack_message(gander_message *m, session *s, json_t *packed)
{
    const char *role;
    json_t *media_list, *call_list;
    if (json_unpack(packed, "{ss ss s?s so so}", "role", &role, "content", &m->content, "reasoning",
                    &m->reasoning, "media", &media_list, "calls", &call_list))
        return false;
    while (m->role < COUNT_OF(roles) && strcmp(role, roles[m->role]) != 0)
        m->role++;
    gander_media *media = calloc((m->media_count = json_array_size(media_list)) + 1, sizeof *media);
    gander_call *calls = calloc((m->call_count = json_array_size(call_list)) + 1, sizeof *calls);
    m->media = media;
    m->calls = calls;
    bool whole = media && calls && m->role < COUNT_OF(roles);
    for (size_t i = 0; whole && i < m->media_count; i++)
        whole = unpack_media(&media[i], s, json_array_get(media_list, i));
    for (size_t i = 0; whole && i < m->call_count; i++)
        whole = !json_unpack(json_array_get(call_list, i), "{ss ss}", "name", &calls[i].name,
                             "arguments", &calls[i].arguments);
    return whole;
}

static bool unpack(session *s)
{
    s->list = json_loads(s->notes.data, 0, NULL);
    s->used_bytes = strlen(s->notes.data) + 1;
    const size_t count = json_array_size(s->list);
    s->shown.messages = s->messages = calloc(count + 1, sizeof *s->messages);
    bool whole = s->messages && json_is_array(s->list);
    for (; whole && s->shown.count < count; s->shown.count++)
        whole = unpack_message(&s->messages[s->shown.count], s,
                               json_array_get(s->list, s->shown.count));
    return whole;
}

gander_status gander_session_load(gander_session **loaded, gander_sequence *sequence,
                                  const char *path, gander_error *error)
{
    session *s = calloc(1, sizeof *s);
    if (!s)
        return gander_out_of_memory(error);
    gander_record record = {0};
    gander_status status = gander_record_read(&record, sequence, sequence->model, path, error);
    gander_tokens_free(&record.tokens);
    s->notes = record.notes;
    if (!status && !unpack(s))
        status = gander_fail(error, GANDER_IO, "%s holds no messages; name another file", path);
    if (status)
        gander_session_destroy(&s->shown);
    else
        *loaded = &s->shown;
    return status;
}

void gander_session_destroy(gander_session *shown)
{
    session *s = (session *)shown;
    if (!s)
        return;
    for (size_t i = 0; i < shown->count; i++) {
        free((gander_media *)s->messages[i].media);
        free((gander_call *)s->messages[i].calls);
    }
    free(s->messages);
    free(s->notes.data);
    json_decref(s->list);
    free(s);
}
