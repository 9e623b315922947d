#include "courier.h"

#include <math.h>

#include "clock.h"

enum {
    FIRST_SOUNDINGS = 8,
    LATER_SOUNDINGS = 3,
    /* A parent that is this far behind is sent no more, since negotiation shares the way. */
    MOST_UNSENT_BYTES = 8 << 20
};

/* Clocks drift, so an old sounding is worth as much less at each tick as a longer round trip. */
static const double ageing_seconds = 20e-6;

void courier_free(courier *self)
{
    buffer_free(&self->satchel);
}

static int child_count(const courier *self)
{
    return negotiator_parent_index(self->negotiator);
}

/* NULL on rank 0. */
static neighbour *parent_of(const courier *self)
{
    return self->negotiator->lineage.parent >= 0 ? &self->negotiator->neighbours[child_count(self)]
                                                 : NULL;
}

/* Clocks */

static void sound(courier *self)
{
    buffer *out = &parent_of(self)->outgoing;
    size_t mark = begin_message(out, MESSAGE_CLOCK);

    put_time(out, clock_now());
    end_message(out, mark);
}

static void begin_sounding(courier *self, int count)
{
    if (parent_of(self) != NULL && self->soundings_left == 0) {
        self->soundings_left = count;
        sound(self);
    }
}

static void echo(neighbour *child, reader *body)
{
    size_t mark = begin_message(&child->outgoing, MESSAGE_CLOCK);

    put_time(&child->outgoing, get_time(body));
    put_time(&child->outgoing, clock_now());
    end_message(&child->outgoing, mark);
}

static void hear_echo(courier *self, reader *body)
{
    double sent = get_time(body);
    double round_trip = clock_now() - sent;
    double lead = get_time(body) - (sent + round_trip / 2);

    if (round_trip <= self->round_trip) {
        self->round_trip = round_trip;
        /* Ranks of one machine have the very same clock. */
        self->lead = fabs(lead) <= round_trip / 2 ? 0 : lead;
    }
    if (self->soundings_left > 0 && --self->soundings_left > 0)
        sound(self);
    else
        self->knows_lead = true;
}

/* Notes */

static void pass_on(courier *self, int rank, double lead, blob notes)
{
    neighbour *parent = parent_of(self);

    if (parent == NULL) {
        scribe_give(atomic_load(&self->scribe), rank, lead, notes);
        return;
    }

    size_t mark = begin_message(&parent->outgoing, MESSAGE_NOTES);
    double now = clock_now() - lead;
    put_number(&parent->outgoing, (uint64_t)rank);
    put_time(&parent->outgoing, lead + self->lead);
    if (buffer_length(&parent->outgoing) < MOST_UNSENT_BYTES)
        put_bytes(&parent->outgoing, notes);
    else
        put_note(&parent->outgoing, &(note){NOTE_LOSS, now, now, {"", 0}, {notes.length}});
    end_message(&parent->outgoing, mark);
}

static bool send_own(courier *self)
{
    recorder_take(self->recorder, &self->satchel);

    blob notes = {self->satchel.data, self->satchel.failed ? 0 : self->satchel.end};
    if (notes.length > 0)
        pass_on(self, self->negotiator->member.rank, 0, notes);
    self->satchel.end = 0;
    self->satchel.failed = false;
    return notes.length > 0;
}

/* Starting and stopping */

static void enter(courier *self, courier_stage stage)
{
    self->stage = stage;
    if (stage != COURIER_CARRYING) {
        recorder_stop(self->recorder);
        return;
    }
    atomic_store(&self->recorder->is_on, true);
    for (int i = 0; i < child_count(self); i++)
        self->negotiator->neighbours[i].owes_notes = true;
    self->round_trip = INFINITY;
    self->knows_lead = parent_of(self) == NULL;
    begin_sounding(self, FIRST_SOUNDINGS);
}

void courier_start_at_once(courier *self)
{
    enter(self, COURIER_CARRYING);
}

