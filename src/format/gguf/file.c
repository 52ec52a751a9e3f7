#include "format/gguf/file.h"

#include <string.h>

#include "format/blocks.h"

#define MAX_NAME_BYTES ((size_t)256)
#define MAX_ENTRIES ((size_t)1 << 18) /* keys, or tensors */
#define MAX_LIST_ITEMS ((size_t)1 << 23)
#define SHORT_LIST ((size_t)1024)
#define MAX_RANK ((size_t)5)

/* Keeps a failure, and reads zeroes after it, so that a run of reads needs one check. */
typedef struct {
    const uint8_t *data;
    size_t at, bytes;
    bool cut_off, unsound;
} cursor;

static bool failed(const cursor *c) { return c->cut_off || c->unsound; }

static const uint8_t *take(cursor *c, size_t bytes)
{
    c->cut_off |= !c->unsound && bytes > c->bytes - c->at;
    if (failed(c))
        return NULL;
    c->at += bytes;
    return c->data + c->at - bytes;
}

static uint64_t take_bits(cursor *c, size_t bytes)
{
    uint64_t bits = 0;
    const uint8_t *p = take(c, bytes);
    if (p)
        memcpy(&bits, p, bytes);
    return bits;
}

static size_t take_size(cursor *c, size_t bytes, size_t most)
{
    const uint64_t size = take_bits(c, bytes);
    c->unsound |= size > most;
    return c->unsound ? 0 : size;
}

typedef struct {
    char text[MAX_NAME_BYTES];
} label;

static label take_name(cursor *c)
{
    label name = {""};
    const size_t bytes = take_size(c, 8, sizeof name.text - 1);
    const uint8_t *text = take(c, bytes);
    for (size_t i = 0; text && i < bytes; i++) /* names become JSON keys */
        name.text[i] = (char)(text[i] >= ' ' && text[i] <= '~' ? text[i] : '?');
    return name;
}

/* ---- Keys ---- */

typedef enum { U8, I8, U16, I16, U32, I32, F32, BOOL, STRING, LIST, U64, I64, F64 } value_type;

static const uint8_t value_bytes[] = {1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8};

static size_t take_length(cursor *c, value_type type)
{
    return type == STRING ? take_size(c, 8, MAX_HEADER_BYTES) : value_bytes[type];
}

static double number_of(const uint8_t *p, value_type type)
{
    union {
        uint64_t bits;
        float single;
        double wide;
    } value = {0};
    memcpy(&value, p, value_bytes[type]);
    if (type == F32 || type == F64)
        return type == F32 ? value.single : value.wide;
    const unsigned spare = 64 - 8u * value_bytes[type];
    const bool has_sign = type == I8 || type == I16 || type == I32 || type == I64;
    return has_sign ? (double)((int64_t)(value.bits << spare) >> spare) : (double)value.bits;
}

/* What JSON cannot hold becomes false, which is refused only if it is used. */
static json_t *take_scalar(cursor *c, value_type type)
{
    const size_t bytes = take_length(c, type);
    const uint8_t *p = take(c, bytes);
    json_t *value = !p               ? NULL
                    : type == STRING ? json_stringn((const char *)p, bytes)
                    : type == BOOL   ? json_boolean(*p)
                                     : json_real(number_of(p, type));
    return value ? value : json_false();
}

/* A vocabulary and its merges are half a million strings, which every start passes over. Returns
 * how many were plainly whole. */
static size_t skip_strings(cursor *c, size_t count)
{
    size_t at = c->at, skipped = 0;
    for (uint64_t length; skipped < count && c->bytes - at >= sizeof length; skipped++) {
        memcpy(&length, c->data + at, sizeof length);
        if (length > c->bytes - at - sizeof length)
            break;
        at += sizeof length + length;
    }
    c->at = at;
    return skipped;
}

/* One that is longer than `longest` is passed over, and gives its place as an integer. */
static json_t *take_list(cursor *c, size_t longest)
{
    const size_t place = c->at;
    const value_type type = (value_type)take_size(c, 4, F64);
    const size_t count = take_size(c, 8, MAX_LIST_ITEMS);
    c->unsound |= type == LIST;
    if (count > longest) {
        if (type != STRING)
            take(c, count * value_bytes[type]);
        else if (skip_strings(c, count) < count)
            take(c, take_length(c, STRING)); /* which finds what is wrong with it */
        return json_integer((json_int_t)place);
    }
    json_t *list = json_array();
    for (size_t i = 0; i < count && !failed(c); i++)
        c->unsound |= json_array_append_new(list, take_scalar(c, type)) != 0;
    return list;
}

static void take_key(json_t *keys, cursor *c)
{
    const label key = take_name(c);
    const value_type type = (value_type)take_size(c, 4, F64);
    json_t *value = type == LIST ? take_list(c, SHORT_LIST) : take_scalar(c, type);
    c->unsound |= json_object_set_new(keys, key.text, value) != 0;
}

json_t *gander_gguf_list(const gander_gguf *g, const char *key)
{
    json_t *value = json_object_get(g->keys, key);
    if (!json_is_integer(value))
        return json_is_array(value) ? json_incref(value) : NULL;
    cursor c = {g->stored.shards->file.data, (size_t)json_integer_value(value), g->header_bytes};
    return take_list(&c, MAX_LIST_ITEMS);
}

json_t *gander_gguf_section(const json_t *keys, const char *prefix)
{
    const size_t length = strlen(prefix);
    const char *key;
    json_t *section = json_object(), *value;
    json_object_foreach ((json_t *)keys, key, value)
        if (!strncmp(key, prefix, length) && key[length] == '.')
            json_object_set(section, key + length + 1, value);
    return section;
}

