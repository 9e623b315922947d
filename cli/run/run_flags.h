/* The flags of `roundel run`, each group in a file of its own. Their wishes are the job_plan. */
#ifndef CLI_RUN_RUN_FLAGS_H
#define CLI_RUN_RUN_FLAGS_H

#include "flags.h"
#include "plan.h"

/* elastic_flags.c. They have horovodrun's names. */
extern const flag_group elastic_flags;
/* Fills in what was left out, once all flags have been read. */
roundel_status elastic_flags_complete(job_plan *plan, roundel_fault *fault);
/* Tells the user of those that do nothing without another flag. */
void elastic_flags_note_unused(const job_plan *plan);

/* option_flags.c. Each sets a variable in this process, for the ranks to inherit. */
extern const flag_group option_flags;

/* idle_flags.c. Those of horovodrun's that mean nothing here. */
extern const flag_group idle_flags;

#endif
