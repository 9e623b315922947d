/* Runs the user's command that lists the hosts which a job may have at the moment. */
#ifndef CLI_RUN_ELASTIC_DISCOVERY_H
#define CLI_RUN_ELASTIC_DISCOVERY_H

#include "file.h"
#include "run/child.h"
#include "run/hosts.h"

/* Its fields are private to discovery.c. */
typedef struct discovery {
    const char *command;
    int default_slots;
    struct rlimit file_limit;

    pid_t id; /* 0 unless it is running. */
    double started_at;
    double next_run_at;
    /* These are for its standard output and its standard error. */
    int pipes[2];
    file_content output[2];
} discovery;

/* A NULL command never runs. A host that the command lists without slots gets `default_slots`. */
void discovery_init(discovery *self, const char *command, int default_slots,
                    struct rlimit file_limit);

/* Call it regularly. It starts the command when that is due, and reads what it writes. */
roundel_status discovery_poll(discovery *self, roundel_fault *fault);

bool discovery_has_process(const discovery *self, pid_t id);

/* Call it when that process has been reaped. It fills an empty list, which the caller frees
 * whatever the result. */
roundel_status discovery_finish(discovery *self, int wait_status, host_list *out,
                                roundel_fault *fault);

void discovery_free(discovery *self);

#endif
