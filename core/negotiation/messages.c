#include "messages.h"

#include <string.h>

size_t begin_ready(buffer *out, name *name)
{
    size_t mark = begin_message(out, MESSAGE_READY);

    put_number(out, (uint64_t)name->id << 1 | !name->told);
    if (!name->told) {
        put_blob(out, (blob){name->key.name, name->key.length});
        put_number(out, name->key.ordinal);
        name->told = true;
    }
    return mark;
}

uint32_t get_ready(reader *in, key *key)
{
    uint64_t tagged = get_number(in, (uint64_t)MAX_ID << 1 | 1);

    *key = (struct key){0};
    if (tagged & 1) {
        blob name = get_blob(in, ROUNDEL_MAX_NAME_LENGTH);

        *key = (struct key){name.data, name.length, get_number(in, UINT64_MAX)};
    }
    return (uint32_t)(tagged >> 1);
}

void put_claim(buffer *out, rank_run ranks, blob signature)
{
    put_number(out, (uint64_t)ranks.first);
    put_number(out, (uint64_t)ranks.count);
    put_blob(out, signature);
}

rank_run get_claim(reader *in, int job_size, blob *signature)
{
    rank_run ranks;

    ranks.first = (int)get_number(in, (uint64_t)job_size - 1);
    ranks.count = (int)get_number(in, (uint64_t)(job_size - ranks.first));
    *signature = get_blob(in, MAX_SIGNATURE_BYTES);
    return ranks;
}

static void put_numbered(buffer *out, message_type type, uint64_t number)
{
    size_t mark = begin_message(out, type);

    put_number(out, number);
    end_message(out, mark);
}

void put_take(buffer *out, uint32_t id)
{
    put_numbered(out, MESSAGE_TAKE, id);
}

void put_run(buffer *out, algorithm algorithm)
{
    put_numbered(out, MESSAGE_RUN, algorithm);
}

static void put_fault(buffer *out, const roundel_fault *why)
{
    put_number(out, why->status);
    put_blob(out, (blob){why->message, strlen(why->message)});
}

void get_fault(reader *in, roundel_fault *why)
{
    roundel_status status = (roundel_status)get_number(in, ROUNDEL_ERROR_PROTOCOL);
    blob message = get_blob(in, sizeof why->message - 1);

    in->bad |= status == ROUNDEL_OK;
    fault_set(why, status, "%.*s", (int)message.length, (const char *)message.data);
}

void put_reject(buffer *out, uint32_t id, const roundel_fault *why)
{
    size_t mark = begin_message(out, MESSAGE_REJECT);

    put_number(out, id);
    put_fault(out, why);
    end_message(out, mark);
}

void put_close(buffer *out, const roundel_fault *why)
{
    size_t mark = begin_message(out, MESSAGE_CLOSE);

    put_fault(out, why);
    end_message(out, mark);
}

/* A factor travels as its difference in bits from 1, which makes the usual one a single byte. */
typedef union factor_bits {
    double value;
    uint64_t bits;
} factor_bits;

static const factor_bits unit_factor = {1.0};

static void put_factor(buffer *out, double factor)
{
    put_number(out, (factor_bits){factor}.bits ^ unit_factor.bits);
}

static double get_factor(reader *in)
{
    return (factor_bits){.bits = get_number(in, UINT64_MAX) ^ unit_factor.bits}.value;
}

void put_signature(buffer *out, const signature *signature)
{
    const treatment *treatment = &signature->treatment;

    put_number(out, treatment->collective);
    put_number(out, treatment->dtype);
    put_number(out, treatment->reduction);
    put_number(out, (uint64_t)treatment->root);
    put_factor(out, treatment->prescale);
    put_factor(out, treatment->postscale);
    put_number(out, (uint64_t)signature->dimensions);
    for (int i = 0; i < signature->dimensions; i++)
        put_number(out, (uint64_t)signature->shape[i]);
}

bool decode_signature(blob bytes, signature *out, int64_t shape[ROUNDEL_MAX_DIMENSIONS])
{
    treatment *treatment = &out->treatment;
    reader in = reader_of(bytes);

    treatment->collective = (roundel_collective)get_number(&in, COLLECTIVE_LIMIT - 1);
    treatment->dtype = (roundel_dtype)get_number(&in, DTYPE_LIMIT - 1);
    treatment->reduction = (roundel_reduction)get_number(&in, REDUCTION_LIMIT - 1);
    treatment->root = (int)get_number(&in, ROUNDEL_MAX_RANKS - 1);
    treatment->prescale = get_factor(&in);
    treatment->postscale = get_factor(&in);
    out->dimensions = (int)get_number(&in, ROUNDEL_MAX_DIMENSIONS);
    out->shape = shape;
    for (int i = 0; i < out->dimensions; i++)
        shape[i] = (int64_t)get_number(&in, INT64_MAX);
    return reader_is_spent(&in) && treatment->collective != 0 && treatment->dtype != 0 &&
           signature_count(out) >= 0;
}
