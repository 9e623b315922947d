#ifndef API_GROUP_H
#define API_GROUP_H

#include "bootstrap/bootstrap.h"
#include "coordinator/driver.h"
#include "harbour.h"

struct roundel_group {
    /* One until shutdown, and one for each request that a caller may still wait for. */
    atomic_int references;

    /* These never change, so any thread may read them. */
    options options;
    instruction_set instructions;
    /* Its routes are as they began. The engine has taken them over. */
    formed_job job;
    int rank;
    int local_rank;
    int local_size;
    unsigned generation;
    /* For an elastic job. The agent goes on to the next group. */
    struct agent *agent;
    uint64_t epoch;

    harbour harbour;
    engine engine;
    driver driver;

    /* For starting and stopping the timeline, on rank 0. */
    pthread_mutex_t timeline_mutex;
    trace_writer *trace_writer;
    bool refuses_timeline;
};

/* The caller gives it options and forms its job, and passes how that went to group_launch(), which
 * frees it on any failure. NULL if memory ran out. */
roundel_group *group_new(void);
roundel_status group_launch(roundel_group *self, roundel_status so_far, roundel_fault *fault);

/* As roundel_shutdown(), but it leaves the agent alone. */
roundel_status group_end(roundel_group *self);

/* elastic.c. The last refuses what roundel_recover() would. */
roundel_status elastic_begin(const roundel_config *config, const options *options,
                             roundel_group **out, roundel_fault *fault);
void elastic_end(roundel_group *group);
roundel_status group_check_recovery(const roundel_group *group);

void group_retain(roundel_group *group);
void group_release(roundel_group *group);

/* False in a forked child, which has the group's memory but neither its threads nor its links. The
 * second refuses such a child. */
bool group_is_own(const roundel_group *group);
roundel_status group_check_process(const roundel_group *group);

/* Submits an op group on behalf of the public `function`. With handles, it then waits up to
 * `seconds` for the last operation. */
roundel_status group_submit(roundel_group *group, const char *function, const roundel_op *ops,
                            int count, roundel_request **out, double seconds);

/* Submits a request that lives on the caller's stack, waits for it and reports its result. */
roundel_status group_execute(roundel_group *group, request *request);

/* timeline.c. The first needs the mutex, once other threads can know of the group. */
roundel_status group_open_timeline(roundel_group *self, const char *path, roundel_fault *fault);
void group_close_timeline(roundel_group *self, bool for_good);

/* Loads the options, and the instruction set that they come to on this processor. */
roundel_status load_settings(options *options, instruction_set *instructions,
                             const char *const *overrides, roundel_fault *fault);

#endif
