/* The place where a job's ranks meet, and the variables that tell each rank about it. */
#ifndef CLI_RUN_RENDEZVOUS_H
#define CLI_RUN_RENDEZVOUS_H

#include "handshake.h"

typedef struct rendezvous {
    int socket; /* -1 when none is held. */
    int port;
    secret_text secret;
} rendezvous;

/* Takes a free loopback port from the system and keeps other programs from being given it. */
roundel_status rendezvous_reserve(rendezvous *place, roundel_fault *fault);
void rendezvous_release(rendezvous *place);

/* Sets this process's environment to what `rank` should inherit. */
roundel_status rendezvous_export(const rendezvous *place, int rank, int size, roundel_fault *fault);

#endif
