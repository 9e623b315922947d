#include "key.h"

#include <errno.h>
#include <sodium.h>
#include <sys/random.h>
#include <unistd.h>

_Static_assert(sizeof(job_key) == crypto_auth_hmacsha256_BYTES, "a key is a digest");

/* libsodium's own source of randomness aborts the process if it fails. Its HMAC does not use that,
 * and so needs no sodium_init() either. */
bool fill_randomly(void *bytes, size_t count)
{
    return TEMP_FAILURE_RETRY(getrandom(bytes, count, 0)) == (ssize_t)count;
}

bool secret_invent(secret_text *out)
{
    unsigned char bits[sizeof out->string / 2];

    return fill_randomly(bits, sizeof bits) &&
           sodium_bin2hex(out->string, sizeof out->string, bits, sizeof bits) != NULL;
}

job_key key_derive(const void *secret, size_t secret_bytes, const void *purpose,
                   size_t purpose_bytes)
{
    crypto_auth_hmacsha256_state state;
    job_key derived;

    crypto_auth_hmacsha256_init(&state, secret, secret_bytes);
    crypto_auth_hmacsha256_update(&state, purpose, purpose_bytes);
    crypto_auth_hmacsha256_final(&state, derived.bytes);
    return derived;
}
