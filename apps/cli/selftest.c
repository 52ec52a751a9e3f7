/* gander selftest */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "cli.h"

static const char *verdict(const gander_check *check)
{
    return check->skipped ? "skipped" : check->passed ? "passed" : "failed";
}

static void print_check(void *user, const gander_check *check)
{
    const char **last_skipped = user;
    if (!check->skipped)
        printf("%-12s%-18s%s, at %.0f%% of the tolerance\n", check->isa, check->kernel,
               verdict(check), 100 * check->worst);
    else if (*last_skipped != check->isa)
        printf("%-12sskipped: this CPU lacks it\n", *last_skipped = check->isa);
}

static void add_check(void *checks, const gander_check *check)
{
    json_array_append_new(checks,
                          json_pack("{ss ss ss sf}", "isa", check->isa, "kernel", check->kernel,
                                    "result", verdict(check), "worst", fmin(check->worst, 1e30)));
}

int command_selftest(const arguments *args)
{
    bool passed;
    if (args->json) {
        json_t *checks = json_array();
        passed = gander_selftest(args->seed, add_check, checks);
        if (print_json(json_pack("{sb sI so}", "passed", passed, "seed", (json_int_t)args->seed,
                                 "checks", checks)))
            return EXIT_FAILURE;
    } else {
        const char *last_skipped = NULL;
        printf("Seed %zu\n", args->seed);
        passed = gander_selftest(args->seed, print_check, &last_skipped);
    }
    return passed ? EXIT_SUCCESS
                  : fail("a kernel is wrong on this CPU; report the seed, and use a lower --isa");
}
