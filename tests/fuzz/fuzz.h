/* What the libFuzzer targets share. */
#pragma once

#include <stdint.h>
#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t bytes);

static inline void insist(int holds)
{
    if (!holds)
        abort();
}
