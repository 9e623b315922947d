#include "ignored_flags.h"

#include "command.h"
#include "macros.h"

static const char tunes_itself[] = "Roundel needs no tuning";
static const char not_mpirun[] = "this launcher does not use MPI; for that, start with mpirun";
static const char no_cycles[] = "tensors go as soon as they are ready";
static const char no_timestamps[] = "Roundel's lines have no time stamps";
static const char use_bind[] = "--bind gives each rank cores of its own";

/* The help is the note's reason. Without one, the flag asks for what is done anyway. */
static const flag flags[] = {
    {{"--gloo"}, NULL, NULL},
    {{"--stall-check"}, NULL, NULL},
    {{"--mpi"}, NULL, not_mpirun},
    {{"--jsrun"}, NULL, not_mpirun},
    {{"--tcp"}, NULL, not_mpirun},
    {{"--mpi-args"}, "VALUE", not_mpirun},
    {{"--mpi-threads-disable", "--no-mpi-threads-disable"}, NULL, not_mpirun},
    {{"--binding-args"}, "VALUE", use_bind},
    {{"--thread-affinity"}, "VALUE", use_bind},
    {{"--timeline-mark-cycles", "--no-timeline-mark-cycles"}, NULL, no_cycles},
    {{"--cycle-time-ms"}, "VALUE", no_cycles},
    {{"--disable-cache"}, NULL, "this launcher keeps no cache"},
    {{"--cache-capacity"}, "VALUE", tunes_itself},
    {{"--num-nccl-streams"}, "VALUE", tunes_itself},
    {{"--hierarchical-allreduce", "--no-hierarchical-allreduce"}, NULL, tunes_itself},
    {{"--hierarchical-allgather", "--no-hierarchical-allgather"}, NULL, tunes_itself},
    {{"--torus-allreduce", "--no-torus-allreduce"}, NULL, tunes_itself},
    {{"--autotune", "--no-autotune"}, NULL, tunes_itself},
    {{"--autotune-log-file"}, "VALUE", tunes_itself},
    {{"--autotune-warmup-samples"}, "VALUE", tunes_itself},
    {{"--autotune-steps-per-sample"}, "VALUE", tunes_itself},
    {{"--autotune-bayes-opt-max-samples"}, "VALUE", tunes_itself},
    {{"--autotune-gaussian-process-noise"}, "VALUE", tunes_itself},
    {{"--log-with-timestamp", "--log-without-timestamp"}, NULL, no_timestamps},
    {{"--log-hide-timestamp", "--no-log-hide-timestamp"}, NULL, no_timestamps},
    {{"-prefix-timestamp", "--prefix-output-with-timestamp"}, NULL, no_timestamps},
};

static roundel_status apply(const flag_use *use, void *args, roundel_fault *fault)
{
    (void)args;
    (void)fault;
    if (flags[use->index].help)
        complain("note: %s has no effect, as %s", use->name, flags[use->index].help);
    return ROUNDEL_OK;
}

const flag_group ignored_flags = {"Accepted for horovodrun's sake, without effect", flags,
                                  COUNT_OF(flags), apply, .is_brief = true};
