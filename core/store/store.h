/* A place that all ranks can see before they know each other. Rank 0 posts one notice there, which
 * says where it listens, and the job then forms over connections as usual.
 *
 * A notice is never trusted to be current. One that an earlier job left leads nowhere, or to a
 * failed handshake, and its reader looks again. */
#ifndef STORE_STORE_H
#define STORE_STORE_H

#include <limits.h>

#include "endpoint.h"
#include "launch/launch.h"
#include "notice.h"
#include "options/options.h"
#include "text.h"

#define STORE_KEY "roundel-meeting"

typedef struct store store;

struct store {
    roundel_status (*post)(store *self, const notice_text *notice, roundel_fault *fault);
    /* Gives an empty string while there is none. */
    roundel_status (*read)(store *self, notice_text *out, roundel_fault *fault);
    /* For when the job has formed or failed to. May be NULL. */
    void (*close)(store *self);
    /* For messages. */
    quoted name;
    /* Only the job's own user can read and write it, so it can carry the secret. */
    bool is_private;
    /* The address by which this host reached it, or zeros. */
    endpoint route;

    union {
        const roundel_config *config;
        struct {
            char path[PATH_MAX];
            notice_text posted;
        } folder;
        struct {
            int socket;
            double timeout;
            /* Of the numbers of its queries. */
            int shift;
        } agent;
        struct {
            const roundel_transport *meeting_transport;
            roundel_meeting *meeting;
            int size;
            notice_text heard;
        } shared;
        struct {
            const options *options;
            int rank;
            int size;
            notice_text heard;
        } pmi;
    };
};

/* Each makes `out` ready, or leaves nothing to close. What it is given has to outlive it. */
roundel_status store_of_caller(store *out, const roundel_config *config, roundel_fault *fault);
roundel_status store_in_folder(store *out, const char *folder, const launch *launch,
                               bool is_private, roundel_fault *fault);
roundel_status store_of_torchrun(store *out, const launch *launch, double timeout,
                                 roundel_fault *fault);
roundel_status store_of_pmi(store *out, const launch *launch, const options *options,
                            roundel_fault *fault);
void store_in_meeting(store *out, const roundel_transport *meeting_transport,
                      roundel_meeting *meeting, int size);

/* The job's size, for a launch whose `pmi` is PMI_AT_PORT. */
roundel_status pmi_ask_size(const launch *launch, const options *options, int *out,
                            roundel_fault *fault);

#endif
