/* What a job forms over: a star of connections to rank 0, which is closed once the links are up, or
 * else a transport's own meeting. */
#ifndef BOOTSTRAP_RENDEZVOUS_H
#define BOOTSTRAP_RENDEZVOUS_H

#include "launch/launch.h"
#include "options/options.h"
#include "star.h"
#include "store/store.h"

typedef struct rendezvous {
    /* This member, and how many there are. The star says how many of them are servers. */
    int rank;
    int size;
    /* The key that the ranks have proved, and their connections. Both are zeros in a meeting, which
     * the transport guards itself. */
    job_key key;
    star star;
    /* Instead of the star. They stay the caller's. */
    const roundel_transport *meeting_transport;
    roundel_meeting *meeting;
    /* Names hosts in messages. NULL until it is known. */
    const topology *topology;
    /* A connection has failed, so there can be no more exchanges. */
    bool broken;
} rendezvous;

/* Returns once all ranks are there, and has then closed `store`, which may be NULL. Close it
 * whatever the result. */
roundel_status rendezvous_open(rendezvous *self, const launch *launch, store *store,
                               const options *options, roundel_fault *fault);
void rendezvous_close(rendezvous *self);

/* Takes over a star that is connected already. */
static inline rendezvous rendezvous_over(star star, const job_key *key)
{
    return (rendezvous){star.rank, star.size, *key, .star = star};
}

/* Every member calls it, and the servers then get no further exchange. */
void rendezvous_dismiss_servers(rendezvous *self);

/* Every rank brings the result of its last piece of work, with `fault` if it failed, and a record.
 * If any failed, all get the lowest such rank's fault. Otherwise all get every record, by rank. */
roundel_status rendezvous_exchange(rendezvous *self, roundel_status result, const void *record,
                                   size_t bytes, void *records, roundel_fault *fault);

static inline roundel_status rendezvous_agree(rendezvous *self, roundel_status result,
                                              roundel_fault *fault)
{
    return rendezvous_exchange(self, result, NULL, 0, NULL, fault);
}

#endif
