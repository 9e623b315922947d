#include "units.h"

#include "hash.h"
#include "messages.h"

/* A factor travels as its difference in bits from 1, which makes the usual one a single byte. */
typedef union factor_bits {
    double value;
    uint64_t bits;
} factor_bits;

static const factor_bits unit_factor = {1.0};

/* Most operations have none of the fields after the shape, and say so in one number. */
static bool is_plain(const signature *given)
{
    const treatment *treatment = &given->treatment;

    return treatment->wire_dtype == 0 && treatment->root == 0 && treatment->priority == 0 &&
           treatment->memory == ROUNDEL_MEMORY_HOST && treatment->prescale == 1 &&
           treatment->postscale == 1 && given->table_rows == 0 && given->subject_length == 0;
}

static void put_entry(buffer *out, const signature *given, uint32_t name_hash)
{
    const treatment *treatment = &given->treatment;
    bool plain = is_plain(given) && name_hash == 0;

    /* The two ends of a send have to agree, so they announce the same. */
    put_number(out,
               treatment->collective == ROUNDEL_RECEIVE ? ROUNDEL_SEND : treatment->collective);
    put_number(out, treatment->dtype);
    put_number(out, treatment->reduction);
    put_number(out, (uint64_t)given->dimensions);
    for (int i = 0; i < given->dimensions; i++)
        put_number(out, i == 0 && traits_of(given)->ragged ? 0 : (uint64_t)given->shape[i]);

    put_number(out, !plain);
    if (plain)
        return;
    put_number(out, treatment->wire_dtype);
    put_number(out, (uint64_t)treatment->root);
    put_number(out, (uint32_t)treatment->priority);
    put_number(out, treatment->memory);
    put_number(out, (factor_bits){treatment->prescale}.bits ^ unit_factor.bits);
    put_number(out, (factor_bits){treatment->postscale}.bits ^ unit_factor.bits);
    put_number(out, (uint64_t)given->table_rows);
    put_blob(out, (blob){given->subject, given->subject_length});
    put_number(out, name_hash);
}

static double get_factor(reader *in)
{
    return (factor_bits){.bits = get_number(in, UINT64_MAX) ^ unit_factor.bits}.value;
}

static void get_unusual_fields(reader *in, entry *out)
{
    treatment *treatment = &out->signature.treatment;

    treatment->wire_dtype = (roundel_dtype)get_number(in, DTYPE_LIMIT - 1);
    treatment->root = (int)get_number(in, ROUNDEL_MAX_RANKS - 1);
    treatment->priority = (int32_t)get_number(in, UINT32_MAX);
    treatment->memory = (roundel_memory)get_number(in, ROUNDEL_MEMORY_CUDA);
    treatment->prescale = get_factor(in);
    treatment->postscale = get_factor(in);
    out->signature.table_rows = (int64_t)get_number(in, INT64_MAX);

    blob subject = get_blob(in, MAX_SUBJECT_BYTES);
    out->signature.subject = subject.data;
    out->signature.subject_length = subject.length;
    out->name_hash = (uint32_t)get_number(in, UINT32_MAX);
}

bool get_entry(reader *in, entry *out)
{
    signature *given = &out->signature;

    *given = (signature){.treatment = {.prescale = 1, .postscale = 1}, .shape = out->shape};
    out->name_hash = 0;
    given->treatment.collective = (roundel_collective)get_number(in, COLLECTIVE_LIMIT - 1);
    given->treatment.dtype = (roundel_dtype)get_number(in, DTYPE_LIMIT - 1);
    given->treatment.reduction = (roundel_reduction)get_number(in, REDUCTION_LIMIT - 1);
    given->dimensions = (int)get_number(in, ROUNDEL_MAX_DIMENSIONS);
    for (int i = 0; i < given->dimensions; i++)
        out->shape[i] = (int64_t)get_number(in, INT64_MAX);
    if (get_number(in, 1) == 1)
        get_unusual_fields(in, out);

    in->bad |= traits_of(given) == NULL || given->treatment.dtype == 0 ||
               signature_count(given) < 0 || (traits_of(given)->reshapes && given->dimensions == 0);
    return !in->bad;
}

void put_unit(buffer *out, const request *first)
{
    const request *each = first;
    roundel_fault why;

    for (size_t i = 0; i < first->unit_length; i++, each = each->next) {
        if (each->status != ROUNDEL_OK) {
            fault_set(&why, each->status, "%s", request_complaint(each));
            put_number(out, 0);
            put_fault(out, &why);
            return;
        }
    }

    put_number(out, first->unit_length);
    each = first;
    for (size_t i = 0; i < first->unit_length; i++, each = each->next) {
        bool hashed = i > 0 && each->key.length > 0;

        put_entry(out, &each->signature,
                  hashed ? (uint32_t)hash_bytes(0, each->key.name, each->key.length) : 0);
    }
}

size_t get_unit_length(reader *in)
{
    return get_number(in, ROUNDEL_MAX_GROUPED);
}
