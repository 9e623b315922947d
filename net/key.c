#include "key.h"

#include <dlfcn.h>
#include <errno.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <sys/random.h>
#include <unistd.h>

#include "text.h"

_Static_assert(sizeof(job_key) == SHA256_DIGEST_LENGTH, "a key is a digest");

/* All uses of OpenSSL begin with a key from this file. */
static void start_openssl(void)
{
    /* A program may exit without a shutdown, and OpenSSL would then free itself under our threads.
     */
    uint64_t options = OPENSSL_INIT_NO_ATEXIT;

#ifdef PRIVATE_OPENSSL
    /* Its own file would be in a folder of the machine that built it, and OPENSSL_CONF is meant for
     * another release. Either can name modules to load. A shared library keeps its configuration,
     * which the rest of the program relies on. */
    options |= OPENSSL_INIT_NO_LOAD_CONFIG;
#endif
    (void)OPENSSL_init_crypto(options, NULL);
}

/* OpenSSL 1.1.1 to 4 has both of these names, and BoringSSL only the first. */
const char *find_openssl_interposer(void)
{
    Dl_info common;
    Dl_info own;

    if (!dladdr((void *)EVP_CipherInit_ex, &common) || !dladdr((void *)OPENSSL_thread_stop, &own))
        return NULL;
    return common.dli_fbase != own.dli_fbase ? common.dli_fname : NULL;
}

bool fill_randomly(void *bytes, size_t count)
{
    return TEMP_FAILURE_RETRY(getrandom(bytes, count, 0)) == (ssize_t)count;
}

bool secret_invent(secret_text *out)
{
    unsigned char bits[sizeof out->string / 2];
    text digits = TEXT_IN(out->string);

    if (!fill_randomly(bits, sizeof bits))
        return false;
    for (size_t i = 0; i < sizeof bits; i++)
        text_add(&digits, "%02x", bits[i]);
    return true;
}

job_key key_derive(const void *secret, size_t secret_bytes, const void *purpose,
                   size_t purpose_bytes)
{
    job_key derived = {{0}};

    start_openssl();
    if (HMAC(EVP_sha256(), secret, (int)secret_bytes, purpose, purpose_bytes, derived.bytes,
             NULL) == NULL)
        (void)fill_randomly(&derived, sizeof derived);
    return derived;
}

bool key_equals(const job_key *self, const job_key *other)
{
    return CRYPTO_memcmp(self, other, sizeof *self) == 0;
}

static EVP_PKEY *load_secret(const key_pair *self)
{
    return EVP_PKEY_new_raw_private_key(EVP_PKEY_X25519, NULL, self->secret.bytes,
                                        sizeof self->secret);
}

bool key_pair_make(key_pair *out)
{
    size_t bytes = sizeof out->share;

    start_openssl();
    if (!fill_randomly(&out->secret, sizeof out->secret))
        return false;

    EVP_PKEY *own = load_secret(out);
    bool is_made = own != NULL && EVP_PKEY_get_raw_public_key(own, out->share.bytes, &bytes) == 1;
    EVP_PKEY_free(own);
    errno = ENOMEM;
    return is_made;
}

bool key_pair_agree(key_pair *self, const job_key *other_share, job_key *out)
{
    size_t bytes = sizeof *out;
    EVP_PKEY *own = load_secret(self);
    EVP_PKEY *other = EVP_PKEY_new_raw_public_key(EVP_PKEY_X25519, NULL, other_share->bytes, bytes);
    EVP_PKEY_CTX *context = own != NULL && other != NULL ? EVP_PKEY_CTX_new(own, NULL) : NULL;
    bool is_agreed = context != NULL && EVP_PKEY_derive_init(context) == 1 &&
                     EVP_PKEY_derive_set_peer(context, other) == 1 &&
                     EVP_PKEY_derive(context, out->bytes, &bytes) == 1;

    EVP_PKEY_CTX_free(context);
    EVP_PKEY_free(other);
    EVP_PKEY_free(own);
    OPENSSL_cleanse(&self->secret, sizeof self->secret);
    errno = ENOMEM;
    return is_agreed;
}
