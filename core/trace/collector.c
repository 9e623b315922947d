#include "collector.h"

#include <math.h>
#include <stdlib.h>

#include "clock.h"

enum {
    FIRST_PROBES = 8,
    LATER_PROBES = 3,
    /* A parent that is this far behind is sent no more, since negotiation shares the way. */
    MAX_UNSENT_BYTES = 8 << 20
};

/* Clocks drift, so an old probe is worth as much less at each tick as a longer round trip. */
static const double ageing_seconds = 20e-6;

bool collector_init(collector *self, control *control, recorder *recorder)
{
    *self = (collector){.control = control, .recorder = recorder};
    self->owes_events = calloc((size_t)control->child_count + 1, sizeof(bool));
    return self->owes_events != NULL;
}

void collector_free(collector *self)
{
    buffer_free(&self->own_events);
    free(self->owes_events);
}

/* Clocks */

static void send_clock_probe(collector *self)
{
    buffer *out = &control_parent(self->control)->outgoing;
    size_t mark = begin_message(out, MESSAGE_CLOCK);

    put_time(out, clock_now());
    end_message(out, mark);
}

static void begin_clock_probes(collector *self, int count)
{
    if (control_parent(self->control) != NULL && self->probes_left == 0) {
        self->probes_left = count;
        send_clock_probe(self);
    }
}

static void reply_to_clock_probe(neighbour *child, reader *body)
{
    size_t mark = begin_message(&child->outgoing, MESSAGE_CLOCK);

    put_time(&child->outgoing, get_time(body));
    put_time(&child->outgoing, clock_now());
    end_message(&child->outgoing, mark);
}

static void on_clock_reply(collector *self, reader *body)
{
    double sent = get_time(body);
    double round_trip = clock_now() - sent;
    double clock_offset = get_time(body) - (sent + round_trip / 2);

    if (round_trip <= self->round_trip) {
        self->round_trip = round_trip;
        /* Ranks of one machine have the very same clock. */
        self->clock_offset = fabs(clock_offset) <= round_trip / 2 ? 0 : clock_offset;
    }
    if (self->probes_left > 0 && --self->probes_left > 0)
        send_clock_probe(self);
    else
        self->knows_clock_offset = true;
}

/* Events */

static void forward(collector *self, int rank, double clock_offset, blob events)
{
    neighbour *parent = control_parent(self->control);

    if (parent == NULL) {
        trace_writer_add(atomic_load(&self->trace_writer), rank, clock_offset, events);
        return;
    }

    size_t mark = begin_message(&parent->outgoing, MESSAGE_EVENTS);
    trace_event loss = loss_event(clock_now() - clock_offset, events.length);
    put_number(&parent->outgoing, (uint64_t)rank);
    put_time(&parent->outgoing, clock_offset + self->clock_offset);
    if (buffer_length(&parent->outgoing) < MAX_UNSENT_BYTES)
        put_bytes(&parent->outgoing, events);
    else
        put_event(&parent->outgoing, &loss);
    end_message(&parent->outgoing, mark);
}

static bool send_own(collector *self)
{
    recorder_take(self->recorder, &self->own_events);

    blob events = {self->own_events.data, self->own_events.failed ? 0 : self->own_events.end};
    if (events.length > 0)
        forward(self, self->control->tree.everyone->rank, 0, events);
    self->own_events.end = 0;
    self->own_events.failed = false;
    return events.length > 0;
}

/* Starting and stopping */

static void enter(collector *self, collector_stage stage)
{
    self->stage = stage;
    if (stage != COLLECTOR_RECORDING) {
        recorder_stop(self->recorder);
        return;
    }
    atomic_store(&self->recorder->is_on, true);
    for (int i = 0; i < self->control->child_count; i++)
        self->owes_events[i] = true;
    self->round_trip = INFINITY;
    self->knows_clock_offset = control_parent(self->control) == NULL;
    begin_clock_probes(self, FIRST_PROBES);
}

void collector_start_at_once(collector *self)
{
    enter(self, COLLECTOR_RECORDING);
}

