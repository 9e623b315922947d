/* How `roundel run` tells ranks that are still waiting for each other that one has exited.
 *
 * The launcher, or its agent, has a file without a name that ranks open through /proc. A variable
 * gives the path and the job's port, so that a job that a rank starts by other means ignores it. */
#ifndef SUPPORT_FIRST_EXIT_H
#define SUPPORT_FIRST_EXIT_H

#include <stdbool.h>

typedef struct first_exit {
    int rank;
    int wait_status;
} first_exit;

/* For the launcher, once MASTER_PORT is set. It makes `*file` if that is -1, and sets the variable.
 * False means that errno says why. */
bool first_exit_offer(int *file);
void first_exit_write(int file, first_exit exited);

/* Whether `roundel run` has started this process's job. */
bool first_exit_is_offered(void);
/* False if no rank is known to have exited. */
bool first_exit_read(first_exit *out);

#endif
