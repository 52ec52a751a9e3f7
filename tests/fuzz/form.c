/* Any JSON as a schema and as a tool's parameters, and any other bytes as a pattern. What a form
 * allows has no dead end, and is JSON. */
#include "text/form.h"

#include "base/random.h"
#include "fuzz.h"

static bool take_any_byte(char *byte, gander_form *form, uint64_t *random)
{
    uint64_t first = random_next(random);
    for (uint64_t i = 0; i < 256; i++) {
        *byte = (char)(first + i);
        if (gander_form_advance(form, byte, 1))
            return true;
    }
    return false;
}

static void walk(const gander_form_spec *spec, uint64_t random)
{
    gander_form *form;
    if (gander_form_create(&form, spec, &(gander_error){0}))
        return;
    char text[100];
    size_t bytes = 0;
    while (bytes < sizeof text && take_any_byte(&text[bytes], form, &random))
        bytes++;
    insist(bytes == sizeof text || gander_form_may_end(form));
    if (spec->schema && gander_form_may_end(form)) {
        json_t *value = json_loadb(text, bytes, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
        insist(value != NULL);
        json_decref(value);
    }
    gander_form_destroy(form);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    json_t *schema = json_loadb((const char *)data, bytes, JSON_ALLOW_NUL, NULL);
    if (!schema && bytes)
        schema = json_pack("{ss%}", "pattern", data, bytes);
    if (!schema)
        return 0;
    json_t *tools = json_pack("[{sssbsO}]", "name", "f", "strict", true, "parameters", schema);
    walk(&(gander_form_spec){.schema = schema}, bytes);
    walk(&(gander_form_spec){.tools = tools, .must_call = true}, bytes);
    json_decref(tools);
    json_decref(schema);
    return 0;
}
