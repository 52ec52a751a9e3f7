#include "format/gguf/model.h"

#include <stdlib.h>

#include "format/gguf/names.h"

#define FIRST_PEEK_BYTES ((size_t)256 << 10)

typedef struct {
    gander_gguf_model *model;
    const char *folder;
    gander_hub *hub;
    gander_error *error;
} opening;

static gander_path label_of(const opening *o, const char *file)
{
    return gander_path_of("%s/%s", o->hub ? o->hub->repo : o->folder, file);
}

/* A header does not state its length, so ever more is fetched until it is all there. */
static gander_status peek(gander_gguf *g, const opening *o, const char *file)
{
    for (size_t bytes = FIRST_PEEK_BYTES;; bytes *= 4) {
        gander_region image;
        TRY(gander_hub_peek(&image, o->hub, file, bytes, o->error));
        gander_status status = gander_gguf_open(g, image, min_size(bytes, image.bytes),
                                                label_of(o, file).text, o->error);
        if (!g->cut_off)
            return status;
        gander_gguf_close(g);
    }
}

/* Start with all zeroes, and close it even when this fails. */
static gander_status read_header(gander_gguf *g, const opening *o, const char *file)
{
    const gander_path path = gander_path_of("%s/%s", o->folder, file);
    if (o->hub && !gander_file_exists(path.text))
        return peek(g, o, file);
    gander_region mapped;
    TRY(gander_file_map(&mapped, path.text, o->error));
    return gander_gguf_open(g, mapped, mapped.bytes, path.text, o->error);
}

static gander_status enlist(const opening *o, const char *file, bool mtp_only)
{
    return json_object_set_new_nocheck(o->model->shards, file, json_boolean(mtp_only))
               ? gander_out_of_memory(o->error)
               : GANDER_OK;
}

static gander_status read_parts(gander_gguf *parts, size_t count, const opening *o,
                                const char *file)
{
    gander_gguf_model *m = o->model;
    for (size_t i = 0; i < count; i++)
        TRY(read_header(&parts[i], o, gander_gguf_part(file, i).text));
    const gander_path label = label_of(o, file);
    if (json_number_value(json_object_get(parts->keys, "split.count")) > (double)count)
        return gander_fail(o->error, GANDER_BAD_MODEL,
                           "%s is one part of a split model; keep all parts together, with names "
                           "that end as in -00001-of-00002.gguf",
                           label.text);
    TRY(gander_gguf_describe(&m->documents, &m->layout, parts, count, label.text, o->error));
    for (size_t i = 0; i < count; i++) {
        TRY(gander_gguf_restore(&m->outline, &parts[i], &m->layout, false, label.text, o->error));
        TRY(enlist(o, gander_gguf_part(file, i).text, false));
    }
    return GANDER_OK;
}

static bool describe(gander_gguf_model *m, gander_gguf_role role, const gander_gguf *file)
{
    return (role == GGUF_MTP ? gander_gguf_describe_mtp
                             : gander_gguf_describe_tower)(m->documents, &m->layout, file);
}

/* Within the model's own files, or else beside them. One that is damaged or belongs to another
 * model is passed over, and so is one that is out of reach. */
static gander_status find_companion(const opening *o, gander_gguf_role role,
                                    const gander_gguf *parts, const char *model, json_t *files)
{
    gander_gguf_model *m = o->model;
    for (size_t i = 0; i < gander_gguf_part_count(model); i++)
        if (describe(m, role, &parts[i]))
            return GANDER_OK;
    gander_path file;
    while (m->layout.hybrid && gander_gguf_next_companion(&file, files, role, model)) {
        gander_gguf g = {0};
        gander_status status = read_header(&g, o, file.text);
        const bool fits = !status && !gander_gguf_restore(NULL, &g, &m->layout, false, "", NULL) &&
                          describe(m, role, &g);
        if (fits)
            status = gander_gguf_restore(&m->outline, &g, &m->layout, role == GGUF_MTP, file.text,
                                         o->error);
        gander_gguf_close(&g);
        if (fits)
            return status ? status : enlist(o, file.text, role == GGUF_MTP);
        if (status == GANDER_NETWORK && !*o->hub->outage.message)
            return status;
    }
    return GANDER_OK;
}

gander_status gander_gguf_model_open(gander_gguf_model *m, const char *file, json_t *files,
                                     const char *folder, gander_hub *hub, gander_error *error)
{
    const opening o = {m, folder, hub, error};
    const size_t count = gander_gguf_part_count(file);
    gander_gguf *parts = calloc(count, sizeof *parts);
    if (!parts)
        return gander_out_of_memory(error);
    m->shards = json_object();
    gander_status status = read_parts(parts, count, &o, file);
    for (gander_gguf_role role = GGUF_TOWER; role <= GGUF_MTP && !status; role++)
        status = find_companion(&o, role, parts, file, files);
    m->first = parts[0];
    for (size_t i = 1; i < count; i++)
        gander_gguf_close(&parts[i]);
    free(parts);
    return status;
}

void gander_gguf_model_close(gander_gguf_model *m)
{
    gander_gguf_close(&m->first);
    gander_checkpoint_close(&m->outline);
    json_decref(m->shards);
    json_decref(m->documents);
}

gander_status gander_gguf_model_add(gander_checkpoint *checkpoint, const gander_gguf_model *m,
                                    const char *shard, gander_region file, const char *path,
                                    gander_error *error)
{
    gander_gguf g;
    gander_status status = gander_gguf_open(&g, file, file.bytes, path, error);
    if (!status) {
        g.stored.shards->file = (gander_region){0};
        status = gander_checkpoint_keep(checkpoint, file, path, error);
    }
    if (!status)
        status = gander_gguf_restore(checkpoint, &g, &m->layout,
                                     json_is_true(json_object_get(m->shards, shard)), path, error);
    gander_gguf_close(&g);
    return status;
}
