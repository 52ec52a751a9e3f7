/* Frames of a video, from ffmpeg as a child process, so that its crashes stay outside. */
#pragma once

#include <stdio.h>
#include <sys/types.h>

#include "media/image.h"

typedef struct {
    const char *path;
    size_t frames; /* to read: two a second, evenly spaced, and at least four if it has them */
    double spacing, rate; /* in the video's own frames; and those in a second */
    FILE *pipe;
    pid_t child;
} gander_video;

/* Close it even when this fails. */
gander_status gander_video_open(gander_video *video, const char *path, size_t most_frames,
                                gander_error *error);
gander_status gander_video_read(gander_pixels *frame, gander_video *video, gander_error *error);
double gander_video_seconds(const gander_video *video, size_t frame);
void gander_video_close(gander_video *video);
