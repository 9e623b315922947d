#include "report_set.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "macros.h"
#include "status.h"

bool report_set_begin(report_set *self, const topology *topology)
{
    report_set_free(self);
    self->topology = topology;
    return array_reserve(&self->places, topology->size);
}

void report_set_add(report_set *self, int rank, blob body)
{
    size_t offset = self->bodies.end;

    if (self->places.items[rank].length > 0)
        return;
    put_bytes(&self->bodies, body);
    self->places.items[rank].offset = offset;
    self->places.items[rank].length = self->bodies.end - offset;
    self->count++;
}

void report_set_free(report_set *self)
{
    buffer_free(&self->bodies);
    free(self->places.items);
    *self = (report_set){0};
}

bool report_set_find(const report_set *self, int rank, report *out)
{
    size_t length = self->places.items[rank].length;

    if (length == 0)
        return false;

    reader body = reader_of((blob){self->bodies.data + self->places.items[rank].offset, length});
    (void)get_report(&body, self->topology->size, out);
    return true;
}

heartbeat report_set_heartbeat(const report_set *self)
{
    heartbeat all = {.stuck_for = INFINITY};
    report each;

    for (int rank = 0; rank < self->topology->size; rank++) {
        heartbeat own = report_set_find(self, rank, &each) ? each.heartbeat : (heartbeat){0};

        all.longest_wait = MAX(all.longest_wait, own.longest_wait);
        all.stuck_for = MIN(all.stuck_for, own.stuck_for);
    }
    return all;
}

op_ref report_set_oldest_wait(const report_set *self)
{
    op_ref oldest = {.age = -1};
    report each;

    for (int rank = 0; rank < self->topology->size; rank++) {
        for (int i = 0; report_set_find(self, rank, &each) && i < REPORTED_WAITS; i++) {
            if (each.waits[i].collective != 0 && each.waits[i].age > oldest.age)
                oldest = each.waits[i];
        }
    }
    return oldest;
}

static void put_line(buffer *out, const text *line)
{
    put_bytes(out, (blob){line->data, strlen(line->data)});
    put_bytes(out, (blob){"\n", 1});
}

static void put_op_refs(buffer *out, const char *tag, const op_ref *ops, int count)
{
    char room[STATUS_LINE_BYTES];

    for (const op_ref *each = ops; each < ops + count && each->collective != 0; each++) {
        text line = TEXT_IN(room);

        text_add(&line, "%s\t%" PRId64 "\t", tag, (int64_t)(MAX(each->age, 0) * 1e3));
        describe_op_ref(&line, each);
        put_line(out, &line);
    }
}

static void put_totals(buffer *out, const metrics *metrics)
{
    char room[STATUS_LINE_BYTES];
    text line = TEXT_IN(room);

    text_add(&line, "totals\t%d\t%" PRIu64, metrics->first_rank, metrics->first_epoch);
    for (int i = 0; i < COUNTER_COUNT; i++)
        text_add(&line, "\t%" PRIu64, metrics->counters[i]);
    put_line(out, &line);
}

static const char *state_in(const report *report)
{
    if (report->waits[0].collective == ROUNDEL_JOIN)
        return "joined";
    return report->is_blocked && report->pending > 0 ? "blocked" : "running";
}

void report_set_write_status(const report_set *self, buffer *out)
{
    char room[STATUS_LINE_BYTES];
    text line = TEXT_IN(room);

    text_add(&line, "%s", STATUS_HEADING);
    put_line(out, &line);
    for (int rank = 0; rank < self->topology->size; rank++) {
        report each = {0};
        bool has_answered = report_set_find(self, rank, &each);
        const char *state = has_answered ? state_in(&each) : "silent";

        line = TEXT_IN(room);
        text_add(&line, "rank\t%d\t%" PRIu64 "\t%" PRIu64 "\t%s\t%s", each.process, each.operations,
                 each.pending, state,
                 self->topology->host_names[self->topology->hosts[rank]].string);
        put_line(out, &line);
        if (has_answered)
            put_totals(out, &each.metrics);
        put_op_refs(out, "waits", each.waits, REPORTED_WAITS);
        put_op_refs(out, "did", each.recent, RECENT_OPERATIONS);
    }
}
