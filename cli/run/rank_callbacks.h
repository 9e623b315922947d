/* How the owner of ranks hears of them, whether they run on this host or on another. */
#ifndef CLI_RUN_RANK_CALLBACKS_H
#define CLI_RUN_RANK_CALLBACKS_H

#include <stdbool.h>
#include <stddef.h>

typedef struct rank_callbacks {
    /* `fd` is STDOUT_FILENO or STDERR_FILENO, and a length of 0 is that stream's end. */
    void (*on_output)(void *user, int rank, int fd, const char *bytes, size_t length);
    /* This comes after all that the rank wrote. */
    void (*on_exit)(void *user, int rank, int wait_status);
    /* This comes only in answer to a check for frozen ranks. */
    void (*on_frozen)(void *user, int rank);
    /* While this is true, output is not read, so that the ranks block on their writes. */
    bool (*is_full)(const void *user);
    void *user;
} rank_callbacks;

#endif
