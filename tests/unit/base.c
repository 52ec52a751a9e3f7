/* The thread pool, and the limits of a container. */
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/file.h"
#include "base/pool.h"
#include "base/random.h"
#include "base/resources.h"
#include "unit.h"

enum { MOST_UNITS = 300, THREADS = 9 };

#ifdef __linux__
/* Takes the C library's place, so that the pool starts every thread on any machine. */
int sched_getaffinity(pid_t pid, size_t cpusetsize, cpu_set_t *cpuset)
{
    (void)pid;
    CPU_ZERO_S(cpusetsize, cpuset);
    for (size_t cpu = 0; cpu < THREADS; cpu++)
        CPU_SET_S(cpu, cpusetsize, cpuset);
    return 0;
}
#endif

typedef struct {
    int visits[MOST_UNITS];
    atomic_bool busy[THREADS], shared;
} tally;

static void count_visits(void *job, gander_range units, size_t thread)
{
    tally *t = job;
    if (atomic_exchange(&t->busy[thread], true))
        t->shared = true;
    for (size_t i = units.first; i < units.first + units.count; i++)
        t->visits[i]++;
    t->busy[thread] = false;
}

TEST(a_pool_does_each_unit_once)
{
    gander_pool *pool;
    assert_ok(gander_pool_create(&pool, THREADS, NULL, NULL));
    uint64_t random = 1;
    for (int round = 0; round < 2000; round++) {
        tally t = {0};
        size_t count = random_between(&random, 0, MOST_UNITS);
        if (round % 400 == 0)
            usleep(10000); /* the workers fall asleep */
        gander_pool_run(pool, count_visits, &t, count);
        for (size_t i = 0; i < MOST_UNITS; i++)
            assert_int_equal(t.visits[i], i < count);
        assert_false(t.shared);
    }
    gander_pool_destroy(pool);
}

static void put(const char *root, const char *file, const char *text)
{
    assert_true(gander_file_replace(gander_path_of("%s/%s", root, file).text, text));
}

TEST(a_parent_cgroup_limits_cores_and_memory)
{
    const char *root = "cgroup2";
    put(root, "proc/self/cgroup", "0::/pod/app\n");
    put(root, "proc/meminfo", "MemTotal: 900000 kB\nMemAvailable:   500000 kB\n");
    put(root, "sys/fs/cgroup/pod/app/cpu.max", "max 100000\n");
    put(root, "sys/fs/cgroup/pod/cpu.max", "max 100000\n");
    put(root, "sys/fs/cgroup/pod/memory.max", "max\n");
    put(root, "sys/fs/cgroup/pod/memory.stat", "anon 1000000\nfile 7\n");
    assert_int_equal(gander_usable_cores(root), gander_usable_cores("nowhere"));
    assert_int_equal(gander_available_memory(root), 500000 * 1024);

    put(root, "sys/fs/cgroup/pod/cpu.max", "50000 100000\n");
    put(root, "sys/fs/cgroup/pod/memory.max", "300000000\n");
    assert_int_equal(gander_usable_cores(root), 1);
    assert_int_equal(gander_available_memory(root), 299000000);
}

TEST(the_older_cgroups_limit_them_too)
{
    const char *root = "cgroup1";
    put(root, "proc/self/cgroup", "5:memory:/docker/x\n4:cpu,cpuacct:/docker/x\n");
    put(root, "sys/fs/cgroup/cpu/cpu.cfs_quota_us", "100000\n");
    put(root, "sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
    put(root, "sys/fs/cgroup/memory/memory.limit_in_bytes", "200000000\n");
    put(root, "sys/fs/cgroup/memory/memory.stat", "rss 5\ntotal_rss 2000000\n");
    assert_int_equal(gander_usable_cores(root), 1);
    assert_int_equal(gander_available_memory(root), 198000000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_pool_does_each_unit_once),
        cmocka_unit_test(a_parent_cgroup_limits_cores_and_memory),
        cmocka_unit_test(the_older_cgroups_limit_them_too),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
