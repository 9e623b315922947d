/* Finds the jobs whose rank 0 is on this host, and asks them how they stand. */
#ifndef CLI_SURVEY_H
#define CLI_SURVEY_H

#include <jansson.h>

#include "fault.h"

/* An array with an object for each job, as docs/failures.md describes. `process` picks the jobs of
 * one rank 0, unless it is 0. NULL with a fault. */
json_t *status_query_jobs(int process, roundel_fault *fault);

#endif
