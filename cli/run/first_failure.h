/* Tells the failure that ended a job from those that it caused.
 *
 * The order of exits is not enough: a rank's peers notice that it has gone, and can exit, while it
 * is still cleaning up. */
#ifndef CLI_RUN_FIRST_FAILURE_H
#define CLI_RUN_FIRST_FAILURE_H

#include <stdbool.h>

typedef struct rank_exit {
    bool is_failure; /* It failed before the supervisor told it to stop. */
    int wait_status;
    double time;
    const char *stderr_tail; /* The end of its standard error. */
} rank_exit;

/* Takes one exit for each rank. Returns the rank that failed first, or -1 if none did. */
int first_failure(const rank_exit *exits, int size);

#endif
