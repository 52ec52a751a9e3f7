#include "base/memory.h"

#include <sys/mman.h>
#include <unistd.h>
#ifdef __GLIBC__
#include <malloc.h>
#endif

static bool adopt(gander_region *region, void *data, size_t bytes)
{
    if (data == MAP_FAILED)
        return false;
#ifdef MADV_HUGEPAGE
    madvise(data, bytes, MADV_HUGEPAGE);
#endif
    *region = (gander_region){data, bytes};
    return true;
}

bool gander_region_reserve(gander_region *region, size_t bytes)
{
    /* Linux aligns a mapping for huge pages when its length is a multiple of one. */
    const size_t huge_page = (size_t)2 << 20;
    bytes = bytes > huge_page ? round_up(bytes, huge_page) : max_size(bytes, 1);
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    return adopt(region, mmap(NULL, bytes, PROT_READ | PROT_WRITE, flags, -1, 0), bytes);
}

bool gander_region_map(gander_region *region, int fd, size_t bytes, bool writable)
{
    if (!bytes) {
        *region = (gander_region){0};
        return true;
    }
    int protection = PROT_READ | (writable ? PROT_WRITE : 0);
    return adopt(region, mmap(NULL, bytes, protection, MAP_SHARED, fd, 0), bytes);
}

void gander_region_evict(const void *data, size_t bytes)
{
    size_t lead = (uintptr_t)data % (size_t)sysconf(_SC_PAGESIZE);
    madvise((uint8_t *)data - lead, bytes + lead, MADV_DONTNEED);
}

void gander_region_release(gander_region *region)
{
    if (region->data)
        munmap(region->data, region->bytes);
    *region = (gander_region){0};
}

void gander_heap_trim(void)
{
#ifdef __GLIBC__
    malloc_trim(0);
#endif
}
