/* What samples of a matrix's inputs tell about how to round its weights. */
#pragma once

#include "backend/machine.h"

typedef struct {
    const gander_cpu *cpu;
    const gander_matrix *matrix;
    const gander_linear_op *samples;
    size_t span, stride; /* errors are fed back within spans of the inputs */
    gander_region memory;
    float *feedback; /* [span][stride]: the spans' triangles, side by side */
    float *chunk;    /* some samples, rotated */
    float *rooms;    /* [threads] */
    size_t first_row;
} gander_compensation;

/* Gives one output's weights. False for padding. */
typedef bool gander_output_reader(void *user, float *values, size_t output);

/* False when out of memory. Release `memory` afterwards. */
bool gander_compensation_start(gander_compensation *c, const gander_cpu *cpu,
                               const gander_matrix *matrix, const gander_linear_op *samples);
/* Adds each input's share of the samples' squares. */
void gander_compensation_weigh(float *squares, const gander_compensation *c);
/* Once the matrix has its gains. */
void gander_compensation_learn(gander_compensation *c);
void gander_compensation_pack(const gander_compensation *c, size_t panel,
                              gander_output_reader *read, void *user, size_t thread);
