/* The flags of `roundel run` for an elastic job. They have horovodrun's names. */
#ifndef CLI_RUN_ELASTIC_FLAGS_H
#define CLI_RUN_ELASTIC_FLAGS_H

#include "flags.h"
#include "job_spec.h"

/* The group fills in a job_spec. */
extern const flag_group elastic_flags;

/* Fills in the defaults and checks the limits. Call it once all flags have been read. */
roundel_status elastic_flags_complete(job_spec *spec, roundel_fault *fault);

/* Tells the user of the flags that do nothing without another flag. */
void elastic_flags_note_unused(const job_spec *spec);

#endif
