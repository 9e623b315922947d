/* Chooses the transports and connects them. All ranks reach the same choice, or the same error. */
#ifndef BOOTSTRAP_LINKS_H
#define BOOTSTRAP_LINKS_H

#include "bootstrap.h"
#include "rendezvous.h"

extern const roundel_transport shm_transport;
extern const roundel_transport tcp_transport;

/* The job has its topology and modules. Close its routes whatever the result. */
roundel_status links_connect(formed_job *job, rendezvous *rendezvous, roundel_link_config config,
                             const options *options, roundel_fault *fault);

#endif
