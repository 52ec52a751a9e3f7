#include "base/status.h"

#include <stdarg.h>
#include <stdio.h>

void gander_error_set(gander_error *error, const char *format, ...)
{
    if (!error)
        return;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(error->message, sizeof error->message, format, arguments);
    va_end(arguments);
    /* Messages quote names from files, which must not break the line or drive a terminal. */
    for (char *c = error->message; *c; c++)
        if ((unsigned char)*c < ' ')
            *c = ' ';
}
