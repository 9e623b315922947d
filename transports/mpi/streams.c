/* A message's tag is its channel. The bytes are copied through blocks that this module owns, since
 * a send or a receive cannot be cancelled.
 *
 * MPI does not say that a peer has closed, so each rank sends a close notice to every rank that it
 * has dealt with. A reader sends its peer an open notice in order to be among those. */
#include "streams.h"

#include <stdlib.h>
#include <string.h>

#include "array.h"
#include "clock.h"
#include "macros.h"

/* Notices are empty messages, whose tags follow those of the channels. */
enum {
    NOTICE_OPEN,
    NOTICE_CLOSE,
    NOTICE_KINDS
};

/* A message that has arrived or is on its way out. */
typedef struct message {
    struct message *next;
    MPI_Message match;
    int bytes;
    int read;
    /* This is a block, or NULL. */
    char *data;
    struct stream *stream;
} message;

/* One channel to and from one peer. */
typedef struct stream {
    message *first;
    message *last;
    /* Only the first message is ever being received. */
    MPI_Request receiving;
    int sending;
    int channel;
} stream;

typedef struct peer_state {
    /* There is one for each tag. It is NULL until either side has sent anything. */
    stream *streams;
    bool was_sent_to;
    bool has_closed;
    bool was_sent_close;
} peer_state;

struct streams {
    MPI_Comm communicator;
    int size;
    int channels;
    peer_state *peers;

    /* These have an item for each send that is under way. */
    ARRAY(MPI_Request) requests;
    ARRAY(message *) sent;
    ARRAY(int) finished;
    ARRAY(MPI_Status) statuses;
    /* This counts those sends for each channel, and in one more item for the notices. */
    int *unflushed;

    ARRAY(char *) spare_blocks;
    size_t block_count;
    /* A read has found nothing since the last poll. */
    bool has_waiting_reader;
    /* Its status is ROUNDEL_OK until MPI has failed. */
    roundel_fault failure;
};

streams *streams_new(MPI_Comm communicator, int size, int channels)
{
    streams *self = malloc(sizeof *self);

    if (self == NULL)
        return NULL;
    *self = (streams){
        .communicator = communicator,
        .size = size,
        .channels = channels,
        .peers = calloc((size_t)size, sizeof(peer_state)),
        .unflushed = calloc((size_t)channels + 1, sizeof(int)),
    };
    if (self->peers != NULL && self->unflushed != NULL)
        return self;
    streams_free(self);
    return NULL;
}

void streams_free(streams *self)
{
    if (self == NULL)
        return;
    for (int peer = 0; self->peers != NULL && peer < self->size; peer++)
        free(self->peers[peer].streams);
    for (size_t i = 0; i < self->spare_blocks.count; i++)
        free(self->spare_blocks.items[i]);
    free(self->spare_blocks.items);
    free(self->peers);
    free(self->requests.items);
    free(self->sent.items);
    free(self->finished.items);
    free(self->statuses.items);
    free(self->unflushed);
    free(self);
}

size_t streams_footprint(const streams *self)
{
    return self->block_count * STREAM_BLOCK_BYTES;
}

static bool has_failed(const streams *self)
{
    return self->failure.status != ROUNDEL_OK;
}

#define SUCCEEDS(self, ...)                                                                        \
    (!has_failed(self) && CHECKED(&(self)->failure, __VA_ARGS__) == ROUNDEL_OK)

/* MPI aborts the process on any call after its end. */
static bool is_usable(streams *self)
{
    if (library_has_ended())
        fault_set(&self->failure, ROUNDEL_ERROR_INVALID, ENDED_TOO_SOON);
    return !has_failed(self);
}

/* Records a failed allocation and passes `had` on. It is a macro so that the analyser sees that. */
#define had_memory(self, had) ((had) || ((void)fail_no_memory(&(self)->failure), false))

static char *take_block(streams *self)
{
    if (self->spare_blocks.count > 0)
        return self->spare_blocks.items[--self->spare_blocks.count];

    char *block = array_reserve(&self->spare_blocks, self->block_count + 1)
                      ? malloc(STREAM_BLOCK_BYTES)
                      : NULL;
    self->block_count += had_memory(self, block != NULL);
    return block;
}

static void discard(streams *self, message *done)
{
    if (done->data != NULL)
        self->spare_blocks.items[self->spare_blocks.count++] = done->data;
    free(done);
}

static stream *stream_of(streams *self, int peer, int tag)
{
    peer_state *other = &self->peers[peer];
    int tags = self->channels + NOTICE_KINDS;

    if (other->streams == NULL) {
        other->streams = calloc((size_t)tags, sizeof(stream));
        if (!had_memory(self, other->streams != NULL))
            return NULL;
        for (int i = 0; i < tags; i++)
            other->streams[i] = (stream){.receiving = MPI_REQUEST_NULL, .channel = i};
    }
    return &other->streams[tag];
}

