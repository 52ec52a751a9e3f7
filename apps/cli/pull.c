/* gander pull */
#include <stdio.h>
#include <stdlib.h>

#include "cli.h"

int command_pull(const arguments *args)
{
    char *folder;
    gander_error error;
    if (gander_model_pull(&folder, args->model, &args->options, &error))
        return fail_with(&error);
    int status = args->json ? print_json(json_pack("{ss}", "folder", folder)) : puts(folder) < 0;
    free(folder);
    return status;
}
