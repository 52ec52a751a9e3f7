/* The kernel checks on several seeds: kernels FIRST_SEED COUNT */
#include <stdio.h>
#include <stdlib.h>

#include "gander/kernels.h"

static void report(void *seed, const gander_check *check)
{
    if (!check->passed)
        printf("seed %lu, %s %s: %s (%.2f of its tolerance)\n", *(unsigned long *)seed, check->isa,
               check->kernel, check->skipped ? "skipped" : "FAILED", check->worst);
}

int main(int argc, char **argv)
{
    bool passed = argc == 3;
    unsigned long first = passed ? strtoul(argv[1], NULL, 10) : 0;
    for (unsigned long seed = first; passed && seed < first + strtoul(argv[2], NULL, 10); seed++)
        passed = gander_selftest(seed, report, &seed);
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
