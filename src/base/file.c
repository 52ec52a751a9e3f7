#include "base/file.h"

#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

gander_path gander_path_of(const char *format, ...)
{
    gander_path path;
    va_list arguments;
    va_start(arguments, format);
    if ((size_t)vsnprintf(path.text, sizeof path.text, format, arguments) >= sizeof path.text)
        path.text[0] = '\0';
    va_end(arguments);
    return path;
}

const char *gander_env(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

gander_path gander_user_cache(void)
{
    const char *cache = gander_env("XDG_CACHE_HOME"), *home = gander_env("HOME");
    return cache ? gander_path_of("%s", cache) : gander_path_of("%s/.cache", home ? home : ".");
}

#if defined(__APPLE__)
#define st_mtim st_mtimespec

int gander_file_allocate(int fd, size_t bytes)
{
    fstore_t store = {F_ALLOCATEALL, F_PEOFPOSMODE, 0, (off_t)bytes};
    return fcntl(fd, F_PREALLOCATE, &store) < 0 || ftruncate(fd, (off_t)bytes) ? errno : 0;
}
#else
int gander_file_allocate(int fd, size_t bytes) { return posix_fallocate(fd, 0, (off_t)bytes); }
#endif

gander_stamp gander_stamp_of(const struct stat *file)
{
    uint64_t ns = (uint64_t)file->st_mtim.tv_sec * 1000000000 + (uint64_t)file->st_mtim.tv_nsec;
    return (gander_stamp){(uint64_t)file->st_size, ns};
}

gander_stamp gander_file_stamp(const char *path)
{
    struct stat file;
    return stat(path, &file) ? (gander_stamp){0} : gander_stamp_of(&file);
}

bool gander_file_exists(const char *path) { return access(path, F_OK) == 0; }

gander_status gander_file_map(gander_region *region, const char *path, gander_error *error)
{
    struct stat file;
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    bool mapped =
        fd >= 0 && !fstat(fd, &file) && gander_region_map(region, fd, (size_t)file.st_size, false);
    int cause = errno;
    if (fd >= 0)
        close(fd);
    if (mapped)
        return GANDER_OK;
    if (cause == ENOENT)
        return gander_fail(error, GANDER_NOT_FOUND, "%s is missing; download the model again",
                           path);
    return gander_fail(error, GANDER_IO, "cannot read %s: %s", path, strerror(cause));
}

bool gander_file_read_line(char *line, size_t capacity, const char *path)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return false;
    bool read = fgets(line, (int)capacity, file);
    fclose(file);
    if (read)
        line[strcspn(line, "\r\n")] = '\0';
    return read;
}

gander_disk gander_disk_of(const char *path)
{
    gander_path folder = gander_path_of("%s%s", *path == '/' ? "" : "./", path);
    struct statvfs disk;
    while (statvfs(*folder.text ? folder.text : "/", &disk)) {
        char *slash = strrchr(folder.text, '/');
        if (!slash)
            return (gander_disk){0, UINT64_MAX};
        *slash = '\0';
    }
    return (gander_disk){disk.f_fsid, (uint64_t)disk.f_bavail * disk.f_frsize};
}

bool gander_make_parents(const char *path)
{
    gander_path folder = gander_path_of("%s", path);
    for (char *slash = folder.text; *slash && (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        if (mkdir(folder.text, 0777) && errno != EEXIST)
            return false;
        *slash = '/';
    }
    return true;
}

int gander_file_lock(const char *path)
{
    int fd = gander_make_parents(path) ? open(path, O_RDWR | O_CREAT | O_CLOEXEC, 0666) : -1;
    while (fd >= 0 && flock(fd, LOCK_EX)) {
        if (errno != EINTR) {
            close(fd);
            return -1;
        }
    }
    return fd;
}

static bool open_draft(gander_new_file *file, const char *path, mode_t mode)
{
    file->path = gander_path_of("%s", path);
    file->draft = gander_path_of("%s.%ld.tmp", path, (long)getpid());
    unlink(file->draft.text);
    const int fd = gander_make_parents(path)
                       ? open(file->draft.text, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode)
                       : -1;
    file->stream = fd < 0 ? NULL : fdopen(fd, "w");
    if (fd >= 0 && !file->stream)
        close(fd);
    return file->stream;
}

static bool close_draft(gander_new_file *file, bool complete)
{
    if (!fclose(file->stream) && complete && !rename(file->draft.text, file->path.text))
        return true;
    int cause = errno;
    unlink(file->draft.text);
    errno = cause;
    return false;
}

bool gander_file_replace(const char *path, const char *text)
{
    gander_new_file file;
    return open_draft(&file, path, 0666) && close_draft(&file, fputs(text, file.stream) >= 0);
}

bool gander_new_file_open(gander_new_file *file, const char *path)
{
    gander_path target; /* a link stays a link */
    return open_draft(file, realpath(path, target.text) ? target.text : path, 0600);
}

bool gander_new_file_close(gander_new_file *file, bool complete)
{
    return close_draft(file, complete && !ferror(file->stream) && !fflush(file->stream) &&
                                 !fsync(fileno(file->stream)));
}
