/* What the supervisor lends to the module that starts the ranks. All of it outlives that module. */
#ifndef CLI_RUN_JOB_CONTEXT_H
#define CLI_RUN_JOB_CONTEXT_H

#include "cluster.h"

typedef struct job_context {
    const job_spec *spec;
    /* These are the spec's hosts or, if it names none, this host with every slot. */
    const host *hosts;
    size_t host_count;
    uv_loop_t *loop;
    console *out;
    cluster *cluster;
} job_context;

#endif
