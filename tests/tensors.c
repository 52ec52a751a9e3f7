/* Shows Python a model's files as the engine reads them: tensors MODEL
 *
 * The first line is the config. Each tensor then has a line of JSON, and its values as float32. If
 * it has a coding, each row's codes, scales and offsets follow. */
#include <stdio.h>
#include <stdlib.h>

#include "engine/files.h"

static gander_error error;

static void must(bool succeeded)
{
    if (succeeded)
        return;
    fprintf(stderr, "tensors: %s\n", error.message);
    _Exit(EXIT_FAILURE);
}

static void write_line(json_t *value)
{
    must(!json_dumpf(value, stdout, 0) && putchar('\n') > 0);
    json_decref(value);
}

static void write_tensor(const gander_stored_tensor *t)
{
    const gander_coding c = gander_tensor_coding(t);
    json_t *shape = json_array();
    for (size_t axis = 0; axis < t->rank; axis++)
        json_array_append_new(shape, json_integer((json_int_t)t->shape[axis]));
    write_line(json_pack("[so [iibb]]", t->name, shape, c.bits, c.span, c.curved, c.shifted));

    const size_t items = tensor_items(t), columns = items / t->shape[0], cut = items / 7;
    float *values = malloc(items * sizeof(float));
    must(values);
    gander_tensor_read(values, t, (gander_range){0, cut});
    gander_tensor_read(values + cut, t, (gander_range){cut, items - cut});
    fwrite(values, sizeof(float), items, stdout);
    for (size_t row = 0; c.bits && row < t->shape[0]; row++) {
        float *scales = values + columns / sizeof(float), *offsets = scales + columns / c.span;
        gander_tensor_read_codes((uint8_t *)values, scales, offsets, t, row);
        fwrite(values, 1, columns + 2 * sizeof(float) * columns / c.span, stdout);
    }
    free(values);
}

int main(int argc, char **argv)
{
    gander_files f = {0};
    must(argc == 2 && !gander_files_open(&f, argv[1], NULL, false, &error) &&
         !gander_source_list_shards(&f.shards, &f.source, &error) &&
         !gander_files_fetch_weights(&f, &error));
    write_line(json_incref(f.config));
    for (size_t i = 0; i < f.checkpoint.count; i++)
        write_tensor(&f.checkpoint.tensors[i]);
    gander_files_close(&f);
    return fflush(stdout) ? EXIT_FAILURE : EXIT_SUCCESS;
}
