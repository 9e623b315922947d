#include "record.h"

#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>

#include "macros.h"

struct cipher {
    EVP_CIPHER_CTX *context;
    bool has_key;
    job_key key;
    /* The context is set up for that record, and has seen none of it yet. */
    bool is_prepared;
    bool seals;
    uint64_t number;
};

size_t record_read_length(const unsigned char *header)
{
    static const record_header blank;
    record_header read;

    memcpy(&read, header, sizeof read);
    bool is_valid = read.length <= RECORD_PAYLOAD_BYTES && read.inverted_length == ~read.length &&
                    memcmp(read.zeros, blank.zeros, sizeof read.zeros) == 0;
    return is_valid ? read.length : 0;
}

cipher *cipher_new(void)
{
    cipher *self = calloc(1, sizeof *self);

    if (self == NULL)
        return NULL;
    self->context = EVP_CIPHER_CTX_new();
    if (self->context != NULL &&
        EVP_CipherInit_ex(self->context, EVP_aes_256_gcm(), NULL, NULL, NULL, 1) == 1)
        return self;
    cipher_free(self);
    return NULL;
}

void cipher_free(cipher *self)
{
    if (self == NULL)
        return;
    EVP_CIPHER_CTX_free(self->context);
    OPENSSL_cleanse(self, sizeof *self);
    free(self);
}

void cipher_prepare(cipher *self, const job_key *key, uint64_t number, bool seals)
{
    bool is_same_key = self->has_key && memcmp(&self->key, key, sizeof *key) == 0;
    unsigned char nonce[12] = {0};

    if (self->is_prepared && is_same_key && self->number == number && self->seals == seals)
        return;
    memcpy(nonce, &number, sizeof number);
    self->key = *key;
    self->number = number;
    self->seals = seals;
    self->is_prepared = self->has_key =
        EVP_CipherInit_ex(self->context, NULL, NULL, is_same_key ? NULL : key->bytes, nonce,
                          seals) == 1;
}

static bool transform(const cipher *self, unsigned char *to, const void *from, size_t bytes)
{
    int written;

    return EVP_CipherUpdate(self->context, to, &written, from, (int)bytes) == 1;
}

static bool finish(const cipher *self)
{
    unsigned char nothing[1];
    int written;

    return EVP_CipherFinal_ex(self->context, nothing, &written) == 1;
}

/* It reads the caller's memory and writes the record in one pass. */
static bool seal_record(const cipher *self, const record_task *task)
{
    record_header header = {.length = (uint32_t)task->length,
                            .inverted_length = ~(uint32_t)task->length};
    unsigned char *payload = task->record + sizeof header;
    size_t offset = task->offset;
    size_t done = 0;

    for (const struct iovec *part = task->parts; done < task->length; part++) {
        size_t skipped = MIN(offset, part->iov_len);
        size_t bytes = MIN(part->iov_len - skipped, task->length - done);

        if (bytes > 0 && !transform(self, payload + done, (char *)part->iov_base + skipped, bytes))
            return false;
        offset -= skipped;
        done += bytes;
    }
    if (!finish(self) || EVP_CIPHER_CTX_ctrl(self->context, EVP_CTRL_GCM_GET_TAG, sizeof header.tag,
                                             header.tag) != 1)
        return false;
    memcpy(task->record, &header, sizeof header);
    return true;
}

static bool open_record(const cipher *self, const record_task *task)
{
    record_header header;
    unsigned char *payload = task->record + sizeof header;

    memcpy(&header, task->record, sizeof header);
    return transform(self, payload, payload, task->length) &&
           EVP_CIPHER_CTX_ctrl(self->context, EVP_CTRL_GCM_SET_TAG, sizeof header.tag,
                               header.tag) == 1 &&
           finish(self);
}

void cipher_run(cipher *self, record_task *task)
{
    bool seals = task->parts != NULL;

    cipher_prepare(self, &task->key, task->number, seals);
    task->has_succeeded = self->is_prepared && (seals ? seal_record : open_record)(self, task);
    self->is_prepared = false;
}

const char *cipher_describe(void)
{
    return OpenSSL_version(OPENSSL_VERSION);
}
