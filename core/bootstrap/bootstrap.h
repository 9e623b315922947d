/* Forms a job: finds the other ranks, learns where each runs, and connects the links. */
#ifndef BOOTSTRAP_BOOTSTRAP_H
#define BOOTSTRAP_BOOTSTRAP_H

#include "local_place.h"
#include "machine.h"
#include "path.h"
#include "rendezvous.h"
#include "transfer/routes.h"

#define ASKED_FOR "as ROUNDEL_TRANSPORT asks"

/* What forming a job yields. It must not move, since the routes refer to the rest. */
typedef struct formed_job {
    topology topology;
    routes routes;
    core_supply cores;
    local_place local;
    path path;
    /* By server, as shares_divide() takes them. */
    double *server_rates;
    /* Rank 0 has ROUNDEL_TIMELINE. */
    bool is_recorded;
    /* The module that ROUNDEL_TRANSPORT names, and the one that formed the job, or all zeros. */
    roundel_transport module;
    roundel_transport meeting_transport;
    /* Why each route's transport was chosen. */
    const char *reasons[ROUTE_COUNT];
} formed_job;

/* It leaves the routes alone. */
void formed_job_free(formed_job *self);

/* The options take on rank 0's timeouts, and what goes by the job is resolved. `out` starts as
 * zeros. On failure, its routes are closed. */
roundel_status bootstrap(const roundel_config *config, options *options, formed_job *out,
                         roundel_fault *fault);

/* The same for a reduction server. */
roundel_status bootstrap_server(const roundel_config *config, options *options, formed_job *out,
                                roundel_fault *fault);

/* The same over a rendezvous that is open already, which it closes. */
roundel_status bootstrap_over(rendezvous *rendezvous, options *options, formed_job *out,
                              roundel_fault *fault);

#endif
