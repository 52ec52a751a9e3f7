#include "engine/index.h"

#include <errno.h>
#include <inttypes.h>
#include <math.h>
#include <sqlite3.h>
#include <stdlib.h>

#define APPLICATION_ID 1196311625 /* "GNDI" */
#define FORMAT_VERSION 1
#define UNIT 32767.0f /* an embedding's values are int16 multiples of 1 / UNIT */
#define BUSY_MS 60000
#define LANES ((size_t)16)

static const char schema[] =
    "CREATE TABLE model (name TEXT NOT NULL, identity TEXT NOT NULL, dimensions INTEGER NOT NULL);"
    "CREATE TABLE images (id INTEGER PRIMARY KEY, sha256 BLOB NOT NULL UNIQUE,"
    "                     embedding BLOB NOT NULL);"
    "CREATE TABLE files (path TEXT PRIMARY KEY, bytes INTEGER NOT NULL,"
    "                    modified_ns INTEGER NOT NULL, image INTEGER NOT NULL REFERENCES images);"
    "CREATE INDEX files_by_image ON files (image);";

struct gander_index {
    sqlite3 *db;
    gander_path path, model;
    size_t dimensions;
    int16_t *codes; /* [dimensions] */
};

static gander_status failed(const gander_index *index, gander_error *error)
{
    return gander_fail(error, GANDER_IO, "cannot use the index %s: %s; check its path and its disk",
                       index->path.text, sqlite3_errmsg(index->db));
}

static bool execute(gander_index *index, const char *sql)
{
    return sqlite3_exec(index->db, sql, NULL, NULL, NULL) == SQLITE_OK;
}

/* NULL on failure, which binding and stepping then report. */
static sqlite3_stmt *prepare(gander_index *index, const char *sql)
{
    sqlite3_stmt *statement = NULL;
    sqlite3_prepare_v2(index->db, sql, -1, &statement, NULL);
    return statement;
}

/* Whether its first step gives this result. */
static bool finish(sqlite3_stmt *statement, int wanted)
{
    int result = sqlite3_step(statement);
    sqlite3_finalize(statement);
    return result == wanted;
}

static int64_t number(gander_index *index, const char *sql)
{
    sqlite3_stmt *statement = prepare(index, sql);
    int64_t value = sqlite3_step(statement) == SQLITE_ROW ? sqlite3_column_int64(statement, 0) : -1;
    sqlite3_finalize(statement);
    return value;
}

static gander_status create_if_empty(gander_index *index, const gander_encoder_info *model,
                                     const char *identity, gander_error *error)
{
    static const char tables[] = "SELECT count(*) FROM sqlite_master";
    if (number(index, tables) != 0)
        return GANDER_OK;
    if (!execute(index, "PRAGMA page_size = 16384; BEGIN IMMEDIATE"))
        return failed(index, error);
    if (number(index, tables) == 0) { /* another process may have been first */
        const gander_path header = gander_path_of(
            "PRAGMA application_id = %d; PRAGMA user_version = %d", APPLICATION_ID, FORMAT_VERSION);
        sqlite3_stmt *insert = execute(index, header.text) && execute(index, schema)
                                   ? prepare(index, "INSERT INTO model VALUES (?, ?, ?)")
                                   : NULL;
        sqlite3_bind_text(insert, 1, model->name, -1, SQLITE_STATIC);
        sqlite3_bind_text(insert, 2, identity, -1, SQLITE_STATIC);
        sqlite3_bind_int64(insert, 3, (int64_t)model->dimensions);
        if (!finish(insert, SQLITE_DONE))
            return failed(index, error);
    }
    return execute(index, "COMMIT") ? GANDER_OK : failed(index, error);
}

static gander_status read_model(gander_index *index, const gander_encoder_info *model,
                                const char *identity, gander_error *error)
{
    const char *path = index->path.text;
    const int64_t application = number(index, "PRAGMA application_id");
    if (application < 0 && sqlite3_errcode(index->db) != SQLITE_NOTADB)
        return failed(index, error);
    if (application != APPLICATION_ID)
        return gander_fail(error, GANDER_BAD_ARGUMENT,
                           "%s is not a Gander index; choose another file", path);
    if (number(index, "PRAGMA user_version") != FORMAT_VERSION)
        return gander_fail(error, GANDER_UNSUPPORTED,
                           "%s is from a newer Gander; upgrade to read it", path);

    sqlite3_stmt *row = prepare(
        index,
        "SELECT name, identity = ?, dimensions FROM model WHERE dimensions BETWEEN 1 AND 262144");
    sqlite3_bind_text(row, 1, identity, -1, SQLITE_STATIC);
    const bool found = sqlite3_step(row) == SQLITE_ROW, same = sqlite3_column_int(row, 1);
    index->model = gander_path_of("%s", found && sqlite3_column_text(row, 0)
                                            ? (const char *)sqlite3_column_text(row, 0)
                                            : "");
    index->dimensions = (size_t)sqlite3_column_int64(row, 2);
    sqlite3_finalize(row);
    if (!found)
        return gander_fail(error, GANDER_IO, "%s is damaged: it names no model; make a new index",
                           path);
    if (model && (!same || model->dimensions != index->dimensions))
        return gander_fail(error, GANDER_BAD_ARGUMENT,
                           "%s was made with another model, %s; use that one, or a new index", path,
                           index->model.text);
    index->codes = calloc(index->dimensions, sizeof *index->codes);
    return index->codes ? GANDER_OK : gander_out_of_memory(error);
}

