#include "leftovers.h"

#include <math.h>
#include <time.h>

#include "process_stat.h"

/* Ranks that one loop starts are this far apart at most. */
static const double margin_seconds = 0.5;

double leftovers_have_waited(void)
{
    process_stat own;
    struct timespec now;

    if (!process_stat_read(PROCESS_SELF, &own))
        return INFINITY;
    clock_gettime(CLOCK_BOOTTIME, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9 - own.started_at + margin_seconds;
}
