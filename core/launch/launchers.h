/* The launchers that are recognised, and what each tells its processes. */
#ifndef LAUNCH_LAUNCHERS_H
#define LAUNCH_LAUNCHERS_H

#include "launch.h"

typedef struct launcher {
    /* Its variables. It is there if the first two are set, or the first if it gives no size. */
    const char *rank;
    const char *size;
    const char *local_size;
    /* Together they tell this job from any other on the host. */
    const char *job[3];
    bool is_mpi;
    /* What it offers, if PMI_FD or PMI_PORT is set accordingly. */
    pmi_offer pmi;
    /* Whether its rank variable is that of a single process, though no size says so. */
    bool (*is_single)(void);
    /* The name of a process that passes on its caller's environment from another process tree. */
    const char *daemon;
    /* Reads the rank and size, if those variables are not just numbers. */
    roundel_status (*identify)(launch *self, roundel_fault *fault);
    /* Gives an address and ports, if it has a place for the ranks to meet. */
    void (*suggest)(launch *self, port_range allowed);
} launcher;

/* nesting.c. Of launchers that are there, the one nearest to this process, or else the first. */
const launcher *innermost_of(const launcher *const *present, size_t count);

/* nesting.c. Whether the variable was set when this process started, as opposed to by it. */
bool was_started_with(const char *name);

/* slurm.c */
bool slurm_is_single(void);
void slurm_suggest(launch *self, port_range allowed);

/* tf_config.c */
roundel_status tf_config_identify(launch *self, roundel_fault *fault);

#endif
