/* When a process listens on MASTER_PORT, which it shares with the job's others on its host.
 *
 * A member does so that newcomers find the job. One that is joining does so that the job finds it,
 * but no sooner than it must: the kernel gives each caller to any of the listeners, so it would
 * take callers from those who can answer them. */
#ifndef MEMBERSHIP_SHARED_PORT_H
#define MEMBERSHIP_SHARED_PORT_H

#include "bootstrap/listeners.h"
#include "consensus.h"
#include "messenger.h"

typedef struct shared_port {
    endpoint_list hosts;
    int port;
    double made_at;
    /* They are the messenger's. */
    listeners listeners;
    /* INFINITY while it does not listen. */
    double listening_since;
    /* The errno of its attempt to listen. Another program may have the port on this host. */
    int error;
    /* The job is confined to this host, and nobody had the port. */
    bool rules_out_job;
} shared_port;

shared_port shared_port_at(const endpoint_list *hosts, int port, double now);

/* Starts or stops listening, as the state calls for. */
void shared_port_update(shared_port *self, const consensus *state, messenger *messenger);

#endif
