/* gander info */
#include <stdio.h>
#include <stdlib.h>

#include "cli.h"

static bool fits(const gander_model_info *m, gander_quant quant, const gander_machine *machine)
{
    return m->least_memory_bytes[quant] <= machine->available_bytes;
}

static json_t *model_json(const gander_model_info *m, const gander_machine *machine)
{
    json_t *precisions = json_object();
    for (gander_quant q = 0; q < GANDER_QUANT_COUNT; q++)
        if (m->weight_bytes[q])
            json_object_set_new(precisions, gander_quant_name(q),
                                json_pack("{sI sb}", "weight_bytes", (json_int_t)m->weight_bytes[q],
                                          "fits", fits(m, q, machine)));
    return json_pack("{ss sI sI sI sI sI sI sI sI so}", "architecture", m->architecture,
                     "parameters", (json_int_t)m->parameters, "layers", (json_int_t)m->layers,
                     "delta_layers", (json_int_t)m->delta_layers, "width", (json_int_t)m->width,
                     "vocabulary", (json_int_t)m->vocabulary, "context", (json_int_t)m->context,
                     "state_bytes", (json_int_t)m->state_bytes, "kv_bytes_per_token",
                     (json_int_t)m->kv_bytes_per_token, "precisions", precisions);
}

static void print_model(const gander_model_info *m, const gander_machine *machine)
{
    printf("Model     %s, %.1f M %sparameters\n", m->architecture, (double)m->parameters / 1e6,
           m->encoder ? "" : "text ");
    if (m->encoder) {
        printf("Shape     %zu layers, width %zu, %zu tokens an image\n", m->layers, m->width,
               m->context);
    } else {
        printf("Shape     %zu layers (%zu delta), width %zu, vocabulary %zu\n", m->layers,
               m->delta_layers, m->width, m->vocabulary);
        printf("Context   %zu tokens: %.1f MB of state, and %.1f MB for each 1,000 used\n",
               m->context, (double)m->state_bytes / 1e6, (double)m->kv_bytes_per_token / 1e3);
    }
    for (gander_quant q = 0; q < GANDER_QUANT_COUNT; q++)
        if (m->weight_bytes[q])
            printf("%-10s%.0f MB of weights, which %s\n", gander_quant_name(q),
                   (double)m->weight_bytes[q] / 1e6, fits(m, q, machine) ? "fit" : "do not fit");
}

void print_processor(const gander_machine *machine)
{
    if (*machine->gpu)
        printf("%s", machine->gpu);
    else
        printf("%s, %s, %zu threads", machine->cpu, machine->isa, machine->threads);
}

int command_info(const arguments *args)
{
    gander_machine machine;
    gander_model_info model;
    gander_error error;
    if (gander_machine_describe(&machine, &args->options, &error) ||
        (args->model && gander_model_describe(&model, args->model, &args->options, &error)))
        return fail_with(&error);
    if (args->json)
        return print_json(json_pack(
            "{so* s{ss ss sI sI ss*}}", "model", args->model ? model_json(&model, &machine) : NULL,
            "machine", "cpu", machine.cpu, "isa", machine.isa, "threads",
            (json_int_t)machine.threads, "available_bytes", (json_int_t)machine.available_bytes,
            "gpu", *machine.gpu ? machine.gpu : NULL));
    if (args->model)
        print_model(&model, &machine);
    printf("Machine   ");
    print_processor(&machine);
    printf(", %.1f GB of memory free\n", (double)machine.available_bytes / 1e9);
    return EXIT_SUCCESS;
}
