/* Finds the jobs whose rank 0 is on this host, and asks them how they stand. */
#ifndef CLI_SURVEY_H
#define CLI_SURVEY_H

#include <jansson.h>

#include "fault.h"

/* An array with an object for each job, as docs/reference/formats.md describes. `process` picks the
 * jobs of one rank 0, unless it is 0. One that ends while it is asked is left out. NULL with a
 * fault. */
json_t *status_query_jobs(int process, roundel_fault *fault);

/* These give "" and 0 for a key that is missing. */

static inline const char *string_in(const json_t *object, const char *key)
{
    const char *found = json_string_value(json_object_get(object, key));

    return found != NULL ? found : "";
}

static inline long long number_in(const json_t *object, const char *key)
{
    return json_integer_value(json_object_get(object, key));
}

#endif
