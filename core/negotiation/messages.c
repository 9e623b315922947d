#include "messages.h"

#include <string.h>

#include "op_group.h"

size_t begin_ready(buffer *out, name *name, blob inputs)
{
    size_t mark = begin_message(out, inputs.length > 0 ? MESSAGE_READY_WITH_INPUTS : MESSAGE_READY);

    if (inputs.length > 0)
        put_blob(out, inputs);
    put_number(out, (uint64_t)name->id << 1 | !name->parent_knows_id);
    if (!name->parent_knows_id) {
        put_number(out, name->key.scope);
        put_blob(out, (blob){name->key.name, name->key.length});
        put_number(out, name->key.ordinal);
        name->parent_knows_id = true;
    }
    return mark;
}

uint32_t get_ready(reader *in, key *key)
{
    uint64_t tagged = get_number(in, (uint64_t)MAX_ID << 1 | 1);

    *key = (struct key){0};
    if (tagged & 1) {
        scope_id scope = get_number(in, UINT64_MAX);
        blob name = get_blob(in, ROUNDEL_MAX_NAME_LENGTH);

        *key = (struct key){scope, name.data, name.length, get_number(in, UINT64_MAX)};
    }
    return (uint32_t)(tagged >> 1);
}

void put_claim(buffer *out, rank_run ranks, blob ops)
{
    put_number(out, (uint64_t)ranks.first);
    put_number(out, (uint64_t)ranks.count);
    put_blob(out, ops);
}

rank_run get_claim(reader *in, int job_size, blob *ops)
{
    rank_run ranks;

    ranks.first = (int)get_number(in, (uint64_t)job_size - 1);
    ranks.count = (int)get_number(in, (uint64_t)(job_size - ranks.first));
    *ops = get_blob(in, MAX_OP_GROUP_BYTES);
    return ranks;
}

void put_join(buffer *out, message_type type, scope_id scope, join_info info)
{
    size_t mark = begin_message(out, type);

    put_number(out, scope);
    put_number(out, (uint64_t)info.last_rank);
    put_number(out, info.unnamed);
    end_message(out, mark);
}

scope_id get_join(reader *in, int job_size, join_info *info)
{
    scope_id scope = get_number(in, SCOPE_PAIRS - 1);

    info->last_rank = (int)get_number(in, (uint64_t)job_size - 1);
    info->unnamed = get_number(in, INT64_MAX);
    return scope;
}

void put_probe(buffer *out, const probe_message *probe)
{
    size_t mark = begin_message(out, MESSAGE_PROBE);

    put_number(out, (uint64_t)probe->rank);
    put_number(out, probe->is_withdrawn);
    put_blob(out, probe->prefix);
    end_message(out, mark);
}

probe_message get_probe(reader *in, int job_size)
{
    probe_message probe;

    probe.rank = (int)get_number(in, (uint64_t)job_size - 1);
    probe.is_withdrawn = get_number(in, 1);
    probe.prefix = get_blob(in, ROUNDEL_MAX_NAME_LENGTH);
    return probe;
}

void put_found(buffer *out, const key *send)
{
    size_t mark = begin_message(out, MESSAGE_FOUND);

    put_number(out, (uint64_t)pair_sender(send->scope));
    put_number(out, (uint64_t)pair_receiver(send->scope));
    put_blob(out, (blob){send->name, send->length});
    put_number(out, send->ordinal);
    end_message(out, mark);
}

key get_found(reader *in, int job_size)
{
    int sender = (int)get_number(in, (uint64_t)job_size - 1);
    int receiver = (int)get_number(in, (uint64_t)job_size - 1);
    blob name = get_blob(in, ROUNDEL_MAX_NAME_LENGTH);

    return (key){scope_of_pair(sender, receiver), name.data, name.length,
                 get_number(in, UINT64_MAX)};
}

void put_placeholder(buffer *out, scope_id scope, blob ops)
{
    size_t mark = begin_message(out, MESSAGE_PLACEHOLDER);

    put_number(out, scope);
    put_blob(out, ops);
    end_message(out, mark);
}

scope_id get_placeholder(reader *in, blob *ops)
{
    scope_id scope = get_number(in, SCOPE_PAIRS - 1);

    *ops = get_blob(in, MAX_OP_GROUP_BYTES);
    return scope;
}

static size_t begin_response(buffer *out, message_type type, uint32_t id, ready_timing timing)
{
    size_t mark = begin_message(out, (int)type);

    put_number(out, id);
    put_number(out, (uint64_t)timing.microseconds << 2 | (uint64_t)(timing.waited > 0) << 1 |
                        timing.came_last);
    if (timing.waited > 0)
        put_number(out, timing.waited);
    return mark;
}

void put_take(buffer *out, uint32_t id, ready_timing timing)
{
    end_message(out, begin_response(out, MESSAGE_TAKE, id, timing));
}

size_t begin_inputs(buffer *out, uint32_t id, ready_timing timing)
{
    return begin_response(out, MESSAGE_INPUTS, id, timing);
}

void put_waited(buffer *out, uint64_t microseconds)
{
    size_t mark = begin_message(out, MESSAGE_WAITED);

    put_number(out, microseconds);
    end_message(out, mark);
}

ready_timing get_ready_timing(reader *in)
{
    uint64_t number = get_number(in, (uint64_t)UINT32_MAX << 2 | 3);
    uint64_t waited = (number & 2) != 0 ? get_number(in, INT64_MAX) : 0;

    return (ready_timing){number & 1, (uint32_t)(number >> 2), waited};
}

void put_run(buffer *out)
{
    end_message(out, begin_message(out, MESSAGE_RUN));
}

void put_reject(buffer *out, uint32_t id, const rejection *rejection)
{
    size_t mark = begin_message(out, MESSAGE_REJECT);

    put_number(out, id);
    put_number(out, rejection->item);
    put_fault(out, &rejection->why);
    end_message(out, mark);
}

void get_rejection(reader *in, rejection *out)
{
    out->item = get_number(in, ROUNDEL_MAX_GROUPED);
    get_fault(in, &out->why);
}
