/* OpenAI's embeddings, of texts and of images. */
#include <string.h>

#include <openssl/evp.h>

#include "server.h"

#define MAX_INPUTS 2048

typedef struct {
    size_t count, text_count, image_count, dimensions;
    const char **texts;   /* [text_count], in order */
    gander_media *images; /* [image_count], likewise */
    float *of_texts, *of_images;
    const float **embeddings; /* [count], into those two */
} batch;

/* A string is always text. An image is a part, as in a message. */
static void read_input(exchange *x, batch *b, size_t index, const json_t *input)
{
    if (get(input, "image_url")) {
        b->embeddings[index] = b->of_images + b->image_count * b->dimensions;
        b->images[b->image_count++] = image_from_part(x, input);
    } else if (json_is_string(input) || get(input, "text")) {
        b->embeddings[index] = b->of_texts + b->text_count * b->dimensions;
        b->texts[b->text_count++] =
            json_is_string(input) ? json_string_value(input) : need_text(x, input, "text");
    } else {
        refuse(x, "input",
               "an input must be a string, or an object with an image_url; token ids are not "
               "supported");
    }
}

static void embed(exchange *x, const batch *b)
{
    gander_encoder *encoder = x->server->encoder;
    gander_error error;
    size_t cut = 0;
    if (b->text_count)
        refuse_for(x,
                   gander_embed_texts(b->of_texts, &cut, encoder, b->texts, b->text_count, &error),
                   &error);
    if (cut && !get_flag(x, x->request, "truncate", false))
        refuse_as(x, MHD_HTTP_BAD_REQUEST, "context_length_exceeded",
                  "%zu of the texts are too long for this model; shorten them, or send "
                  "\"truncate\": true",
                  cut);
    if (!failed(x))
        refuse_for(
            x, gander_embed_images(b->of_images, NULL, encoder, b->images, b->image_count, &error),
            &error);
}

static json_t *embedding_json(exchange *x, const float *values, size_t count)
{
    if (is(x->request, "encoding_format", "base64")) {
        unsigned char *digits = keep(x, 2 * count + 2, sizeof(float));
        EVP_EncodeBlock(digits, (const unsigned char *)values, (int)(count * sizeof(float)));
        return json_string((const char *)digits);
    }
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++)
        json_array_append_new(list, json_real(values[i]));
    return list;
}

static void embed_in_turn(exchange *x, const batch *b)
{
    server *s = x->server;
    if (s->embeddings++ > s->args->queue) {
        refuse_as_busy(x);
    } else {
        pthread_mutex_lock(&s->encoder_lock);
        embed(x, b);
        pthread_mutex_unlock(&s->encoder_lock);
    }
    s->embeddings--;
}

void answer_embeddings(exchange *x)
{
    const json_t *r = x->request, *input = get(r, "input");
    const gander_encoder_info *info = &x->server->encoder_info;
    batch b = {json_is_array(input) ? json_array_size(input) : 1, .dimensions = info->dimensions};
    if (!b.count || b.count > MAX_INPUTS)
        refuse(x, "input", "input must hold from 1 to %d items", MAX_INPUTS);
    if (get_count(x, r, "dimensions", 1, b.dimensions) != b.dimensions)
        refuse(x, "dimensions",
               "this model's embeddings have %zu dimensions, and cannot be shortened",
               b.dimensions);
    if (get(r, "encoding_format") && !is(r, "encoding_format", "float") &&
        !is(r, "encoding_format", "base64"))
        refuse(x, "encoding_format", "encoding_format must be float or base64");
    if (failed(x))
        return;
    b.texts = (const char **)keep(x, b.count, sizeof *b.texts);
    b.images = keep(x, b.count, sizeof *b.images);
    b.of_texts = keep(x, b.count * b.dimensions, sizeof(float));
    b.of_images = keep(x, b.count * b.dimensions, sizeof(float));
    b.embeddings = (const float **)keep(x, b.count, sizeof *b.embeddings);
    for (size_t i = 0; i < b.count; i++)
        read_input(x, &b, i, json_is_array(input) ? json_array_get(input, i) : input);
    if (!failed(x))
        embed_in_turn(x, &b);
    if (failed(x))
        return;

    json_t *data = json_array();
    for (size_t i = 0; i < b.count; i++)
        json_array_append_new(data, json_pack("{ss sI so}", "object", "embedding", "index",
                                              (json_int_t)i, "embedding",
                                              embedding_json(x, b.embeddings[i], b.dimensions)));
    const size_t tokens = b.text_count * info->text_tokens + b.image_count * info->image_tokens;
    send_json(x, json_pack("{ss so ss s{sI sI}}", "object", "list", "data", data, "model",
                           x->server->name, "usage", "prompt_tokens", (json_int_t)tokens,
                           "total_tokens", (json_int_t)tokens));
}
