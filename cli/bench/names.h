/* The words by which the command line picks a benchmark and what it runs on. */
#ifndef CLI_BENCH_NAMES_H
#define CLI_BENCH_NAMES_H

#include "settings.h"
#include "values.h"

/* Each is a name_at. A device's index is its roundel_memory. */
const char *subject_name(size_t index);
const char *device_name(size_t index);
const char *type_name(size_t index);
const char *reduction_name(size_t index);
const char *wire_name(size_t index);

/* These return what the name at that index stands for, or NULL for "all" and past the end. */
const element_type *type_at(size_t index);
const element_reduction *reduction_at(size_t index);
const element_type *wire_type_at(size_t index);

/* As value_choice(), but it knows nccl-tests' words too. On failure the index is past the end. */
roundel_status choose_name(const flag_use *use, name_at *names, size_t *index,
                           roundel_fault *fault);

roundel_status choose_subject(const char *word, settings *out, roundel_fault *fault);

#endif
