/* gander selftest */
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "cli.h"

static const char *verdict(const gander_check *check)
{
    return check->skipped ? "skipped" : check->passed ? "passed" : "failed";
}

static void print_check(void *user, const gander_check *check)
{
    const char **last_skipped = user;
    if (!check->skipped)
        printf("%-11s %-18s%s, at %.0f%% of the tolerance\n", check->isa, check->kernel,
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

static gander_status run_checks(const arguments *args,
                                void (*report)(void *user, const gander_check *check), void *user,
                                gander_error *error)
{
    const char *device = args->options.device;
    if (device && strcmp(device, "cpu") != 0)
        return gander_selftest_gpu(device, args->seed, report, user, error);
    *error =
        (gander_error){"a kernel is wrong on this CPU; report the seed, and use a lower --isa"};
    return gander_selftest(args->seed, report, user) ? GANDER_OK : GANDER_UNSUPPORTED;
}

int command_selftest(const arguments *args)
{
    gander_status status;
    gander_error error;
    if (args->json) {
        json_t *checks = json_array();
        status = run_checks(args, add_check, checks, &error);
        if (print_json(json_pack("{sb sI so}", "passed", !status, "seed", (json_int_t)args->seed,
                                 "checks", checks)))
            return EXIT_FAILURE;
    } else {
        const char *last_skipped = NULL;
        printf("Seed %zu\n", args->seed);
        status = run_checks(args, print_check, &last_skipped, &error);
    }
    return status ? fail_with(&error) : EXIT_SUCCESS;
}
