/* What the user has asked `roundel run` for. It is constant once the flags have been read. */
#ifndef CLI_RUN_JOB_SPEC_H
#define CLI_RUN_JOB_SPEC_H

#include "hosts.h"

enum {
    DEFAULT_GRACE_SECONDS = 30,
    /* When the grace period is over, SIGKILL follows SIGTERM after at most this long. */
    TERMINATION_SECONDS = 3
};

typedef struct job_spec {
    char **command; /* Ends in NULL. */
    int size;
    double grace;     /* Seconds that ranks get to save, after a failure or a signal. */
    bool tags_stdout; /* Standard error is always tagged. */
    bool binds;
    bool is_verbose;
    /* `roundel info` runs instead of a job. */
    bool wants_info;
    /* A flag has named interfaces, so ROUNDEL_IFACE no longer has what it was inherited with. */
    bool has_interfaces;
    const char *log_folder; /* May be NULL, like the other strings. */

    /* Each host has the ranks that it gets. If there is no host, all ranks run on this one. */
    host_list hosts;
    /* Each has as many servers as slots, whose ids follow the ranks. */
    host_list servers;
    const char *remote_shell;
    const char *ssh_port;
    const char *ssh_identity;
    /* Patterns for the variables that other hosts get, beyond the usual ones. */
    ARRAY(char *) exports;
    /* These limit, in seconds, the wait for a host's first answer and its silence later on. */
    double start_timeout;
    double silence_timeout;

    /* The rest is all zeros unless the job is elastic. `size` is then the number of worker ids, and
     * `hosts` has all their slots. */
    int min_workers;
    int max_workers;
    /* The job waits for this many slots before it starts. */
    int initial_workers;
    const char *discovery_command;
    /* A host that the command lists without slots gets this many. It is 0 if not set. */
    int slots_per_host;
    /* A host gets no new worker for [0] seconds after its first failure, and for at most [1]. */
    double cooldown[2];
    /* The job is given up at this many failures. 0 is no limit. */
    int failure_limit;
} job_spec;

static inline bool job_is_elastic(const job_spec *spec)
{
    return spec->min_workers > 0 || spec->max_workers > 0 || spec->discovery_command;
}

#endif
