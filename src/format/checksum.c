#include "format/checksum.h"

#include <xxhash.h>
#if defined(GANDER_XXH_DISPATCH)
#include <xxh_x86dispatch.h>
#endif

uint64_t gander_checksum(uint64_t seed, const void *data, size_t bytes)
{
    return XXH3_64bits_withSeed(data, bytes, seed);
}