static void order(courier *self, bool on)
{
    for (int i = 0; i < child_count(self); i++) {
        buffer *out = &self->negotiator->neighbours[i].outgoing;
        size_t mark = begin_message(out, MESSAGE_RECORD);

        put_number(out, on);
        end_message(out, mark);
    }
    enter(self, on ? COURIER_CARRYING : COURIER_DRAINING);
}

static bool hear_parent(courier *self, neighbour *parent)
{
    bool heard = false;
    reader body;
    int type;

    for (; next_message(&parent->notes, &type, &body); heard = true) {
        bool on = type == MESSAGE_RECORD && get_number(&body, 1) == 1;

        if (type == MESSAGE_CLOCK)
            hear_echo(self, &body);
        else if (type == MESSAGE_RECORD && self->stage == (on ? COURIER_IDLE : COURIER_CARRYING))
            order(self, on);
    }
    return heard;
}

static bool hear_child(courier *self, neighbour *child)
{
    bool heard = false;
    reader body;
    int type;

    for (; next_message(&child->notes, &type, &body); heard = true) {
        if (type == MESSAGE_CLOCK) {
            echo(child, &body);
        } else if (type == MESSAGE_RECORDED) {
            child->owes_notes = false;
        } else if (type == MESSAGE_NOTES && self->stage != COURIER_IDLE) {
            int rank = (int)get_number(&body, (uint64_t)self->negotiator->member.roster->size - 1);
            double lead = get_time(&body);

            pass_on(self, rank, lead, (blob){body.at, body.bad ? 0 : (size_t)(body.end - body.at)});
        }
    }
    return heard;
}

static bool is_owed_notes(const courier *self)
{
    for (int i = 0; i < child_count(self); i++) {
        if (self->negotiator->neighbours[i].owes_notes && !self->negotiator->neighbours[i].lost)
            return true;
    }
    return false;
}

static void finish(courier *self)
{
    neighbour *parent = parent_of(self);

    send_own(self);
    self->stage = COURIER_IDLE;
    if (parent != NULL)
        end_message(&parent->outgoing, begin_message(&parent->outgoing, MESSAGE_RECORDED));
    else
        scribe_end(atomic_exchange(&self->scribe, NULL));
}

/* Each rank sees the end of the group for itself, and so needs no order then. */
static bool change_stage(courier *self, courier_outlook outlook)
{
    bool has_scribe = atomic_load(&self->scribe) != NULL;

    if (self->stage == COURIER_IDLE && has_scribe)
        order(self, true);
    else if (self->stage == COURIER_CARRYING && outlook != GOING_ON)
        enter(self, COURIER_DRAINING);
    else if (self->stage == COURIER_CARRYING && atomic_load(&self->is_asked_to_stop))
        order(self, false);
    else if (self->stage == COURIER_DRAINING &&
             (outlook == ENDED || (self->knows_lead && !is_owed_notes(self))))
        finish(self);
    else
        return false;
    return true;
}

bool courier_turn(courier *self, courier_outlook outlook, bool is_tick)
{
    bool has_parent = self->negotiator->lineage.parent >= 0;
    bool moved = has_parent && hear_parent(self, parent_of(self));

    /* Children's notes wait until it is known what time they mean. */
    self->knows_lead |= has_parent && parent_of(self)->lost;
    for (int i = 0; i < child_count(self) && self->knows_lead; i++)
        moved |= hear_child(self, &self->negotiator->neighbours[i]);
    self->negotiator->has_notes = false;
    while (change_stage(self, outlook))
        moved = true;
    if (self->stage != COURIER_CARRYING || !self->knows_lead)
        return moved;

    if (is_tick) {
        self->round_trip += ageing_seconds;
        begin_sounding(self, LATER_SOUNDINGS);
    }
    if (is_tick || atomic_load_explicit(&self->recorder->is_full, memory_order_relaxed))
        moved |= send_own(self);
    return moved || is_tick;
}

bool courier_needs_links(const courier *self)
{
    const neighbour *parent = parent_of(self);

    return self->stage != COURIER_IDLE ||
           (self->knows_lead && parent != NULL && buffer_length(&parent->outgoing) > 0);
}
