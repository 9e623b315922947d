/* Runs the user's command that lists the hosts which a job may have at the moment. */
#ifndef CLI_RUN_ELASTIC_DISCOVERY_H
#define CLI_RUN_ELASTIC_DISCOVERY_H

#include "run/child.h"
#include "run/hosts.h"

/* It starts out as zeros, but for the first two fields. */
typedef struct discovery {
    const char *command;
    /* For a host that it lists without any. */
    int usual_slots;

    pid_t id; /* 0 unless it is running. */
    double began;
    int pipes[2];
    file_content said[2];
} discovery;

/* Call it now and then. It starts the command unless that is running, and reads what it writes. */
roundel_status discovery_poll(discovery *self, struct rlimit file_limit, roundel_fault *fault);

/* For when its process has been reaped. Fills an empty list. Free that whatever the result. */
roundel_status discovery_conclude(discovery *self, int wait_status, host_list *out,
                                  roundel_fault *fault);

void discovery_free(discovery *self);

#endif