static void send_record_command(collector *self, bool on)
{
    for (int i = 0; i < self->control->child_count; i++) {
        buffer *out = &self->control->neighbours[i].outgoing;
        size_t mark = begin_message(out, MESSAGE_RECORD);

        put_number(out, on);
        end_message(out, mark);
    }
    enter(self, on ? COLLECTOR_RECORDING : COLLECTOR_DRAINING);
}

static bool read_parent(collector *self, neighbour *parent)
{
    bool heard = false;
    reader body;
    int type;

    for (; next_message(&parent->trace_messages, &type, &body); heard = true) {
        bool on = type == MESSAGE_RECORD && get_number(&body, 1) == 1;

        if (type == MESSAGE_CLOCK)
            on_clock_reply(self, &body);
        else if (type == MESSAGE_RECORD &&
                 self->stage == (on ? COLLECTOR_IDLE : COLLECTOR_RECORDING))
            send_record_command(self, on);
    }
    return heard;
}

static bool read_child(collector *self, int index)
{
    neighbour *child = &self->control->neighbours[index];
    bool heard = false;
    reader body;
    int type;

    for (; next_message(&child->trace_messages, &type, &body); heard = true) {
        if (type == MESSAGE_CLOCK) {
            reply_to_clock_probe(child, &body);
        } else if (type == MESSAGE_RECORDED) {
            self->owes_events[index] = false;
        } else if (type == MESSAGE_EVENTS && self->stage != COLLECTOR_IDLE) {
            int rank = (int)get_number(&body, (uint64_t)self->control->tree.topology->size - 1);
            double clock_offset = get_time(&body);

            forward(self, rank, clock_offset, get_rest(&body));
        }
    }
    return heard;
}

static bool is_owed_events(const collector *self)
{
    for (int i = 0; i < self->control->child_count; i++) {
        if (self->owes_events[i] && !self->control->neighbours[i].lost)
            return true;
    }
    return false;
}

static void finish(collector *self)
{
    neighbour *parent = control_parent(self->control);

    send_own(self);
    self->stage = COLLECTOR_IDLE;
    if (parent != NULL)
        end_message(&parent->outgoing, begin_message(&parent->outgoing, MESSAGE_RECORDED));
    else
        trace_writer_end(atomic_exchange(&self->trace_writer, NULL));
}

/* Each rank sees the end of the group for itself, and so needs no command then. */
static bool change_stage(collector *self, group_phase phase)
{
    bool has_trace_writer = atomic_load(&self->trace_writer) != NULL;

    if (self->stage == COLLECTOR_IDLE && has_trace_writer)
        send_record_command(self, true);
    else if (self->stage == COLLECTOR_RECORDING && phase != GROUP_RUNNING)
        enter(self, COLLECTOR_DRAINING);
    else if (self->stage == COLLECTOR_RECORDING && atomic_load(&self->is_asked_to_stop))
        send_record_command(self, false);
    else if (self->stage == COLLECTOR_DRAINING &&
             (phase == GROUP_ENDED || (self->knows_clock_offset && !is_owed_events(self))))
        finish(self);
    else
        return false;
    return true;
}

bool collector_turn(collector *self, group_phase phase, bool is_tick)
{
    bool has_parent = self->control->tree.parent >= 0;
    bool moved = has_parent && read_parent(self, control_parent(self->control));

    /* Children's events wait until it is known what time they mean. */
    self->knows_clock_offset |= has_parent && control_parent(self->control)->lost;
    for (int i = 0; i < self->control->child_count && self->knows_clock_offset; i++)
        moved |= read_child(self, i);
    self->control->has_trace_messages = false;
    while (change_stage(self, phase))
        moved = true;
    if (self->stage != COLLECTOR_RECORDING || !self->knows_clock_offset)
        return moved;

    if (is_tick) {
        self->round_trip += ageing_seconds;
        begin_clock_probes(self, LATER_PROBES);
    }
    if (is_tick || atomic_load_explicit(&self->recorder->is_full, memory_order_relaxed))
        moved |= send_own(self);
    return moved || is_tick;
}

bool collector_needs_links(const collector *self)
{
    const neighbour *parent = control_parent(self->control);

    return self->stage != COLLECTOR_IDLE ||
           (self->knows_clock_offset && parent != NULL && buffer_length(&parent->outgoing) > 0);
}
