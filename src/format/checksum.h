/* gander_hash for long data, with this CPU's widest vectors where xxHash was built to choose them.
 */
#pragma once

#include <stddef.h>
#include <stdint.h>

uint64_t gander_checksum(uint64_t seed, const void *data, size_t bytes);
