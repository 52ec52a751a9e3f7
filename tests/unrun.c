/* Stands for an instruction set that a sanitised build leaves out. */
#include <stdlib.h>

#define FILL(isa) FILL_FOR(isa)
#define FILL_FOR(isa) gander_fill_##isa

#include "kernels/table.h"

void FILL(GANDER_TARGET)(gander_kernels *kernels);
void FILL(GANDER_TARGET)(gander_kernels *kernels)
{
    (void)kernels;
    abort();
}
