#include "format/content.h"

#include <errno.h>
#include <sys/stat.h>

gander_status gander_content_open(gander_content *content, const gander_media *media,
                                  gander_error *error)
{
    *content = (gander_content){media->data, media->bytes};
    if (media->data)
        return GANDER_OK;
    struct stat file;
    if (stat(media->path, &file))
        return gander_fail(error, GANDER_NOT_FOUND, "cannot read %s: %s", media->path,
                           strerror(errno));
    if (!S_ISREG(file.st_mode))
        return gander_fail(error, GANDER_NOT_IMAGE, "%s is not a plain file; give an image's path",
                           media->path);
    TRY(gander_file_map(&content->file, media->path, error));
    content->data = content->file.data;
    content->bytes = content->file.bytes;
    return GANDER_OK;
}
