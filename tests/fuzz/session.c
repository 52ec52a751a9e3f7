/* Any bytes as a saved conversation, with checksums that hold. */
#include <string.h>
#include <unistd.h>

#include "engine/model.h"
#include "format/prepared.h"
#include "fuzz.h"

enum { NOTE_BYTES = 4, TOKENS, SCENES, FIELDS }; /* of the header */

static void put_section(FILE *file, const void *data, size_t bytes)
{
    const uint64_t sum = gander_hash(0, data, bytes);
    fwrite(data, 1, bytes, file);
    fwrite(&sum, sizeof sum, 1, file);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes)
{
    static gander_model *model;
    static gander_sequence *sequence;
    static gander_path path;
    static uint64_t header[FIELDS];
    if (!model) {
        path = gander_path_of("%s/fuzzed.%ld.session", getenv("GANDER_CACHE"), (long)getpid());
        insist(!gander_model_open(&model, FIXTURE,
                                  &(gander_options){GANDER_BF16, .threads = 1, .isa = "scalar"},
                                  NULL) &&
               !gander_sequence_create(&sequence, model, NULL) &&
               !gander_session_save(path.text, sequence, NULL, 0, NULL));
        FILE *file = fopen(path.text, "rb");
        insist(file && fread(header, sizeof header, 1, file) && !fclose(file));
    }
    if (bytes < 2)
        return 0;
    header[TOKENS] = data[0] % 8;
    header[SCENES] = data[1] % 4;
    const size_t listed = min_size(bytes - 2, header[TOKENS] * sizeof(gander_token) +
                                                  header[SCENES] * sizeof(gander_scene_id));
    header[NOTE_BYTES] = bytes - 2 - listed;
    FILE *file = fopen(path.text, "wb");
    insist(file != NULL);
    put_section(file, header, sizeof header);
    put_section(file, data + 2, header[NOTE_BYTES]);
    put_section(file, data + bytes - listed, listed);
    fclose(file);

    gander_session *session = NULL;
    if (!gander_session_load(&session, sequence, path.text, NULL))
        for (const gander_message *m = session->messages; m < session->messages + session->count;
             m++)
            for (const gander_media *media = m->media; media < m->media + m->media_count; media++)
                gander_hash(strlen(media->path), media->data, media->data ? media->bytes : 0);
    insist(!gander_sequence_length(sequence));
    gander_session_destroy(session);
    unlink(path.text);
    return 0;
}
