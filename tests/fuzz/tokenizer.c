/* tokenizer.json, and tokenizing with whatever is accepted. */
#include "text/captions.h"

#include "base/random.h"
#include "fuzz.h"

/* Long enough to be merged in several windows. */
static void encode_long_word(gander_tokens *tokens, const gander_tokenizer *tokenizer,
                             uint64_t random)
{
    char word[2000];
    for (size_t i = 0; i < sizeof word; i++)
        word[i] = "aaab"[random_next(&random) % 4];
    gander_tokenize(tokens, tokenizer, word, sizeof word, GANDER_PLAIN_TEXT, NULL);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    static const char sample[] = "ab abc  12<a>\n\xc3\xa9 aaaa<|b|>";
    gander_error error;
    gander_region block;
    gander_tokenizer *tokenizer;
    json_t *root;
    if (gander_json_parse(&root, data, bytes, "tokenizer", &error))
        return 0;
    const uint64_t seed = bytes;
    const bool captions = json_object_get(root, "captions");
    if (!gander_vocabulary_build(&block, &bytes, root, captions, "tokenizer", &error) &&
        !gander_tokenizer_create(&tokenizer, block, &error)) {
        gander_tokens tokens = {0};
        if (captions)
            gander_caption_encode(&tokens, tokenizer, sample, &error);
        else
            gander_tokenize(&tokens, tokenizer, sample, sizeof sample - 1, GANDER_PARSE_CONTROL,
                            &error);
        if (!captions && seed % 8 == 0)
            encode_long_word(&tokens, tokenizer, seed);
        for (size_t i = 0; i < tokens.count; i++) {
            gander_token_text(&bytes, tokenizer, tokens.ids[i]);
            insist(bytes > 0);
        }
        gander_tokens_free(&tokens);
        gander_tokenizer_close(tokenizer);
    }
    json_decref(root);
    return 0;
}
