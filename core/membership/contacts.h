/* The addresses at which a process looks for its job, and at which the job looks for restarted
 * ranks. A name may come to stand for another address, as a pod's does when it is replaced, so it
 * is looked up again and again. That can block, and so happens on a thread of its own. */
#ifndef MEMBERSHIP_CONTACTS_H
#define MEMBERSHIP_CONTACTS_H

#include "endpoint.h"
#include "fault.h"
#include "options/options.h"

/* All zeros is empty. */
typedef struct contacts {
    endpoint_list found;
    /* With commas between them. */
    option_path hosts;
    int port;
    bool has_names;
    double next_lookup;
    struct lookup *pending;
} contacts;

/* It blocks. One name that resolves is enough, since a host that is lost may take its name along.
 * `source` is for messages. If it fails with `has_names` set, another call may succeed. */
roundel_status contacts_find(contacts *self, const char *source, const char *hosts, int port,
                             roundel_fault *fault);

/* Takes in the result of the last lookup, and starts another if one is due. It never blocks. */
void contacts_refresh(contacts *self);

/* A lookup that is under way ends by itself. */
void contacts_close(contacts *self);

#endif
