/* The launchers that are recognised, and what each tells its processes. */
#ifndef LAUNCH_LAUNCHERS_H
#define LAUNCH_LAUNCHERS_H

#include "launch.h"

typedef struct launcher {
    /* Its variables. It is there if the first two are set. */
    const char *rank;
    const char *size;
    const char *local_size;
    /* Together they tell this job from any other on the host. */
    const char *job[3];
    bool is_mpi;
    /* The name of a process that passes on its caller's environment from another process tree. */
    const char *daemon;
    /* Reads the rank and size, if those variables are not just numbers. */
    roundel_status (*identify)(launch *self, roundel_fault *fault);
    /* Gives an address and ports, if it has a place for the ranks to meet. */
    void (*suggest)(launch *self, port_range allowed);
} launcher;

/* nesting.c. Of launchers that are there, the one nearest to this process, or else the first. */
const launcher *innermost_of(const launcher *const *present, size_t count);

/* slurm.c */
void slurm_suggest(launch *self, port_range allowed);

/* tf_config.c */
roundel_status tf_config_identify(launch *self, roundel_fault *fault);

#endif
