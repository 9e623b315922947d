/* Where the secret comes from that ranks prove to each other when they meet. */
#ifndef BOOTSTRAP_SECRET_H
#define BOOTSTRAP_SECRET_H

#include "key.h"
#include "launch/launch.h"
#include "options/options.h"

typedef struct secret {
    job_key key;
    /* For messages: "ROUNDEL_SECRET", or the key file. */
    quoted source;
} secret;

secret secret_from(const char *words, const char *source);

/* It may create the user's key file. */
roundel_status secret_find(secret *out, const launch *launch, const options *options,
                           roundel_fault *fault);

#endif
