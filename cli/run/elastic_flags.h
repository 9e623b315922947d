/* The flags of `roundel run` for an elastic job. They have horovodrun's names. */
#ifndef CLI_RUN_ELASTIC_FLAGS_H
#define CLI_RUN_ELASTIC_FLAGS_H

#include "flags.h"
#include "plan.h"

bool elastic_flag_is(const char *word);
roundel_status elastic_flag_read(char ***words, job_plan *plan, roundel_fault *fault);
void elastic_flags_print(void);

static inline bool plan_asks_to_be_elastic(const job_plan *plan)
{
    return plan->fewest > 0 || plan->most > 0 || plan->discovery;
}

/* Fills in what was left out, once all flags have been read. */
roundel_status elastic_flags_complete(job_plan *plan, roundel_fault *fault);

#endif
