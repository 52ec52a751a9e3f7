/* gander bench, for an encoder: random pixels to embeddings. */
#include <stdio.h>
#include <stdlib.h>

#include "cli.h"

static gander_status measure(double *images_per_s, gander_encoder *encoder, const arguments *args,
                             gander_error *error)
{
    const gander_encoder_info info = gander_encoder_get_info(encoder);
    const size_t bytes = args->batch * 3 * info.image_width * info.image_height;
    uint8_t *rgb = reallocate(NULL, bytes, 1);
    float *embeddings = reallocate(NULL, args->batch * info.dimensions, sizeof(float));
    double *rates = reallocate(NULL, args->repeat, sizeof *rates);
    for (size_t i = 0; i < bytes; i++)
        rgb[i] = (uint8_t)random();
    gander_status status = gander_embed_pixels(embeddings, NULL, encoder, rgb, 1, error);
    for (size_t run = 0; run < args->repeat && !status; run++) {
        double start = gander_now();
        status = gander_embed_pixels(embeddings, NULL, encoder, rgb, args->batch, error);
        rates[run] = (double)args->batch / (gander_now() - start);
    }
    *images_per_s = status ? 0 : median(rates, args->repeat);
    free(rates);
    free(embeddings);
    free(rgb);
    return status;
}

int bench_encoder(const arguments *args, const gander_options *options)
{
    gander_encoder *encoder = NULL;
    gander_ceilings ceilings;
    gander_error error;
    double rate;
    bool failed = gander_encoder_open(&encoder, args->model, options, &error) ||
                  measure(&rate, encoder, args, &error);
    const double operations =
        failed ? 0 : (double)gander_encoder_get_info(encoder).operations_per_image;
    gander_encoder_close(encoder);
    if (failed || gander_machine_measure(&ceilings, options, &error))
        return fail_with(&error);
    const double share = rate * operations / ceilings.operations_per_s;
    if (args->json)
        return print_json(json_pack("{sf sf sf}", "images_per_s", rate, "share_of_ceiling", share,
                                    "peak_operations_per_s", ceilings.operations_per_s));
    printf("batch %zu: %.3f images/s, %.4g s each  %.0f%% of %.0f G operations/s\n", args->batch,
           rate, 1 / rate, 100 * share, ceilings.operations_per_s / 1e9);
    return EXIT_SUCCESS;
}
