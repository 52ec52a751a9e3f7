/* config.json and generation_config.json, and the layout that an accepted config leads to. Other
 * bytes are lines from a hub: the headers of a reply, and the names of files. */
#include "format/gguf/names.h"
#include "format/http.c" /* NOLINT(bugprone-suspicious-include): only curl calls its parser */
#include "fuzz.h"
#include "models/decoder.h"
#include "models/tower.h"

static void lay_out(gander_load_fn *load, void *model)
{
    gander_loader loader = {0};
    load(model, &loader);
    insist(!loader.status && loader.arena.used >= loader.parameters);
}

static void choose_among(json_t *files, const char *quant, bool remote)
{
    gander_path model, companion;
    if (gander_gguf_choose(&model, files, quant, "place", remote, &(gander_error){0}))
        return;
    const size_t parts = gander_gguf_part_count(model.text);
    insist(gander_gguf_part_count(gander_gguf_part(model.text, parts - 1).text) == parts);
    for (gander_gguf_role role = GGUF_TOWER; role <= GGUF_MTP; role++)
        while (gander_gguf_next_companion(&companion, files, role, model.text))
            insist(strcmp(companion.text, model.text) != 0);
}

static void read_lines(const uint8_t *data, size_t bytes)
{
    char *text = strndup((const char *)data, min_size(bytes, 1000)), *rest = text;
    json_t *files = json_array();
    head_reply reply = {0};
    for (char *line; (line = strsep(&rest, "\n"));) {
        on_header(line, 1, strlen(line), &reply);
        json_array_append_new(files, json_string_nocheck(line));
    }
    choose_among(files, text, true);
    if (gander_gguf_is_all(files))
        choose_among(files, NULL, bytes % 2);
    json_decref(files);
    free(text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    static gander_decoder decoder;
    gander_error error;
    json_t *root;
    if (gander_json_parse(&root, data, bytes, "config", &error)) {
        read_lines(data, bytes);
        return 0;
    }
    if (!gander_config_read(&decoder.config, root, "config", &error))
        lay_out(gander_decoder_load, &decoder);
    static gander_tower tower;
    for (gander_tower_kind kind = 0; kind <= TOWER_QWEN; kind++)
        if (!gander_tower_config_read(&tower.config, kind, root, "config", &error))
            lay_out(gander_tower_load, &tower);
    gander_sampling sampling;
    bool recommended = false;
    gander_generation_read(&sampling, &recommended, &(gander_end_tokens){0}, root, "config",
                           &error);
    json_decref(root);
    return 0;
}
