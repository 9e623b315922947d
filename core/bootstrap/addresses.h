/* Chooses the address at which other hosts reach this rank. */
#ifndef BOOTSTRAP_ADDRESSES_H
#define BOOTSTRAP_ADDRESSES_H

#include "rendezvous.h"

/* The rendezvous has its topology. All ranks get the same result. A job on one host gets loopback,
 * and hosts in a meeting get an empty string. */
roundel_status addresses_agree(rendezvous *rendezvous, const options *options, endpoint_text *out,
                               roundel_fault *fault);

#endif
