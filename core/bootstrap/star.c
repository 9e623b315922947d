#include "star.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>

#include "blocking.h"
#include "clock.h"
#include "macros.h"

static const double heartbeat_seconds = 0.25;
static const double warning_seconds = 5;
/* Rank 0 gives up on a rank before the others give up on rank 0, since it knows which that is. */
static const double margin_seconds = 2;

/* A process that starts is slower than one that runs, so the shortest timeouts do not apply. */
static double longest_silence(const star *self)
{
    return MAX(self->options->timeout, warning_seconds) + (self->rank == 0 ? 0 : margin_seconds);
}

bool star_init(star *self, int rank, int size, const options *options)
{
    *self = (star){rank, size, calloc((size_t)size, sizeof(message_stream)), .options = options};
    for (int i = 0; self->streams != NULL && i < size; i++)
        self->streams[i] = message_stream_over(NET_STREAM_CLOSED);
    return self->streams != NULL;
}

void star_close(star *self)
{
    for (int i = 0; self->streams != NULL && i < self->size; i++)
        message_stream_close(&self->streams[i]);
    free(self->streams);
    self->streams = NULL;
}

bool star_take_place(star *self, star_place place)
{
    star old = *self;

    if (!star_init(self, place.member, place.members, old.options)) {
        *self = old;
        return false;
    }
    self->servers = place.servers;
    self->streams[0] = old.streams[0];
    free(old.streams);
    return true;
}

rank_label star_label(const star *self, int member)
{
    topology roles = {.size = self->size - self->servers, .servers = self->servers};

    return topology_label(self->topology != NULL ? self->topology : &roles, member);
}

void star_attach(star *self, int rank, net_stream stream)
{
    message_stream_close(&self->streams[rank]);
    message_stream_attach(&self->streams[rank], stream);
}

double star_send_heartbeats(star *self)
{
    if (clock_now() < self->next_heartbeat)
        return self->next_heartbeat;
    /* A connection that has failed is found when it is read. */
    for (int rank = 1; self->next_heartbeat > 0 && rank < self->size; rank++) {
        if (star_has(self, rank) && message_stream_queue(&self->streams[rank], NULL, 0))
            (void)message_stream_flush(&self->streams[rank]);
    }
    return self->next_heartbeat = clock_now() + heartbeat_seconds;
}

bool star_send(const star *self, message_stream *to, roundel_status status,
               const roundel_fault *why, blob payload)
{
    unsigned char code = (unsigned char)status;
    blob parts[] = {{&code, sizeof code},
                    status == ROUNDEL_OK ? payload : (blob){why->message, strlen(why->message)}};

    return message_stream_send(to, parts, COUNT_OF(parts), clock_now() + longest_silence(self));
}

/* It counts waits and not the clock's time, so that a job can be suspended as a whole. */
static bool await_bytes(star *self, int rank)
{
    message_stream *from = &self->streams[rank];

    for (int waits = 0; waits * heartbeat_seconds < longest_silence(self); waits++) {
        if (waits == (int)(warning_seconds / heartbeat_seconds))
            log_line(self->options, LOG_WARNING,
                     "%s has been silent for %g s while the job is forming",
                     star_label(self, rank).string, warning_seconds);
        if (self->rank == 0)
            (void)star_send_heartbeats(self);
        if (wait_for_socket(from->stream.socket, POLLIN, clock_now() + heartbeat_seconds))
            return message_stream_fill(from);
        if (errno != ETIMEDOUT)
            return false;
    }
    errno = ETIMEDOUT;
    return false;
}

static bool await_record(star *self, int rank, reader *record)
{
    do {
        while (message_stream_next(&self->streams[rank], record)) {
            if (reader_has_more(record))
                return true;
        }
    } while (await_bytes(self, rank));
    return false;
}

bool star_receive(star *self, int rank, roundel_fault *outcome, void *payload, size_t bytes)
{
    reader record;

    if (!await_record(self, rank, &record))
        return false;

    roundel_status status = (roundel_status)get_number(&record, ROUNDEL_ERROR_PROTOCOL);
    blob rest = get_rest(&record);
    if (record.bad || (status == ROUNDEL_OK && rest.length != bytes)) {
        errno = EPROTO;
        return false;
    }
    outcome->status = status;
    if (status != ROUNDEL_OK)
        fault_set(outcome, status, "%.*s", (int)rest.length, (const char *)rest.data);
    else if (bytes > 0)
        memcpy(payload, rest.data, bytes);
    return true;
}

roundel_status star_report_loss(const star *self, int rank, roundel_fault *fault)
{
    int code = errno;

    if (code == ENOMEM)
        return fail_no_memory(fault);

    text out = TEXT_IN(fault->message);
    text_add(&out, "lost %s while the job was forming", star_label(self, rank).string);
    if (code == ETIMEDOUT)
        text_add(&out,
                 ": it has been silent for %g s (ROUNDEL_TIMEOUT), so it is frozen or cut off",
                 longest_silence(self));
    else if (code == EBADMSG)
        text_add(&out, ": " NET_STREAM_ALTERED);
    else
        text_add_errno(&out, code);
    return fault->status = ROUNDEL_ERROR_PEER_LOST;
}
