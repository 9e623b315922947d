/* What the user has asked `roundel run` for. */
#ifndef CLI_RUN_PLAN_H
#define CLI_RUN_PLAN_H

#include "hosts.h"

enum {
    DEFAULT_GRACE_SECONDS = 3
};

typedef struct job_plan {
    char **command; /* Ends in NULL. */
    int size;
    double grace;     /* Seconds between asking the ranks to stop and killing them. */
    bool tags_stdout; /* Standard error is always tagged. */
    bool binds;
    bool is_verbose;
    /* Instead of a job. */
    bool wants_info;
    /* A flag has named some, so ROUNDEL_IFACE no longer has what it was inherited with. */
    bool has_interfaces;
    const char *log_folder; /* May be NULL, like the other strings. */

    /* Each with the ranks that it gets. Without any, all run here. */
    host_list hosts;
    const char *remote_shell;
    const char *ssh_port;
    const char *ssh_identity;
    /* Patterns for the variables that other hosts get, beyond the usual ones. */
    ARRAY(char *) exports;
    /* Seconds for a host to answer at the start, and for which it may be silent later. */
    double start_timeout;
    double patience;

    /* For an elastic job; otherwise all zeros. `size` is then how many numbers its workers have,
     * and `hosts` has all their slots. */
    int fewest;
    int most;
    /* How many it waits for before it starts. */
    int first_size;
    const char *discovery;
    /* For the hosts that it lists without slots. 0 unless the user has said. */
    int slots_per_host;
    /* Seconds for which a host is left alone after its first failure, and at most. */
    double cooldown[2];
    /* The failures after which the job is given up, plus one. 0 is no limit. */
    int failure_limit;
} job_plan;

static inline bool plan_is_elastic(const job_plan *plan)
{
    return plan->fewest > 0 || plan->most > 0 || plan->discovery;
}

/* Returns the job's exit status once none of its processes is left. It changes the signal mask for
 * good, so the caller must have one thread and nothing left to do but exit. */
int launch(const job_plan *plan);

#endif