/* ---- Tensors ---- */

typedef struct {
    label name;
    size_t rank, shape[MAX_RANK], type, offset;
} entry;

static entry take_entry(cursor *c)
{
    entry e = {take_name(c)};
    e.rank = take_size(c, 4, MAX_RANK);
    for (size_t axis = e.rank; axis--;) /* the innermost comes first */
        e.shape[axis] = take_size(c, 8, MAX_EXTENT);
    e.type = take_bits(c, 4);
    e.offset = take_size(c, 8, MAX_EXTENT);
    return e;
}

static gander_status find_type(gander_stored_tensor *t, size_t number, const char *file,
                               gander_error *error)
{
    static const char *const names[] = {
        "F32",    "F16",          "Q4_0",    "Q4_1",   [6] = "Q5_0", "Q5_1",
        "Q8_0",   "Q8_1",         "Q2_K",    "Q3_K",   "Q4_K",       "Q5_K",
        "Q6_K",   "Q8_K",         "IQ2_XXS", "IQ2_XS", "IQ3_XXS",    "IQ1_S",
        "IQ4_NL", "IQ3_S",        "IQ2_S",   "IQ4_XS", "I8",         "I16",
        "I32",    "I64",          "F64",     "IQ1_M",  "BF16",       [34] = "TQ1_0",
        "TQ2_0",  [39] = "MXFP4", "NVFP4",   "Q1_0",   "Q2_0",       "F8_E4M3"};
    t->type_name = number < COUNT_OF(names) && names[number] ? names[number] : "unknown";
    for (t->type = 0; t->type < TENSOR_OTHER; t->type++)
        if (t->type != TENSOR_F8 && !strcmp(t->type_name, gander_block_types[t->type].name))
            return GANDER_OK;
    return gander_fail(error, GANDER_UNSUPPORTED,
                       "%s holds %s in type %zu (%s), which Gander does not read; choose a file "
                       "such as Q4_K_M, Q3_K_M or Q8_0",
                       file, t->name, number, t->type_name);
}

static gander_status add_tensor(gander_gguf *g, const entry *e, size_t start, const char *file,
                                gander_error *error)
{
    gander_stored_tensor t = {e->name.text, .rank = e->rank};
    TRY(find_type(&t, e->type, file, error));
    size_t items = 1;
    bool sound = e->rank && e->shape[e->rank - 1] % gander_block_types[t.type].items == 0;
    for (size_t axis = 0; axis < e->rank; axis++)
        sound &= !__builtin_mul_overflow(items, t.shape[axis] = e->shape[axis], &items);
    if (!sound || !items || items > MAX_EXTENT)
        return damaged(error, file, "has an inconsistent entry for ", t.name);
    const gander_region *whole = &g->stored.shards->file;
    t.bytes = stored_bytes(t.type, items);
    if (start + e->offset + t.bytes > whole->bytes)
        return damaged(error, file, "is cut off before the end of ", t.name);
    t.data = whole->data + start + e->offset;
    return gander_checkpoint_put(&g->stored, t, file, error);
}

/* ---- The file ---- */

static gander_status take_version(cursor *c, const char *name, gander_error *error)
{
    const uint8_t *magic = take(c, strlen(GGUF_MAGIC));
    const uint64_t version = take_bits(c, 4);
    if (failed(c) || memcmp(magic, GGUF_MAGIC, strlen(GGUF_MAGIC)) != 0)
        return damaged(error, name, "is cut off, or is not a GGUF file", "");
    if (version != 2 && version != 3)
        return gander_fail(error, GANDER_UNSUPPORTED,
                           "%s is big-endian or has GGUF version %zu; choose a little-endian file "
                           "of version 2 or 3",
                           name, (size_t)version);
    return GANDER_OK;
}

gander_status gander_gguf_open(gander_gguf *g, gander_region file, size_t known_bytes,
                               const char *name, gander_error *error)
{
    *g = (gander_gguf){.keys = json_object()};
    TRY(gander_checkpoint_keep(&g->stored, file, name, error));
    cursor c = {file.data, 0, min_size(known_bytes, MAX_HEADER_BYTES)};
    TRY(take_version(&c, name, error));
    const size_t tensors = take_size(&c, 8, MAX_ENTRIES), keys = take_size(&c, 8, MAX_ENTRIES);
    for (size_t i = 0; i < keys && !failed(&c); i++)
        take_key(g->keys, &c);

    /* Offsets count from the header's end, so the entries are read twice. */
    cursor entries = c;
    for (size_t i = 0; i < tensors && !failed(&c); i++)
        take_entry(&c);
    g->header_bytes = c.at;
    g->cut_off = c.cut_off && c.bytes < min_size(file.bytes, MAX_HEADER_BYTES);
    size_t alignment = 32;
    const json_t *stated = json_object_get(g->keys, "general.alignment");
    if (failed(&c) || (stated && !gander_json_size(&alignment, stated, MAX_EXTENT)) || !alignment)
        return damaged(error, name, "has a header that is cut off or inconsistent", "");
    for (size_t i = 0; i < tensors; i++) {
        const entry e = take_entry(&entries);
        TRY(add_tensor(g, &e, round_up(g->header_bytes, alignment), name, error));
    }
    return GANDER_OK;
}

void gander_gguf_close(gander_gguf *g)
{
    gander_checkpoint_close(&g->stored);
    json_decref(g->keys);
    *g = (gander_gguf){0};
}
