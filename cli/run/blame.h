/* Tells the failure that ended a job from those that it caused.
 *
 * The order of exits is not enough: a rank's peers notice that it has gone, and can exit, while it
 * is still cleaning up. */
#ifndef CLI_RUN_BLAME_H
#define CLI_RUN_BLAME_H

#include <stdbool.h>

typedef struct ending {
    bool is_failure; /* It failed before the supervisor told it to stop. */
    int wait_status;
    double time;
    const char *last_words; /* The end of its standard error. */
} ending;

/* Takes one ending for each rank. Returns the rank that failed first, or -1 if none did. */
int blame(const ending *endings, int size);

#endif
