/* Shows Python a sequence's recurrent state, which the public API keeps to itself. */
#include "engine/model.h"

__attribute__((visibility("default"))) void read_state(float *out, const gander_sequence *sequence);

void read_state(float *out, const gander_sequence *sequence)
{
    gander_backend *backend = sequence->model->budget.backend;
    backend->state_read(backend, out, sequence->state);
}
