/* config.json and generation_config.json, and the layout that an accepted config leads to. */
#include "engine/footprint.h"
#include "fuzz.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    static gander_decoder decoder;
    gander_error error;
    json_t *root;
    if (gander_json_parse(&root, data, bytes, "config", &error))
        return 0;
    gander_model_info info;
    if (!gander_config_read(&decoder.config, root, "config", &error)) {
        insist(!gander_footprint(&info, &decoder, NULL, &error));
        insist(info.weight_bytes[GANDER_Q8] >= info.parameters);
    }
    gander_sampling sampling;
    bool recommended = false;
    gander_generation_read(&sampling, &recommended, &(gander_end_tokens){0}, root, "config",
                           &error);
    json_decref(root);
    return 0;
}
