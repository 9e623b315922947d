/* The groups of an elastic job, one after another. */
#ifndef API_ELASTIC_H
#define API_ELASTIC_H

#include "group.h"

roundel_status elastic_begin(const roundel_config *config, const options *options,
                             roundel_group **out, roundel_fault *fault);

/* This process leaves the job. A group that is not elastic is ignored. */
void elastic_end(roundel_group *group);

/* Refuses what roundel_recover() would. */
roundel_status elastic_check_recovery(const roundel_group *group);

#endif