static gander_status start(gander_index *index, const gander_encoder *encoder, gander_error *error)
{
    /* SQLite gives some relative names a meaning of their own. */
    const gander_path file =
        gander_path_of("%s%s", *index->path.text == '/' ? "" : "./", index->path.text);
    const int flags =
        SQLITE_OPEN_READWRITE | SQLITE_OPEN_FULLMUTEX | (encoder ? SQLITE_OPEN_CREATE : 0);
    if (sqlite3_open_v2(file.text, &index->db, flags, NULL))
        return failed(index, error);
    sqlite3_busy_timeout(index->db, BUSY_MS);
    if (!encoder)
        return read_model(index, NULL, "", error);
    const gander_encoder_info model = gander_encoder_get_info(encoder);
    const gander_path identity = gander_path_of("%016" PRIx64, model.identity);
    TRY(create_if_empty(index, &model, identity.text, error));
    return read_model(index, &model, identity.text, error);
}

gander_status gander_index_open(gander_index **opened, const char *path,
                                const gander_encoder *encoder, gander_error *error)
{
    gander_index *index = calloc(1, sizeof *index);
    if (!index)
        return gander_out_of_memory(error);
    index->path = gander_path_of("%s", path);
    gander_status status = start(index, encoder, error);
    if (status)
        gander_index_close(index);
    else
        *opened = index;
    return status;
}

void gander_index_close(gander_index *index)
{
    if (!index)
        return;
    sqlite3_close(index->db);
    free(index->codes);
    free(index);
}

const char *gander_index_model(const gander_index *index) { return index->model.text; }

static void bind_file(sqlite3_stmt *statement, const char *path, gander_stamp stamp)
{
    sqlite3_bind_text(statement, 1, path, -1, SQLITE_STATIC);
    sqlite3_bind_int64(statement, 2, (int64_t)stamp.bytes);
    sqlite3_bind_int64(statement, 3, (int64_t)stamp.modified_ns);
}

/* One transaction takes the file's lock once. A lookup that fails only costs reading the image. */
void gander_index_recognise(gander_index *index, gander_listing *listing)
{
    sqlite3_stmt *query =
        prepare(index, "SELECT 1 FROM files WHERE path = ? AND bytes = ? AND modified_ns = ?");
    execute(index, "BEGIN");
    for (size_t i = 0; i < listing->count; i++) {
        gander_listed_file *file = &listing->files[i];
        bind_file(query, file->absolute, file->stamp);
        file->indexed = sqlite3_step(query) == SQLITE_ROW;
        sqlite3_reset(query);
    }
    sqlite3_finalize(query);
    execute(index, "COMMIT");
}

bool gander_index_has_content(gander_index *index, const gander_digest *digest)
{
    sqlite3_stmt *query = prepare(index, "SELECT 1 FROM images WHERE sha256 = ?");
    sqlite3_bind_blob(query, 1, digest, sizeof *digest, SQLITE_STATIC);
    return finish(query, SQLITE_ROW);
}

static void set_codes(gander_index *index, const float *embedding)
{
    for (size_t i = 0; i < index->dimensions; i++)
        index->codes[i] = (int16_t)lrintf(fminf(fmaxf(embedding[i], -1), 1) * UNIT);
}

static bool store(gander_index *index, const gander_index_entry *entry)
{
    if (entry->embedding) {
        set_codes(index, entry->embedding);
        sqlite3_stmt *image =
            prepare(index, "INSERT OR IGNORE INTO images (sha256, embedding) VALUES (?, ?)");
        sqlite3_bind_blob(image, 1, &entry->digest, sizeof entry->digest, SQLITE_STATIC);
        sqlite3_bind_blob(image, 2, index->codes, (int)(index->dimensions * sizeof(int16_t)),
                          SQLITE_STATIC);
        if (!finish(image, SQLITE_DONE))
            return false;
    }
    sqlite3_stmt *file =
        prepare(index, "REPLACE INTO files SELECT ?, ?, ?, id FROM images WHERE sha256 = ?");
    bind_file(file, entry->path, entry->stamp);
    sqlite3_bind_blob(file, 4, &entry->digest, sizeof entry->digest, SQLITE_STATIC);
    return finish(file, SQLITE_DONE);
}

