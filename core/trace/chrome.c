#include "chrome.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "json.h"
#include "macros.h"
#include "model/request.h"

#define FORMAT_VERSION "2"

/* A viewer shows tracks in the order of their numbers. */
enum {
    TRACK_STEPS = 1,
    TRACK_BLOCKED,
    TRACK_LANES,
    TRACK_THREADS = 1000,
    /* Past the highest id that Linux gives a thread. */
    TRACK_OPERATIONS = 5000000,
    MAX_OPERATION_TRACKS = 16384
};

/* Times are in nanoseconds from the origin. */
typedef struct slice {
    int rank;
    uint64_t track;
    uint64_t start;
    uint64_t length;
} slice;

static blob words(const char *string)
{
    return (blob){string, strlen(string)};
}

static void put_place(buffer *out, int rank, uint64_t track)
{
    json_put(out, ",\"pid\":");
    json_put_whole(out, (uint64_t)rank + 1);
    json_put(out, ",\"tid\":");
    json_put_whole(out, track);
}

static void put_label(buffer *out, const char *kind, int rank, uint64_t track, const char *label)
{
    json_put(out, ",\n{\"ph\":\"M\",\"name\":");
    json_put_string(out, words(kind));
    put_place(out, rank, track);
    json_put(out, ",\"args\":{\"name\":");
    json_put_string(out, words(label));
    json_put(out, "}}");
}

/* It leaves the event open. */
static inline void begin_slice(buffer *out, const char *category, blob name, slice at)
{
    json_put(out, ",\n{\"cat\":\"");
    json_put(out, category);
    json_put(out, "\",\"ph\":\"X\",\"name\":");
    json_put_string(out, name);
    put_place(out, at.rank, at.track);
    json_put(out, ",\"ts\":");
    json_put_thousandths(out, at.start);
    json_put(out, ",\"dur\":");
    json_put_thousandths(out, at.length);
}

static inline void put_count(buffer *out, const char *key, uint64_t count)
{
    json_put(out, key);
    json_put_whole(out, count);
}

static inline void put_duration(buffer *out, const char *key, uint64_t length)
{
    json_put(out, key);
    json_put_thousandths(out, length);
}

bool chrome_init(chrome *self, const topology *topology, double origin)
{
    static const char *const labels[] = {"steps", "blocked", "batches", "urgent batches",
                                         "ordered batches"};
    buffer *out = &self->text;

    *self = (chrome){.topology = topology, .origin = origin};
    self->tracks = calloc((size_t)topology->size, sizeof *self->tracks);
    json_put(out, "[\n{\"ph\":\"M\",\"name\":\"roundel_timeline\",\"pid\":1,\"tid\":0,");
    put_count(out, "\"args\":{\"version\":" FORMAT_VERSION ",\"ranks\":", (uint64_t)topology->size);
    put_count(out, ",\"hosts\":", (uint64_t)topology->host_count);
    json_put(out, "}}");
    for (int rank = 0; rank < topology->size; rank++) {
        put_label(out, "process_name", rank, 0, topology_label(topology, rank).string);
        for (size_t i = 0; i < COUNT_OF(labels); i++)
            put_label(out, "thread_name", rank, TRACK_STEPS + i, labels[i]);
    }
    return self->tracks != NULL && !out->failed;
}

void chrome_free(chrome *self)
{
    for (int rank = 0; self->tracks != NULL && rank < self->topology->size; rank++)
        free(self->tracks[rank].ends.items);
    free(self->tracks);
    buffer_free(&self->text);
}

/* Operations come in the order of their ends, so the track after the last one used is nearly the
 * one that has been free for longest. One that starts after all have ended goes back to the top. */
static uint64_t track_for(chrome *self, slice at)
{
    tracks *own = &self->tracks[at.rank];
    size_t chosen = own->next < own->ends.count ? own->next : 0;

    if (own->ends.count > 0 && own->ends.items[0] <= at.start) {
        chosen = 0;
    } else if (own->ends.count < MAX_OPERATION_TRACKS &&
               (own->ends.count == 0 || own->ends.items[chosen] > at.start)) {
        chosen = own->ends.count;
        self->text.failed |= !array_push(&own->ends, 0);
        put_label(&self->text, "thread_name", at.rank, TRACK_OPERATIONS + chosen, "tensors");
    }
    if (chosen < own->ends.count)
        own->ends.items[chosen] = at.start + at.length;
    own->next = chosen + 1;
    return TRACK_OPERATIONS + chosen;
}

static void add_stages(buffer *out, slice whole, const trace_event *event)
{
    static const char *const names[] = {"wait for other ranks", "negotiation", "wait for its batch",
                                        "transfer"};
    slice at = whole;

    for (int i = 0; i <= OPERATION_QUEUE + 1; i++, at.start += at.length) {
        uint64_t left = whole.start + whole.length - at.start;

        at.length = i <= OPERATION_QUEUE ? MIN(event->values[i], left) : left;
        if (at.length > 0) {
            begin_slice(out, "stage", words(names[i]), at);
            json_put(out, "}");
        }
    }
}

static blob collective_of(const trace_event *event)
{
    const collective_traits *traits = collective_traits_of(
        (roundel_collective)MIN(event->values[OPERATION_COLLECTIVE], COLLECTIVE_LIMIT));

    return words(traits != NULL ? traits->name : "operation");
}

static blob name_of(const trace_event *event)
{
    return event->name.length > 0 ? event->name : collective_of(event);
}

