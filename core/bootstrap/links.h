/* Chooses the transports and connects them. All ranks reach the same choice, or the same error. */
#ifndef BOOTSTRAP_LINKS_H
#define BOOTSTRAP_LINKS_H

#include "lane/routes.h"
#include "options/options.h"
#include "rendezvous.h"

/* Indexed by route. */
extern const roundel_transport *const built_in_transports[ROUTE_COUNT];

/* `routes` has its roster and rank. Close it whatever the result. */
roundel_status links_connect(routes *routes, rendezvous *star, const roundel_link_config *config,
                             const options *options, roundel_fault *fault);

#endif
