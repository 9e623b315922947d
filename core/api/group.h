/* What a roundel_group is made of, and how long it lives. */
#ifndef API_GROUP_H
#define API_GROUP_H

#include "backend/device_manager.h"
#include "bootstrap/bootstrap.h"
#include "progress/progress.h"

struct roundel_group {
    /* One until shutdown, one for each request that a caller may still wait for, and one for each
     * allocation in the arena. */
    atomic_int references;

    /* These never change, so any thread may read them. */
    options options;
    instruction_set instructions;
    /* Its routes are as they began. The engine has taken them over. */
    formed_job job;
    int rank;
    /* In an elastic job it stays that of the first group. */
    int local_rank;
    unsigned generation;
    /* For an elastic job. The agent goes on to the next group. */
    struct agent *agent;
    uint64_t epoch;

    device_manager devices;
    engine engine;
    timeline timeline;
    progress *progress;
};

/* The caller gives it options and forms its job, and passes how that went to group_launch(), which
 * frees it on any failure. NULL if memory ran out. */
roundel_group *group_new(void);
roundel_status group_launch(roundel_group *self, roundel_status so_far, roundel_fault *fault);

/* As roundel_shutdown(), but it leaves the agent alone. */
roundel_status group_end(roundel_group *self);

static inline void group_retain_many(roundel_group *group, int count)
{
    atomic_fetch_add_explicit(&group->references, count, memory_order_relaxed);
}

static inline void group_retain(roundel_group *group)
{
    group_retain_many(group, 1);
}

void group_release(roundel_group *group);

/* False in a forked child, which has the group's memory but neither its threads nor its links. The
 * second refuses such a child. */
bool group_is_own(const roundel_group *group);
roundel_status group_check_process(const roundel_group *group);

#endif
