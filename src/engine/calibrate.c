/* The tokens that q4 and q5 are fitted to. */
#include <string.h>

#include "base/random.h"
#include "engine/model.h"
#include "models/calibration.h"
#include "text/bpe.h"

#define MOST_WINDOWS ((size_t)12)

/* calibration.txt, which a model wrote for this purpose: chat, prose, code and many languages. */
extern const char gander_calibration_text[];

/* Random ids fill the last window. Without a tokenizer they fill all, and do a little worse. */
static gander_status gather_tokens(gander_tokens *tokens, const gander_model *m,
                                   gander_error *error)
{
    if (m->voice.tokenizer)
        TRY(gander_tokenize(tokens, m->voice.tokenizer, gander_calibration_text,
                            strlen(gander_calibration_text), GANDER_PARSE_CONTROL, error));
    const size_t windows = tokens->count ? div_up(tokens->count, CALIBRATION_WINDOW) : MOST_WINDOWS;
    const size_t count = min_size(windows, MOST_WINDOWS) * CALIBRATION_WINDOW;
    uint64_t seed = 0;
    for (size_t i = 0; i < count; i++) {
        const gander_token any = (gander_token)(random_next(&seed) % m->info.vocabulary);
        if (i == tokens->count && !gander_tokens_append(tokens, &any, 1))
            return gander_out_of_memory(error);
        if ((size_t)tokens->ids[i] >= m->info.vocabulary)
            tokens->ids[i] = any;
    }
    tokens->count = count;
    return GANDER_OK;
}

gander_status gander_model_calibrate(void *model, const gander_loader *loader)
{
    gander_model *m = model;
    gander_tokens tokens = {0};
    gander_status status = gather_tokens(&tokens, m, loader->error);
    if (!status)
        status =
            gander_calibrate(&m->decoder, loader, tokens.ids, tokens.count / CALIBRATION_WINDOW);
    gander_tokens_free(&tokens);
    return status;
}