static void add_burst(chrome *self, slice at, const trace_event *event)
{
    char name[ROUNDEL_MAX_NAME_LENGTH + sizeof " and 18446744073709551615 more"];
    blob first = name_of(event);
    buffer *out = &self->text;
    uint64_t tensors = 0;

    for (size_t i = 0; i < event->range_count; i++)
        tensors += event->ranges[i].count;
    memcpy(name, first.data, first.length);
    first.length += (size_t)snprintf(name + first.length, sizeof name - first.length,
                                     " and %" PRIu64 " more", tensors - 1);

    at.track = track_for(self, at);
    begin_slice(out, "burst", (blob){name, first.length}, at);
    put_count(out, ",\"args\":{\"tensors\":", tensors);
    put_count(out, ",\"bytes\":", event->values[OPERATION_BYTES]);
    put_duration(out, ",\"submitting_us\":", event->values[BURST_SUBMITTING]);
    if (event->values[OPERATION_CAME_LAST])
        json_put(out, ",\"came_last\":true");
    json_put(out, ",\"ids\":[");
    for (size_t i = 0; i < event->range_count; i++) {
        put_count(out, i > 0 ? ",[" : "[", event->ranges[i].first);
        put_count(out, ",", event->ranges[i].first + event->ranges[i].count - 1);
        json_put(out, "]");
    }
    json_put(out, "]}}");
    add_stages(out, at, event);
}

static void add_operation(chrome *self, slice at, const trace_event *event)
{
    const uint64_t *values = event->values;
    buffer *out = &self->text;

    at.track = track_for(self, at);
    begin_slice(out, "operation", name_of(event), at);
    json_put(out, ",\"args\":{\"collective\":");
    json_put_string(out, collective_of(event));
    put_count(out, ",\"bytes\":", values[OPERATION_BYTES]);
    if (values[OPERATION_NEW_ID] > 0)
        put_count(out, ",\"id\":", values[OPERATION_NEW_ID]);
    if (values[OPERATION_ROWS] > 0)
        put_count(out, ",\"rows\":", values[OPERATION_ROWS]);
    if (values[OPERATION_ZERO_ROWS] > 0)
        put_count(out, ",\"zero_rows_percent\":", values[OPERATION_ZERO_ROWS] - 1);
    if (values[OPERATION_CAME_LAST])
        json_put(out, ",\"came_last\":true");
    if (values[OPERATION_FAILED])
        json_put(out, ",\"failed\":true");
    json_put(out, "}}");
    add_stages(out, at, event);
}

static void add_batch(chrome *self, slice at, const uint64_t *values)
{
    uint64_t lane = values[BATCH_LANE] % (LANE_PAIR + MAX_PAIR_LANES);
    uint64_t *labelled = &self->tracks[at.rank].labelled_pair_lanes;
    buffer *out = &self->text;

    /* Most jobs use none of these, so a track appears only with its first batch. */
    for (; LANE_PAIR + *labelled <= lane; ++*labelled)
        put_label(out, "thread_name", at.rank, TRACK_LANES + LANE_PAIR + *labelled,
                  "sends and receives");
    at.track = TRACK_LANES + lane;
    begin_slice(out, "batch", words("batch"), at);
    put_count(out, ",\"args\":{\"tensors\":", values[BATCH_TENSORS]);
    put_count(out, ",\"bytes\":", values[BATCH_BYTES]);
    put_count(out, ",\"sent_bytes\":", values[BATCH_SENT_BYTES]);
    put_count(out, ",\"network_bytes\":", values[BATCH_NETWORK_BYTES]);
    json_put(out, "}}");
}

static void add_step(buffer *out, slice at, const trace_event *event)
{
    at.track = TRACK_STEPS;
    begin_slice(out, "step", event->name, at);
    put_duration(out, ",\"args\":{\"blocked_us\":", event->values[SPAN_BLOCKED]);
    put_duration(out, ",\"transfer_us\":", event->values[SPAN_TRANSFER]);
    put_duration(out, ",\"input_us\":", event->values[SPAN_INPUT]);
    put_duration(out, ",\"input_before_us\":", event->values[SPAN_INPUT_BEFORE]);
    json_put(out, "}}");
}

void chrome_add(chrome *self, int rank, const trace_event *event)
{
    uint64_t start = nanoseconds(event->start - self->origin);
    slice at = {rank, TRACK_BLOCKED, start,
                MAX(nanoseconds(event->end - self->origin), start) - start};
    buffer *out = &self->text;

    switch (event->kind) {
    case EVENT_OPERATION:
        add_operation(self, at, event);
        break;
    case EVENT_BURST:
        add_burst(self, at, event);
        break;
    case EVENT_BATCH:
        add_batch(self, at, event->values);
        break;
    case EVENT_STEP:
        add_step(out, at, event);
        break;
    case EVENT_BLOCKED:
        begin_slice(out, "blocked", words("blocked"), at);
        put_duration(out, ",\"args\":{\"transfer_us\":", event->values[SPAN_TRANSFER]);
        json_put(out, "}}");
        break;
    case EVENT_LOSS:
        begin_slice(out, "loss", words("events were dropped"), at);
        put_count(out, ",\"args\":{\"bytes\":", event->values[LOSS_BYTES]);
        json_put(out, "}}");
        break;
    default:
        at.track = TRACK_THREADS + event->values[SPAN_THREAD];
        begin_slice(out, event->kind == EVENT_INPUT ? "input" : "span", event->name, at);
        json_put(out, "}");
    }
}
