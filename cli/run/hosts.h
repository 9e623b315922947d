/* The hosts of a job, from -H and from host files. */
#ifndef CLI_RUN_HOSTS_H
#define CLI_RUN_HOSTS_H

#include "array.h"
#include "fault.h"
#include "file.h"

typedef struct host {
    /* As ssh takes it, perhaps with a user. */
    char name[320];
    int slots;
    int first_rank;
    bool is_local;
} host;

typedef ARRAY(host) host_list;

/* hosts.c. Its name without the user. */
const char *host_bare_name(const host *self);

/* hostfile.c. Both add to the list, and leave repeated hosts in it. */
roundel_status hosts_read_list(host_list *list, const char *typed, roundel_fault *fault);
roundel_status hosts_read_file(host_list *list, const char *path, roundel_fault *fault);
/* The same for a file's content, which ends in a zero and is used up. It may name no host.
 * One that it names without slots gets `usual_slots`. */
roundel_status hosts_read_text(host_list *list, file_content *content, int usual_slots,
                               roundel_fault *fault);

/* hosts.c. Joins the entries for each host, and fills their slots in order. The list keeps those
 * that get ranks, each with as many slots as it gets. A size of 0 becomes that of all slots. */
roundel_status hosts_place_ranks(host_list *list, int *size, roundel_fault *fault);

#endif
