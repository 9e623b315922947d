/* Writes each rank's output to FOLDER/rank.N/stdout and stderr, as horovodrun does. */
#ifndef CLI_RUN_LOGS_H
#define CLI_RUN_LOGS_H

#include "fault.h"

/* Its fields are private to logs.c. One that is all zeros keeps no files. */
typedef struct logs {
    const char *folder;
    int size;
    int (*files)[2];
} logs;

/* Close it whatever the result. */
roundel_status logs_open(logs *self, const char *folder, int size, roundel_fault *fault);

/* `fd` is STDOUT_FILENO or STDERR_FILENO. A file that fails is given up. */
roundel_status logs_write(logs *self, int rank, int fd, const char *bytes, size_t length,
                          roundel_fault *fault);

void logs_close(logs *self);

#endif