static gander_status conclude(gander_index *index, bool done, gander_error *error)
{
    if (done && execute(index, "COMMIT"))
        return GANDER_OK;
    gander_status status = failed(index, error);
    execute(index, "ROLLBACK");
    return status;
}

gander_status gander_index_commit(gander_index *index, const gander_index_entry *entries,
                                  size_t count, gander_error *error)
{
    bool stored = execute(index, "BEGIN IMMEDIATE");
    for (size_t i = 0; i < count && stored; i++)
        stored = store(index, &entries[i]);
    return conclude(index, stored, error);
}

/* A file that cannot be looked at is not known to be gone. */
static void is_gone(sqlite3_context *context, int count, sqlite3_value **values)
{
    (void)count;
    const char *path = (const char *)sqlite3_value_text(values[0]);
    sqlite3_result_int(context,
                       path && !gander_file_exists(path) && (errno == ENOENT || errno == ENOTDIR));
}

static bool define_is_gone(gander_index *index)
{
    return !sqlite3_create_function(index->db, "is_gone", 1, SQLITE_UTF8, NULL, is_gone, NULL,
                                    NULL);
}

gander_status gander_index_prune(size_t *deleted, gander_index *index, gander_error *error)
{
    bool done = define_is_gone(index) &&
                execute(index, "BEGIN IMMEDIATE; DELETE FROM files WHERE is_gone(path)");
    *deleted = (size_t)sqlite3_changes(index->db);
    done = done && execute(index, "DELETE FROM images WHERE id NOT IN (SELECT image FROM files)");
    return conclude(index, done, error);
}

/* Two unit vectors' codes have a product that fits 31 bits. Whole blocks let the compiler
 * vectorise. */
static void score(sqlite3_context *context, int count, sqlite3_value **values)
{
    (void)count;
    const gander_index *index = sqlite3_user_data(context);
    const uint8_t *blob = sqlite3_value_blob(values[0]);
    if ((size_t)sqlite3_value_bytes(values[0]) != index->dimensions * sizeof(int16_t)) {
        sqlite3_result_error(context, "an embedding has the wrong size", -1);
        return;
    }
    typedef int16_t loose __attribute__((aligned(1), may_alias));
    const loose *row = (const loose *)blob;
    uint32_t sum = 0;
    size_t at = 0;
    for (; at + LANES <= index->dimensions; at += LANES)
        for (size_t i = 0; i < LANES; i++)
            sum += (uint32_t)(row[at + i] * index->codes[at + i]);
    for (; at < index->dimensions; at++)
        sum += (uint32_t)(row[at] * index->codes[at]);
    sqlite3_result_double(context, (int32_t)sum / ((double)UNIT * UNIT));
}

/* An image that has moved is reported at the place that it was last seen to have. Some may have no
 * file left; ranking that many more is quicker than asking it of every row. */
gander_status gander_index_search(gander_index *index, const float *embedding, size_t most,
                                  void (*on_hit)(void *user, const char *path, float score),
                                  void *user, gander_error *error)
{
    set_codes(index, embedding);
    if (!define_is_gone(index) ||
        sqlite3_create_function(index->db, "score", 1, SQLITE_UTF8, index, score, NULL, NULL))
        return failed(index, error);
    sqlite3_stmt *hits = prepare(
        index,
        "SELECT (SELECT path FROM files WHERE image = best.id ORDER BY is_gone(path), rowid DESC),"
        "       cosine"
        " FROM (SELECT id, score(embedding) AS cosine FROM images ORDER BY cosine DESC"
        "       LIMIT ?1 + max(0, (SELECT count(*) FROM images)"
        "                       - (SELECT count(DISTINCT image) FROM files))) AS best"
        " WHERE EXISTS (SELECT 1 FROM files WHERE image = best.id)"
        " ORDER BY cosine DESC LIMIT ?1");
    sqlite3_bind_int64(hits, 1, (int64_t)min_size(most, INT32_MAX));
    int result;
    while ((result = sqlite3_step(hits)) == SQLITE_ROW && sqlite3_column_text(hits, 0))
        on_hit(user, (const char *)sqlite3_column_text(hits, 0),
               (float)sqlite3_column_double(hits, 1));
    gander_status status = result == SQLITE_DONE ? GANDER_OK : failed(index, error);
    sqlite3_finalize(hits);
    return status;
}
