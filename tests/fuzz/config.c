/* config.json and generation_config.json, and the layout that an accepted config leads to. */
#include "fuzz.h"
#include "models/decoder.h"
#include "models/tower.h"

static void lay_out(gander_load_fn *load, void *model)
{
    gander_loader loader = {0};
    load(model, &loader);
    insist(!loader.status && loader.arena.used >= loader.parameters);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    static gander_decoder decoder;
    gander_error error;
    json_t *root;
    if (gander_json_parse(&root, data, bytes, "config", &error))
        return 0;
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
