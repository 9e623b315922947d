/* Connects every pair of a host's ranks, and gives them the shared file, in three rounds:
 *
 * 0. Each rank dials those below it.
 * 1. Each accepts and answers those above it, and the lowest sends them the file.
 * 2. Each checks the answers, and maps the file. */
#ifndef SHM_CONNECT_H
#define SHM_CONNECT_H

#include "fault.h"
#include "handshake.h"
#include "peers.h"

enum {
    SHM_CONNECT_ROUNDS = 3
};

typedef struct shm_connector {
    /* The link owns these two. After the last round the peers have sockets and rings. */
    peer_table *peers;
    shared_file *file;
    /* The file's, or -1 before it is there. */
    int descriptor;
    job_key key;
    /* It is -1 while the rank does not listen. */
    int listener;
} shm_connector;

/* Writes this rank's card. After a failure of either call, the connector must still be closed. */
roundel_status shm_connector_listen(shm_connector *self, roundel_card *card, roundel_fault *fault);
roundel_status shm_connector_run_round(shm_connector *self, const roundel_card *cards, int round,
                                       roundel_fault *fault);
void shm_connector_close(shm_connector *self);

#endif
