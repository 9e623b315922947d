#include "health_messages.h"

#include <math.h>
#include <string.h>

static void put_seconds(buffer *out, double seconds)
{
    put_number(out, seconds > 0 ? (uint64_t)(seconds * 1e3 + 0.5) : 0);
}

static double get_seconds(reader *in)
{
    return (double)get_number(in, (uint64_t)1 << 50) / 1e3;
}

static void put_heartbeat(buffer *out, heartbeat heartbeat)
{
    put_seconds(out, heartbeat.longest_wait);
    put_seconds(out, heartbeat.stuck_for);
    put_seconds(out, heartbeat.quiet_for);
}

void put_heartbeat_message(buffer *out, heartbeat heartbeat)
{
    size_t mark = begin_message(out, MESSAGE_HEARTBEAT);

    put_heartbeat(out, heartbeat);
    end_message(out, mark);
}

heartbeat get_heartbeat(reader *in)
{
    double longest_wait = get_seconds(in);
    double stuck_for = get_seconds(in);

    return (heartbeat){longest_wait, stuck_for, get_seconds(in)};
}

static void put_op_ref(buffer *out, const op_ref *self)
{
    put_number(out, self->collective);
    if (self->collective == 0)
        return;
    put_number(out, self->key.scope);
    put_blob(out, (blob){self->key.name, self->key.length + 1});
    put_number(out, self->key.ordinal);
    put_number(out, self->ordered);
    put_number(out, self->awaits_response);
    put_seconds(out, self->age);
}

static void get_op_ref(reader *in, op_ref *out)
{
    *out = (op_ref){(roundel_collective)get_number(in, UINT8_MAX), .key.name = ""};
    if (out->collective == 0)
        return;
    out->key.scope = get_number(in, UINT64_MAX);

    blob name = get_blob(in, ROUNDEL_MAX_NAME_LENGTH + 1);
    in->bad |= strnlen(name.data, name.length) + 1 != name.length;
    if (!in->bad) {
        out->key.name = name.data;
        out->key.length = name.length - 1;
    }
    out->key.ordinal = get_number(in, UINT64_MAX);
    out->ordered = get_number(in, true);
    out->awaits_response = get_number(in, true);
    out->age = get_seconds(in);
}

void put_stall_timeout(buffer *out, double seconds)
{
    size_t mark = begin_message(out, MESSAGE_STALL_TIMEOUT);
    double microseconds = ceil(seconds * 1e6);

    put_number(out, microseconds < 0x1p62 ? (uint64_t)microseconds : 0);
    end_message(out, mark);
}

double get_stall_timeout(reader *in)
{
    uint64_t microseconds = get_number(in, INT64_MAX);

    return microseconds > 0 ? (double)microseconds / 1e6 : INFINITY;
}

void put_health_query(buffer *out, uint64_t serial, uint32_t job, const op_ref *question)
{
    size_t mark = begin_message(out, MESSAGE_HEALTH_QUERY);

    put_number(out, serial);
    put_number(out, job);
    put_op_ref(out, question);
    end_message(out, mark);
}

uint64_t get_health_query(reader *in, uint32_t *job, op_ref *question)
{
    uint64_t serial = get_number(in, UINT64_MAX);

    *job = (uint32_t)get_number(in, UINT32_MAX);
    get_op_ref(in, question);
    return serial;
}

static void put_metrics(buffer *out, const metrics *self)
{
    put_number(out, (uint64_t)self->first_rank);
    put_number(out, self->first_epoch);
    for (int i = 0; i < COUNTER_COUNT; i++)
        put_number(out, self->counters[i]);
}

static void get_metrics(reader *in, metrics *out)
{
    *out = (metrics){.has_place = true, .first_rank = (int)get_number(in, ROUNDEL_MAX_RANKS - 1)};
    out->first_epoch = get_number(in, UINT64_MAX);
    for (int i = 0; i < COUNTER_COUNT; i++)
        out->counters[i] = get_number(in, UINT64_MAX);
}

void put_report(buffer *out, uint64_t serial, const report *report)
{
    size_t mark = begin_message(out, MESSAGE_REPORT);

    put_number(out, serial);
    put_number(out, (uint64_t)report->rank);
    put_number(out, (uint64_t)report->process);
    put_number(out, report->is_blocked);
    put_number(out, report->answer);
    put_heartbeat(out, report->heartbeat);
    put_number(out, report->operations);
    put_number(out, report->pending);
    for (int i = 0; i < REPORTED_WAITS; i++)
        put_op_ref(out, &report->waits[i]);
    for (int i = 0; i < RECENT_OPERATIONS; i++)
        put_op_ref(out, &report->recent[i]);
    put_metrics(out, &report->metrics);
    end_message(out, mark);
}

uint64_t get_report(reader *in, int job_size, report *out)
{
    uint64_t serial = get_number(in, UINT64_MAX);

    out->rank = (int)get_number(in, (uint64_t)job_size - 1);
    out->process = (int)get_number(in, INT32_MAX);
    out->is_blocked = get_number(in, true);
    out->answer = (answer)get_number(in, ANSWER_LACKS_IT);
    out->heartbeat = get_heartbeat(in);
    out->operations = get_number(in, INT64_MAX);
    out->pending = get_number(in, INT64_MAX);
    for (int i = 0; i < REPORTED_WAITS; i++)
        get_op_ref(in, &out->waits[i]);
    for (int i = 0; i < RECENT_OPERATIONS; i++)
        get_op_ref(in, &out->recent[i]);
    get_metrics(in, &out->metrics);
    return serial;
}

void describe_op_ref(text *out, const op_ref *self)
{
    text_add(out, "%s", self->ordered ? "ordered " : "");
    describe_operation(out, self->collective, &self->key);
}
