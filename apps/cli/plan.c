/* gander plan */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli.h"

#define AT(field) offsetof(gander_plan, field)

static const char *const paths[] = {"any", "tiled", "split"};
static const char *const scores[] = {"any", "local", "registers", "transposed"};

static const char *path_name(size_t i) { return i < COUNT_OF(paths) ? paths[i] : NULL; }
static const char *scores_name(size_t i) { return i < COUNT_OF(scores) ? scores[i] : NULL; }

static const char *instruction_name(size_t i)
{
    return i < GANDER_INSTRUCTION_COUNT ? gander_instruction_name((gander_instruction)i) : NULL;
}

typedef struct {
    const char *key;
    size_t offset;
    const char *(*name)(size_t value); /* for an enumeration; NULL past its end */
} field;

static const field fields[] = {
    {"path", AT(path), path_name},
    {"tile_heads", AT(tile_heads)},
    {"tile_queries", AT(tile_queries)},
    {"tile_keys", AT(tile_keys)},
    {"segments", AT(segments)},
    {"wave", AT(wave)},
    {"waves", AT(waves)},
    {"instruction", AT(instruction), instruction_name},
    {"scores", AT(scores), scores_name},
    {"key_buffers", AT(key_buffers)},
    {"value_buffers", AT(value_buffers)},
    {"address_bits", AT(address_bits)},
};

static int set_field(void *place, const field *f, const char *value)
{
    for (unsigned i = 1; f->name && f->name(i); i++) {
        if (!strcmp(value, f->name(i))) {
            *(unsigned *)place = i;
            return EXIT_SUCCESS;
        }
    }
    char *end;
    if (!f->name && *value != '-' && (*(size_t *)place = strtoull(value, &end, 10)) && !*end)
        return EXIT_SUCCESS;
    return misuse("a plan's %s cannot be '%s'", f->key, value);
}

static int set_override(gander_plan *plan, const char *setting)
{
    const size_t length = strcspn(setting, "=");
    for (const field *f = fields; f < fields + COUNT_OF(fields) && setting[length]; f++)
        if (strlen(f->key) == length && !strncmp(setting, f->key, length))
            return set_field((char *)plan + f->offset, f, setting + length + 1);
    return misuse("--set takes FIELD=VALUE for a field that 'gander plan' prints, not '%s'",
                  setting);
}

static json_t *plan_json(const gander_plan *plan)
{
    json_t *object = json_pack("{ss ss ss*}", "rule", plan->rule, "reason", plan->reason, "kernel",
                               plan->kernel);
    for (const field *f = fields; f < fields + COUNT_OF(fields); f++) {
        const void *place = (const char *)plan + f->offset;
        json_object_set_new(object, f->key,
                            f->name ? json_string(f->name(*(const unsigned *)place))
                                    : json_integer((json_int_t) * (const size_t *)place));
    }
    return object;
}

int command_plan(const arguments *args)
{
    gander_plan overrides = {0}, plan;
    for (size_t i = 0; i < args->overrides.count; i++)
        if (set_override(&overrides, args->overrides.items[i]))
            return EXIT_USAGE;
    gander_problem problem = args->problem;
    problem.sequences = args->batch;
    problem.kv_heads = problem.kv_heads ? problem.kv_heads : problem.heads;
    if (!strcmp(args->target, "cpu") && problem.head_size % 16 == 0)
        problem.layout = GANDER_PACKED; /* as in the engine */
    problem.cache_type = args->options.kv_fp8 ? GANDER_FLOAT8 : GANDER_BFLOAT16;

    const gander_runtime_options cpu = {args->options.threads, args->options.isa};
    gander_target target;
    gander_error error;
    if (gander_target_find(&target, args->target, &cpu, &error) ||
        gander_plan_attention(&plan, &problem, &target, &overrides, &error))
        return misuse("%s", error.message);

    json_t *object = plan_json(&plan), *value;
    if (args->json)
        return print_json(object);
    const char *key;
    json_object_foreach (object, key, value) {
        if (json_is_string(value))
            printf("%-15s%s\n", key, json_string_value(value));
        else
            printf("%-15s%" JSON_INTEGER_FORMAT "\n", key, json_integer_value(value));
    }
    json_decref(object);
    return EXIT_SUCCESS;
}
