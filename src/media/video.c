#include "media/video.h"

#include <errno.h>
#include <fcntl.h>
#include <math.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/file.h"

#define FRAMES_PER_SECOND 2
#define LEAST_FRAMES 4
/* Playlists could otherwise name other files, or the network. */
#define ONLY_THIS_FILE                                                 \
    "-v", "error", "-protocol_whitelist", "file", "-format_whitelist", \
        "mov,matroska,webm,avi,mpegts,mpeg,gif,ogg,flv,asf"

#if defined(__APPLE__)
extern char **environ;

static bool open_pipe(int ends[2])
{
    return !pipe(ends) && !fcntl(ends[0], F_SETFD, FD_CLOEXEC) &&
           !fcntl(ends[1], F_SETFD, FD_CLOEXEC);
}
#else
static bool open_pipe(int ends[2])
{
    if (pipe2(ends, O_CLOEXEC))
        return false;
    fcntl(ends[0], F_SETPIPE_SZ, 1 << 20); /* a frame then takes a few turns, and not a hundred */
    return true;
}
#endif

static gander_status start_child(gander_video *v, const char *const *arguments, gander_error *error)
{
    int ends[2];
    if (!open_pipe(ends))
        return gander_fail(error, GANDER_IO, "cannot make a pipe: %s", strerror(errno));
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDOUT_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    int cause =
        posix_spawnp(&v->child, arguments[0], &actions, NULL, (char *const *)arguments, environ);
    posix_spawn_file_actions_destroy(&actions);
    close(ends[1]);
    if (!cause && (v->pipe = fdopen(ends[0], "rb")))
        return GANDER_OK;
    close(ends[0]);
    v->child = cause ? 0 : v->child;
    return gander_fail(error, GANDER_IO, "cannot run %s, which video needs: %s; install ffmpeg",
                       arguments[0], strerror(cause ? cause : errno));
}

void gander_video_close(gander_video *v)
{
    if (v->pipe)
        fclose(v->pipe);
    if (v->child) {
        kill(v->child, SIGKILL);
        while (waitpid(v->child, NULL, 0) < 0 && errno == EINTR)
            continue;
    }
    v->pipe = NULL;
    v->child = 0;
}

static gander_status unreadable(const gander_video *v, gander_error *error)
{
    return gander_fail(error, GANDER_BAD_IMAGE,
                       "%s is cut off, or is not a video that ffmpeg reads; convert it to MP4",
                       v->path);
}

static gander_status count_frames(double *total, gander_video *v, const char *url,
                                  gander_error *error)
{
    /* clang-format off */
    const char *probe[] = {"ffprobe", ONLY_THIS_FILE, "-select_streams", "v:0", "-of", "csv=p=0",
                           "-show_entries", "packet=flags:stream=avg_frame_rate", url, NULL};
    /* clang-format on */
    TRY(start_child(v, probe, error));
    *total = 0;
    /* A line of flags for each frame, with a D on those that an edit leaves out; then the rate. */
    for (char line[256], *slash; fgets(line, sizeof line, v->pipe);) {
        *total += strchr("K_", line[0]) && line[1] == '_';
        if ((slash = strchr(line, '/')))
            v->rate = strtod(line, NULL) / strtod(slash + 1, NULL);
    }
    gander_video_close(v);
    if (!(*total >= 1 && v->rate > 0 && isfinite(v->rate)))
        return unreadable(v, error);
    return GANDER_OK;
}

gander_status gander_video_open(gander_video *v, const char *path, size_t most_frames,
                                gander_error *error)
{
    *v = (gander_video){.path = path};
    const gander_path url = gander_path_of("file:%s", path);
    double total;
    TRY(count_frames(&total, v, url.text, error));
    double wanted = fmax(floor(total / v->rate * FRAMES_PER_SECOND), LEAST_FRAMES);
    v->frames = (size_t)fmin(fmin(wanted, (double)most_frames), total);
    v->spacing = v->frames > 1 ? (total - 1) / (double)(v->frames - 1) : 1;

    /* The frames nearest to the multiples of the spacing, with ties going to the even one. They are
     * then timed a second apart, so that none is repeated: ffmpeg 4 and 9 share no option for that.
     * The filters are kept when the size changes, or their count would start again. */
    const gander_path filter =
        gander_path_of("select='st(0,round(n/%.17g)*%.17g);eq(n,round(ld(0))-eq(mod(ld(0),2),0.5))'"
                       ",settb=1,setpts=N,fps=1",
                       v->spacing, v->spacing);
    /* clang-format off */
    const char *decode[] = {"ffmpeg", ONLY_THIS_FILE, "-reinit_filter", "0", "-i", url.text,
                            "-map", "0:v:0", "-vf", filter.text, "-pix_fmt", "rgb24", "-c:v", "ppm",
                            "-f", "image2pipe", "-", NULL};
    /* clang-format on */
    return start_child(v, decode, error);
}

gander_status gander_video_read(gander_pixels *frame, gander_video *v, gander_error *error)
{
    size_t width, height;
    if (fscanf(v->pipe, "P6 %zu %zu 255", &width, &height) != 2 || fgetc(v->pipe) != '\n' ||
        !width || !height || width > GANDER_MAX_PIXELS / height)
        return unreadable(v, error);
    *frame = (gander_pixels){malloc(3 * width * height), width, height};
    if (!frame->rgb)
        return gander_out_of_memory(error);
    return fread(frame->rgb, 3 * width, height, v->pipe) == height ? GANDER_OK
                                                                   : unreadable(v, error);
}

double gander_video_seconds(const gander_video *v, size_t frame)
{
    return rint((double)frame * v->spacing) / v->rate;
}
