#include "leftovers.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "file.h"

enum {
    /* In /proc/self/stat, counted from the name, which may hold anything. */
    FIELDS_BEFORE_START_TIME = 20
};

/* Ranks that one loop starts are this far apart at most. */
static const double margin_seconds = 0.5;

double leftovers_have_waited(void)
{
    char line[1024];
    struct timespec now;

    (void)file_peek("/proc/self", "stat", line, sizeof line);

    const char *field = strrchr(line, ')');
    for (int i = 0; i < FIELDS_BEFORE_START_TIME && field != NULL; i++)
        field = strchr(field + 1, ' ');
    if (field == NULL)
        return INFINITY;

    double started = strtod(field, NULL) / (double)sysconf(_SC_CLK_TCK);
    clock_gettime(CLOCK_BOOTTIME, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9 - started + margin_seconds;
}
