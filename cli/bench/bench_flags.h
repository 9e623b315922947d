/* The flags of `roundel bench`, in groups by the benchmarks that they go with. */
#ifndef CLI_BENCH_BENCH_FLAGS_H
#define CLI_BENCH_BENCH_FLAGS_H

#include "flags.h"

/* The groups fill in a `settings`. The list ends in NULL. */
extern const flag_group *const bench_flag_groups[];

/* Removes -np from words that have been read, which leaves those that each rank should get. */
void bench_flags_remove_ranks(char **words);

#endif
