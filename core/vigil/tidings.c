#include "tidings.h"

#include <string.h>

static void put_seconds(buffer *out, double seconds)
{
    put_number(out, seconds > 0 ? (uint64_t)(seconds * 1e3 + 0.5) : 0);
}

static double get_seconds(reader *in)
{
    return (double)get_number(in, (uint64_t)1 << 50) / 1e3;
}

static void put_pulse(buffer *out, pulse pulse)
{
    put_seconds(out, pulse.longest_wait);
    put_seconds(out, pulse.stuck_for);
    put_seconds(out, pulse.quiet_for);
}

void put_beat(buffer *out, pulse pulse)
{
    size_t mark = begin_message(out, MESSAGE_BEAT);

    put_pulse(out, pulse);
    end_message(out, mark);
}

pulse get_beat(reader *in)
{
    double longest_wait = get_seconds(in);
    double stuck_for = get_seconds(in);

    return (pulse){longest_wait, stuck_for, get_seconds(in)};
}

static void put_mention(buffer *out, const mention *self)
{
    put_number(out, self->collective);
    if (self->collective == 0)
        return;
    put_number(out, self->key.scope);
    put_blob(out, (blob){self->key.name, self->key.length + 1});
    put_number(out, self->key.ordinal);
    put_number(out, self->ordered);
    put_number(out, self->awaits_verdict);
    put_seconds(out, self->age);
}

static void get_mention(reader *in, mention *out)
{
    *out = (mention){(roundel_collective)get_number(in, UINT8_MAX), .key.name = ""};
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
    out->awaits_verdict = get_number(in, true);
    out->age = get_seconds(in);
}

void put_roll_call(buffer *out, uint64_t serial, const mention *question)
{
    size_t mark = begin_message(out, MESSAGE_ROLL_CALL);

    put_number(out, serial);
    put_mention(out, question);
    end_message(out, mark);
}

uint64_t get_roll_call(reader *in, mention *question)
{
    uint64_t serial = get_number(in, UINT64_MAX);

    get_mention(in, question);
    return serial;
}

void put_report(buffer *out, uint64_t serial, const report *report)
{
    size_t mark = begin_message(out, MESSAGE_REPORT);

    put_number(out, serial);
    put_number(out, (uint64_t)report->rank);
    put_number(out, (uint64_t)report->process);
    put_number(out, report->is_blocked);
    put_number(out, report->answer);
    put_pulse(out, report->pulse);
    put_number(out, report->operations);
    put_number(out, report->pending);
    for (int i = 0; i < REPORTED_WAITS; i++)
        put_mention(out, &report->waits[i]);
    for (int i = 0; i < RECENT_OPERATIONS; i++)
        put_mention(out, &report->recent[i]);
    end_message(out, mark);
}

uint64_t get_report(reader *in, int job_size, report *out)
{
    uint64_t serial = get_number(in, UINT64_MAX);

    out->rank = (int)get_number(in, (uint64_t)job_size - 1);
    out->process = (int)get_number(in, INT32_MAX);
    out->is_blocked = get_number(in, true);
    out->answer = (answer)get_number(in, ANSWER_LACKS_IT);
    out->pulse = get_beat(in);
    out->operations = get_number(in, INT64_MAX);
    out->pending = get_number(in, INT64_MAX);
    for (int i = 0; i < REPORTED_WAITS; i++)
        get_mention(in, &out->waits[i]);
    for (int i = 0; i < RECENT_OPERATIONS; i++)
        get_mention(in, &out->recent[i]);
    return serial;
}

void describe_mention(text *out, const mention *self)
{
    text_add(out, "%s", self->ordered ? "ordered " : "");
    describe_operation(out, self->collective, &self->key);
}