/* Sending */

static message *new_outgoing(streams *self, stream *out)
{
    size_t count = self->sent.count + 1;
    bool has_room = array_reserve(&self->sent, count) && array_reserve(&self->requests, count) &&
                    array_reserve(&self->finished, count) && array_reserve(&self->statuses, count);
    message *made = has_room && out != NULL ? calloc(1, sizeof *made) : NULL;

    if (had_memory(self, made != NULL))
        made->stream = out;
    return made;
}

static bool start_send(streams *self, const message *made, int peer, MPI_Request *request)
{
    int tag = made->stream->channel;

    /* A close notice is synchronous: once it has been received, so has everything before it. */
    if (tag == self->channels + NOTICE_CLOSE)
        return SUCCEEDS(self, MPI_Issend, NULL, 0, MPI_BYTE, peer, tag, self->communicator,
                        request);
    return SUCCEEDS(self, MPI_Isend, made->data, made->bytes, MPI_BYTE, peer, tag,
                    self->communicator, request);
}

static void post(streams *self, message *made, int peer)
{
    int tag = made->stream->channel;

    if (!start_send(self, made, peer, &self->requests.items[self->sent.count])) {
        discard(self, made);
        return;
    }
    self->sent.items[self->sent.count++] = made;
    self->peers[peer].was_sent_to = true;
    self->unflushed[MIN(tag, self->channels)]++;
    made->stream->sending++;
}

static void send_notice(streams *self, int peer, int notice)
{
    message *made = new_outgoing(self, stream_of(self, peer, self->channels + notice));

    if (made != NULL)
        post(self, made, peer);
}

static bool reap_sends(streams *self)
{
    size_t kept = 0;
    int count = 0;

    if (self->sent.count == 0 ||
        !SUCCEEDS(self, MPI_Testsome, (int)self->sent.count, self->requests.items, &count,
                  self->finished.items, self->statuses.items))
        return false;
    for (size_t i = 0; i < self->sent.count; i++) {
        message *each = self->sent.items[i];

        if (self->requests.items[i] != MPI_REQUEST_NULL) {
            self->requests.items[kept] = self->requests.items[i];
            self->sent.items[kept++] = each;
            continue;
        }
        each->stream->sending--;
        self->unflushed[MIN(each->stream->channel, self->channels)]--;
        discard(self, each);
    }
    self->sent.count = kept;
    return count > 0;
}

static int64_t report_failure(const streams *self, roundel_fault *fault)
{
    *fault = self->failure;
    return -1;
}

static int64_t report_closed_peer(roundel_fault *fault)
{
    fault_set(fault, ROUNDEL_ERROR_PEER_LOST, "it has closed its link");
    return -1;
}

int64_t streams_write(streams *self, int peer, int channel, const struct iovec *parts, int count,
                      roundel_fault *fault)
{
    stream *out = is_usable(self) ? stream_of(self, peer, channel) : NULL;

    if (out == NULL)
        return report_failure(self, fault);
    if (self->peers[peer].has_closed)
        return report_closed_peer(fault);
    if (out->sending == STREAM_MOST_SENDS)
        return 0;

    message *made = new_outgoing(self, out);
    if (made == NULL)
        return report_failure(self, fault);
    made->data = take_block(self);
    for (int i = 0; made->data != NULL && i < count; i++) {
        size_t bytes = MIN(parts[i].iov_len, (size_t)(STREAM_BLOCK_BYTES - made->bytes));

        memcpy(made->data + made->bytes, parts[i].iov_base, bytes);
        made->bytes += (int)bytes;
    }

    int bytes = made->bytes;
    post(self, made, peer);
    reap_sends(self);
    return has_failed(self) ? report_failure(self, fault) : bytes;
}

bool streams_flushed(const streams *self, int channel)
{
    return self->unflushed[channel] == 0 || has_failed(self);
}

/* Receiving */

/* Claims the next message, without receiving it yet. Taking any tag keeps each peer's in order. */
static bool match_next_message(streams *self)
{
    MPI_Message match;
    MPI_Status status;
    int found = 0;

    if (!SUCCEEDS(self, MPI_Improbe, MPI_ANY_SOURCE, MPI_ANY_TAG, self->communicator, &found,
                  &match, &status) ||
        !found)
        return false;

    stream *in = stream_of(self, status.MPI_SOURCE, status.MPI_TAG);
    if (status.MPI_TAG >= self->channels) {
        self->peers[status.MPI_SOURCE].has_closed |=
            status.MPI_TAG == self->channels + NOTICE_CLOSE;
        return SUCCEEDS(self, MPI_Mrecv, NULL, 0, MPI_BYTE, &match, MPI_STATUS_IGNORE);
    }

    message *made = in != NULL ? calloc(1, sizeof *made) : NULL;
    if (!had_memory(self, made != NULL))
        return false;
    made->match = match;
    MPI_Get_count(&status, MPI_BYTE, &made->bytes);
    if (in->first == NULL)
        in->first = made;
    else
        in->last->next = made;
    in->last = made;
    return true;
}

