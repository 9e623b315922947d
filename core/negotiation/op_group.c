#include "op_group.h"

#include "hash.h"
#include "messages.h"

/* A factor travels as its difference in bits from 1, which makes the usual one a single byte. */
typedef union factor_bits {
    double value;
    uint64_t bits;
} factor_bits;

static const factor_bits factor_of_one = {1.0};

/* Most operations have none of the fields after the shape, and say so in one number. */
static bool is_plain(const signature *given)
{
    const op_params *params = &given->params;

    return params->wire_dtype == 0 && params->root == 0 && params->priority == 0 &&
           params->memory == ROUNDEL_MEMORY_HOST && params->prescale == 1 &&
           params->postscale == 1 && !params->skips_zero_rows && given->table_rows == 0 &&
           given->subject_length == 0;
}

static void put_op(buffer *out, const signature *given, uint32_t name_hash)
{
    const op_params *params = &given->params;
    bool plain = is_plain(given) && name_hash == 0;

    /* The two ends of a send have to agree, so they announce the same. */
    put_number(out, params->collective == ROUNDEL_RECEIVE ? ROUNDEL_SEND : params->collective);
    put_number(out, params->dtype);
    put_number(out, params->reduction);
    put_number(out, (uint64_t)given->dimensions);
    for (int i = 0; i < given->dimensions; i++)
        put_number(out, i == 0 && traits_of(given)->ragged ? 0 : (uint64_t)given->shape[i]);

    put_number(out, !plain);
    if (plain)
        return;
    put_number(out, params->wire_dtype);
    put_number(out, (uint64_t)params->root);
    put_number(out, (uint32_t)params->priority);
    put_number(out, params->memory);
    put_number(out, params->skips_zero_rows);
    put_number(out, (factor_bits){params->prescale}.bits ^ factor_of_one.bits);
    put_number(out, (factor_bits){params->postscale}.bits ^ factor_of_one.bits);
    put_number(out, (uint64_t)given->table_rows);
    put_blob(out, (blob){given->subject, given->subject_length});
    put_number(out, name_hash);
}

static double get_factor(reader *in)
{
    return (factor_bits){.bits = get_number(in, UINT64_MAX) ^ factor_of_one.bits}.value;
}

static void get_unusual_fields(reader *in, decoded_op *out)
{
    op_params *params = &out->signature.params;

    params->wire_dtype = (roundel_dtype)get_number(in, DTYPE_LIMIT - 1);
    params->root = (int)get_number(in, ROUNDEL_MAX_RANKS - 1);
    params->priority = (int32_t)get_number(in, UINT32_MAX);
    params->memory = (roundel_memory)get_number(in, ROUNDEL_MEMORY_CUDA);
    params->skips_zero_rows = get_number(in, 1) == 1;
    params->prescale = get_factor(in);
    params->postscale = get_factor(in);
    out->signature.table_rows = (int64_t)get_number(in, INT64_MAX);

    blob subject = get_blob(in, MAX_SUBJECT_BYTES);
    out->signature.subject = subject.data;
    out->signature.subject_length = subject.length;
    out->name_hash = (uint32_t)get_number(in, UINT32_MAX);
}

bool get_op(reader *in, decoded_op *out)
{
    signature *given = &out->signature;

    *given = (signature){.params = {.prescale = 1, .postscale = 1}, .shape = out->shape};
    out->name_hash = 0;
    given->params.collective = (roundel_collective)get_number(in, COLLECTIVE_LIMIT - 1);
    given->params.dtype = (roundel_dtype)get_number(in, DTYPE_LIMIT - 1);
    given->params.reduction = (roundel_reduction)get_number(in, REDUCTION_LIMIT - 1);
    given->dimensions = (int)get_number(in, ROUNDEL_MAX_DIMENSIONS);
    for (int i = 0; i < given->dimensions; i++)
        out->shape[i] = (int64_t)get_number(in, INT64_MAX);
    if (get_number(in, 1) == 1)
        get_unusual_fields(in, out);

    in->bad |=
        traits_of(given) == NULL || given->params.dtype == 0 || signature_count(given) < 0 ||
        ((traits_of(given)->reshapes || given->params.skips_zero_rows) && given->dimensions == 0);
    return !in->bad;
}

void put_op_group(buffer *out, const request *first)
{
    const request *each = first;
    roundel_fault why;

    for (size_t i = 0; i < first->group_length; i++, each = each->next) {
        if (each->status != ROUNDEL_OK) {
            fault_set(&why, each->status, "%s", request_reason(each));
            put_number(out, 0);
            put_fault(out, &why);
            return;
        }
    }

    put_number(out, first->group_length);
    each = first;
    for (size_t i = 0; i < first->group_length; i++, each = each->next) {
        bool hashed = i > 0 && each->key.length > 0;

        put_op(out, &each->signature,
               hashed ? (uint32_t)hash_bytes(0, each->key.name, each->key.length) : 0);
    }
}

static uint64_t hash_signature(uint64_t hash, const signature *given)
{
    const op_params *params = &given->params;

    hash = hash_word(hash, params->collective | params->dtype << 8 | params->reduction << 16 |
                               (uint64_t)given->dimensions << 32);
    for (int i = traits_of(given)->ragged; i < given->dimensions; i++)
        hash = hash_word(hash, (uint64_t)given->shape[i]);
    if (is_plain(given))
        return hash;
    hash = hash_word(hash, params->wire_dtype | params->memory << 8 |
                               (uint64_t)params->skips_zero_rows << 16);
    hash = hash_word(hash, (uint64_t)params->root << 32 | (uint32_t)params->priority);
    hash = hash_word(hash, (factor_bits){params->prescale}.bits);
    hash = hash_word(hash, (factor_bits){params->postscale}.bits);
    hash = hash_word(hash, (uint64_t)given->table_rows);
    return hash_bytes(hash, given->subject, given->subject_length);
}

uint64_t op_group_digest(const request *first)
{
    const request *each = first;
    uint64_t hash = first->group_length;

    for (size_t left = first->group_length; left > 0; left--, each = each->next) {
        uint64_t of_key = each->name != NULL ? each->name->hash : key_hash(&each->key);

        if (each->status != ROUNDEL_OK)
            return 0;
        hash = hash_word(hash, hash_signature(of_key, &each->signature));
    }
    return hash | 1;
}

size_t get_op_group_length(reader *in)
{
    return get_number(in, ROUNDEL_MAX_GROUPED);
}
