#include "event.h"

#include <math.h>
#include <roundel/roundel.h>

#include "macros.h"
#include "tensor_table.h"

/* Sums of a few such numbers still fit. It is 36 years in nanoseconds. */
#define LARGEST (UINT64_C(1) << 60)

void put_time(buffer *out, double seconds)
{
    put_number(out, MIN(nanoseconds(fabs(seconds)), LARGEST) << 1 | (seconds < 0));
}

double get_time(reader *in)
{
    uint64_t number = get_number(in, LARGEST << 1 | 1);

    return (double)(number >> 1) * (number & 1 ? -1e-9 : 1e-9);
}

void put_event(buffer *out, const trace_event *event)
{
    put_number(out, event->kind);
    put_time(out, event->start);
    put_number(out, nanoseconds(event->end - event->start));
    put_blob(out, event->name);
    for (int i = 0; i < EVENT_VALUES; i++)
        put_number(out, event->values[i]);
    put_number(out, event->range_count);
    for (size_t i = 0; i < event->range_count; i++) {
        put_number(out, event->ranges[i].first);
        put_number(out, event->ranges[i].count);
    }
}

bool get_event(reader *in, trace_event *out, id_range room[MAX_BURST_RANGES])
{
    out->kind = (event_kind)get_number(in, EVENT_LIMIT - 1);
    out->start = get_time(in);
    out->end = out->start + (double)get_number(in, LARGEST) * 1e-9;
    out->name = get_blob(in, ROUNDEL_MAX_NAME_LENGTH);
    for (int i = 0; i < EVENT_VALUES; i++)
        out->values[i] = get_number(in, LARGEST);
    out->ranges = room;
    out->range_count = get_number(in, MAX_BURST_RANGES);
    for (size_t i = 0; i < out->range_count; i++) {
        room[i].first = (unsigned)get_number(in, MAX_TENSOR_ID);
        room[i].count = (unsigned)get_number(in, MAX_TENSOR_ID);
    }
    return !in->bad;
}
