#include "roll.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "macros.h"
#include "status.h"

bool roll_begin(roll_call *self, const roster *roster)
{
    roll_free(self);
    self->roster = roster;
    return array_reserve(&self->places, roster->size);
}

void roll_add(roll_call *self, int rank, blob body)
{
    size_t offset = self->bodies.end;

    if (self->places.items[rank].length > 0)
        return;
    put_bytes(&self->bodies, body);
    self->places.items[rank].offset = offset;
    self->places.items[rank].length = self->bodies.end - offset;
    self->count++;
}

void roll_free(roll_call *self)
{
    buffer_free(&self->bodies);
    free(self->places.items);
    *self = (roll_call){0};
}

bool roll_find(const roll_call *self, int rank, report *out)
{
    size_t length = self->places.items[rank].length;

    if (length == 0)
        return false;

    reader body = reader_of((blob){self->bodies.data + self->places.items[rank].offset, length});
    (void)get_report(&body, self->roster->size, out);
    return true;
}

pulse roll_pulse(const roll_call *self)
{
    pulse all = {.stuck_for = INFINITY};
    report each;

    for (int rank = 0; rank < self->roster->size; rank++) {
        pulse own = roll_find(self, rank, &each) ? each.pulse : (pulse){0};

        all.longest_wait = MAX(all.longest_wait, own.longest_wait);
        all.stuck_for = MIN(all.stuck_for, own.stuck_for);
    }
    return all;
}

mention roll_oldest_wait(const roll_call *self)
{
    mention oldest = {.age = -1};
    report each;

    for (int rank = 0; rank < self->roster->size; rank++) {
        for (int i = 0; roll_find(self, rank, &each) && i < REPORTED_WAITS; i++) {
            if (each.waits[i].collective != 0 && each.waits[i].age > oldest.age)
                oldest = each.waits[i];
        }
    }
    return oldest;
}

static void put_line(buffer *out, const text *line)
{
    put_bytes(out, (blob){line->data, MIN(line->length, line->capacity - 1)});
    put_bytes(out, (blob){"\n", 1});
}

static void put_mentions(buffer *out, const char *tag, const mention *mentions, int count)
{
    char room[STATUS_LINE_BYTES];

    for (const mention *each = mentions; each < mentions + count && each->collective != 0; each++) {
        text line = TEXT_IN(room);

        text_add(&line, "%s\t%" PRId64 "\t", tag, (int64_t)(MAX(each->age, 0) * 1e3));
        describe_mention(&line, each);
        put_line(out, &line);
    }
}

static const char *state_in(const report *report)
{
    if (report->waits[0].collective == ROUNDEL_JOIN)
        return "joined";
    return report->is_blocked && report->pending > 0 ? "blocked" : "running";
}

void roll_write_status(const roll_call *self, buffer *out)
{
    char room[STATUS_LINE_BYTES];
    text line = TEXT_IN(room);

    text_add(&line, "%s", STATUS_HEADING);
    put_line(out, &line);
    for (int rank = 0; rank < self->roster->size; rank++) {
        report each = {0};
        const char *state = roll_find(self, rank, &each) ? state_in(&each) : "silent";

        line = TEXT_IN(room);
        text_add(&line, "rank\t%d\t%" PRIu64 "\t%" PRIu64 "\t%s\t%s", each.process, each.operations,
                 each.pending, state, self->roster->host_names[self->roster->hosts[rank]].string);
        put_line(out, &line);
        put_mentions(out, "waits", each.waits, REPORTED_WAITS);
        put_mentions(out, "did", each.recent, RECENT_OPERATIONS);
    }
}
