#include "base/resources.h"

#include <math.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/file.h"

/* What follows `key` on the first line that holds it; NULL when none does. */
static char *find_line(gander_path *line, const char *path, const char *key)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return NULL;
    char *found = NULL;
    while (!found && fgets(line->text, sizeof line->text, file))
        found = strstr(line->text, key);
    fclose(file);
    if (!found)
        return NULL;
    found[strcspn(found, "\n")] = '\0';
    return found + strlen(key);
}

/* The number after `key` in a file, or NaN: fmin passes over a limit that is not there. */
static double read_number(const char *folder, const char *file, const char *key)
{
    gander_path line;
    char *text = find_line(&line, gander_path_of("%s/%s", folder, file).text, key), *end = NULL;
    double number = text ? strtod(text, &end) : -1;
    return number >= 0 && end != text ? number : NAN;
}

static double cpu_quota(const char *group)
{
    double v2 = read_number(group, "cpu.max", "") / read_number(group, "cpu.max", " ");
    double v1 =
        read_number(group, "cpu.cfs_quota_us", "") / read_number(group, "cpu.cfs_period_us", "");
    return fmin(v2, v1);
}

/* File pages can be reclaimed, so only anonymous memory counts as used. */
static double memory_headroom(const char *group)
{
    double v2 = read_number(group, "memory.max", "") - read_number(group, "memory.stat", "anon ");
    double v1 = read_number(group, "memory.limit_in_bytes", "") -
                read_number(group, "memory.stat", "total_rss ");
    return fmin(v2, v1);
}

/* The tightest limit of this process's group and its ancestors. `key` finds the group's line in
 * /proc/self/cgroup. */
static double tightest(const char *root, const char *mount, const char *key,
                       double (*limit_of)(const char *group))
{
    gander_path line;
    char *rest = find_line(&line, gander_path_of("%s/proc/self/cgroup", root).text, key);
    char *group = rest ? strchr(rest, '/') : NULL;
    double limit = NAN;
    for (char *cut = group; cut;) {
        limit =
            fmin(limit, limit_of(gander_path_of("%s/sys/fs/cgroup%s%s", root, mount, group).text));
        if ((cut = strrchr(group, '/')))
            *cut = '\0';
    }
    return limit;
}

size_t gander_allowed_cpus(void)
{
#ifdef __linux__
    cpu_set_t allowed;
    if (!sched_getaffinity(0, sizeof allowed, &allowed))
        return (size_t)CPU_COUNT(&allowed);
#endif
    return (size_t)sysconf(_SC_NPROCESSORS_ONLN);
}

/* A core's second hardware thread adds nothing to kernels that already fill its pipes. */
static size_t physical_cores(const char *root)
{
#ifdef __linux__
    cpu_set_t allowed, cores;
    CPU_ZERO(&cores);
    if (!sched_getaffinity(0, sizeof allowed, &allowed)) {
        for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++) {
            if (!CPU_ISSET(cpu, &allowed))
                continue;
            gander_path topology =
                gander_path_of("%s/sys/devices/system/cpu/cpu%zu/topology", root, cpu);
            double first_sibling = read_number(topology.text, "thread_siblings_list", "");
            CPU_SET((size_t)fmin(first_sibling, (double)cpu), &cores);
        }
        return (size_t)CPU_COUNT(&cores);
    }
#endif
    (void)root;
    return gander_allowed_cpus();
}

size_t gander_usable_cores(const char *root)
{
    double quota = fmin(tightest(root, "", "0::", cpu_quota),
                        fmin(tightest(root, "/cpu", ":cpu,", cpu_quota),
                             tightest(root, "/cpu", ":cpu:", cpu_quota)));
    return (size_t)fmax(1, fmin((double)physical_cores(root), round(quota)));
}

uint64_t gander_available_memory(const char *root)
{
    double bytes = (double)sysconf(_SC_PHYS_PAGES) * (double)sysconf(_SC_PAGESIZE);
    bytes = fmin(bytes, 1024 * read_number(root, "proc/meminfo", "MemAvailable:"));
    bytes = fmin(bytes, tightest(root, "", "0::", memory_headroom));
    bytes = fmin(bytes, tightest(root, "/memory", ":memory:", memory_headroom));
    struct rlimit space;
    if (!getrlimit(RLIMIT_AS, &space)) {
        double mapped = fmax(0, 1024 * read_number(root, "proc/self/status", "VmSize:"));
        bytes = fmin(bytes, (double)space.rlim_cur - mapped);
    }
    return (uint64_t)fmax(0, bytes);
}
