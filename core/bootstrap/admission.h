/* How the star forms: each rank dials rank 0, and claims its rank and the job's size in a
 * handshake. Rank 0 adds a response. If that lets the rank in, a second follows once all ranks are
 * there. */
#ifndef BOOTSTRAP_ADMISSION_H
#define BOOTSTRAP_ADMISSION_H

#include "rendezvous.h"

/* False for a local socket with another user's process at its other end. */
bool may_be_a_rank(int socket);

/* Reports a connection that has failed with errno. */
roundel_status rendezvous_lose(rendezvous *self, int rank, roundel_fault *fault);

/* Rank 0's side, and every other rank's. */
roundel_status admit_ranks(rendezvous *self, roundel_fault *fault);
roundel_status seek_admission(rendezvous *self, roundel_fault *fault);

/* A response is a status and, unless that is ROUNDEL_OK, a message. False as in blocking.h. */
bool send_response(int socket, roundel_status status, const roundel_fault *why, double deadline);
bool receive_response(int socket, roundel_fault *response, double deadline);

#endif
