/* The cores and memory that this process may use, inside a container or not. */
#pragma once

#include <stddef.h>
#include <stdint.h>

/* Hardware threads in the affinity mask. */
size_t gander_allowed_cpus(void);

/* `root` goes before /proc and /sys: "" for this machine. */

/* Physical cores in the affinity mask, capped by the cgroup's quota. */
size_t gander_usable_cores(const char *root);
/* Bytes that can be had without swapping, capped by the cgroup's limit and by ulimit -v. */
uint64_t gander_available_memory(const char *root);
