/* The hosts of a job, and which ranks each one gets. */
#ifndef CLI_RUN_HOSTS_H
#define CLI_RUN_HOSTS_H

#include "array.h"
#include "fault.h"

typedef struct host {
    /* ssh takes this as it is, so it may begin with a user. */
    char name[320];
    int slots;
    int first_rank;
    bool is_local;
} host;

typedef ARRAY(host) host_list;

/* Returns the name without the user. */
const char *host_bare_name(const host *self);

/* Merges the entries for each host, and fills their slots in order. The list keeps the hosts that
 * get ranks, each with as many slots as it gets. A size of 0 becomes that of all slots. */
roundel_status hosts_place_ranks(host_list *list, int *size, roundel_fault *fault);

#endif