static bool first_has_arrived(streams *self, stream *in)
{
    message *first = in->first;
    int done = 1;

    if (first == NULL)
        return false;
    if (first->data == NULL) {
        first->data = take_block(self);
        if (!SUCCEEDS(self, MPI_Imrecv, first->data, first->bytes, MPI_BYTE, &first->match,
                      &in->receiving))
            return false;
    }
    return in->receiving == MPI_REQUEST_NULL ||
           (SUCCEEDS(self, MPI_Test, &in->receiving, &done, MPI_STATUS_IGNORE) && done);
}

static void drop_first(streams *self, stream *in)
{
    message *first = in->first;

    in->first = first->next;
    discard(self, first);
}

static int64_t copy_out(message *from, const struct iovec *parts, int count)
{
    int before = from->read;

    for (int i = 0; i < count; i++) {
        size_t bytes = MIN(parts[i].iov_len, (size_t)(from->bytes - from->read));

        memcpy(parts[i].iov_base, from->data + from->read, bytes);
        from->read += (int)bytes;
    }
    return from->read - before;
}

int64_t streams_read(streams *self, int peer, int channel, const struct iovec *parts, int count,
                     roundel_fault *fault)
{
    const peer_state *other = &self->peers[peer];
    stream *in = is_usable(self) ? stream_of(self, peer, channel) : NULL;

    if (in != NULL && first_has_arrived(self, in)) {
        int64_t bytes = copy_out(in->first, parts, count);

        if (in->first->read == in->first->bytes)
            drop_first(self, in);
        return bytes;
    }
    if (in == NULL || has_failed(self))
        return report_failure(self, fault);
    if (in->first == NULL && other->has_closed)
        return report_closed_peer(fault);
    if (!other->was_sent_to)
        send_notice(self, peer, NOTICE_OPEN);
    self->has_waiting_reader = true;
    return 0;
}

bool streams_poll(streams *self)
{
    if ((!self->has_waiting_reader && self->sent.count == 0) || !is_usable(self))
        return false;

    bool progressed = reap_sends(self);
    self->has_waiting_reader = false;
    while (match_next_message(self))
        progressed = true;
    return progressed || has_failed(self);
}

/* Closing */

/* Sends a close notice to each peer that lacks one, and throws away what arrives. Returns false
 * while any of that is under way. */
static bool drain(streams *self)
{
    bool is_quiet = true;

    self->has_waiting_reader = true;
    streams_poll(self);
    for (int peer = 0; peer < self->size; peer++) {
        peer_state *other = &self->peers[peer];

        if (other->streams != NULL && !other->was_sent_close)
            send_notice(self, peer, NOTICE_CLOSE);
        other->was_sent_close = other->streams != NULL;
        for (int channel = 0; other->streams != NULL && channel < self->channels; channel++) {
            while (first_has_arrived(self, &other->streams[channel]))
                drop_first(self, &other->streams[channel]);
            is_quiet &= other->streams[channel].first == NULL;
        }
    }
    return is_quiet && self->sent.count == 0;
}

static bool wait_until_all_are_quiet(streams *self, double deadline)
{
    MPI_Request barrier = MPI_REQUEST_NULL;
    bool has_entered = false;
    int has_passed = 0;

    while (!has_failed(self) && clock_now() < deadline) {
        bool is_quiet = drain(self);

        if (is_quiet && has_passed)
            return true;
        if (is_quiet && !has_entered)
            has_entered = SUCCEEDS(self, MPI_Ibarrier, self->communicator, &barrier);
        if (has_entered && SUCCEEDS(self, MPI_Test, &barrier, &has_passed, MPI_STATUS_IGNORE) &&
            has_passed)
            continue;
        clock_sleep(50e-6);
    }
    return false;
}

/* A message that nobody received could reach a later communicator. After the first wait, only
 * close notices to late peers can be on their way, and after the second, nothing. */
bool streams_close(streams *self, double seconds)
{
    double deadline = clock_now() + seconds;

    for (int round = 0; round < 2; round++) {
        if (!is_usable(self) || !wait_until_all_are_quiet(self, deadline))
            return false;
    }
    return true;
}
