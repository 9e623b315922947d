/* Ordered bytes as MPI messages, with the channel for a tag. They are copied through blocks of the
 * link's own, since a send or a receive cannot be called off.
 *
 * MPI does not say that a peer has closed, so a peer says it, to each rank that it has dealt with.
 * A reader greets its peer in order to be among those. */
#include <stdlib.h>
#include <string.h>

#include "clock.h"
#include "link.h"
#include "macros.h"

enum {
    MOST_SENDS_IN_A_STREAM = 4
};

/* The tags after the channels'. */
enum {
    GREETING,
    FAREWELL
};

static bool has_failed(const roundel_link *link)
{
    return link->failure.status != ROUNDEL_OK;
}

#define SUCCEEDS(link, ...)                                                                        \
    (!has_failed(link) && CHECKED(&(link)->failure, __VA_ARGS__) == ROUNDEL_OK)

/* MPI aborts the process on any call after its end. */
static bool is_usable(roundel_link *link)
{
    if (library_has_ended())
        fault_set(&link->failure, ROUNDEL_ERROR_INVALID, ENDED_TOO_SOON);
    return !has_failed(link);
}

/* Passes on whether there was memory. A macro, so that the analyser sees that. */
#define had_memory(link, had) ((had) || ((void)fail_no_memory(&(link)->failure), false))

static char *take_block(roundel_link *link)
{
    if (link->spare_blocks.count > 0)
        return link->spare_blocks.items[--link->spare_blocks.count];

    char *block =
        array_reserve(&link->spare_blocks, link->block_count + 1) ? malloc(BLOCK_BYTES) : NULL;
    link->block_count += had_memory(link, block != NULL);
    return block;
}

static void discard(roundel_link *link, letter *done)
{
    if (done->data != NULL)
        link->spare_blocks.items[link->spare_blocks.count++] = done->data;
    free(done);
}

static stream *stream_of(roundel_link *link, int peer, int tag)
{
    contact *other = &link->contacts[peer];
    int tags = link->channels + FAREWELL + 1;

    if (other->streams == NULL) {
        other->streams = calloc((size_t)tags, sizeof(stream));
        if (!had_memory(link, other->streams != NULL))
            return NULL;
        for (int i = 0; i < tags; i++)
            other->streams[i] = (stream){.receiving = MPI_REQUEST_NULL, .channel = i};
    }
    return &other->streams[tag];
}

/* Sending */

static letter *begin_letter(roundel_link *link, stream *out)
{
    size_t count = link->sent.count + 1;
    bool has_room = array_reserve(&link->sent, count) && array_reserve(&link->requests, count) &&
                    array_reserve(&link->finished, count) && array_reserve(&link->statuses, count);
    letter *made = has_room && out != NULL ? calloc(1, sizeof *made) : NULL;

    if (had_memory(link, made != NULL))
        made->stream = out;
    return made;
}

static void post(roundel_link *link, letter *made, int peer)
{
    MPI_Request *request = &link->requests.items[link->sent.count];
    int tag = made->stream->channel;
    MPI_Comm all = link->meeting->for_bytes;

    /* Once a farewell has been received, so has everything before it. */
    if (tag == link->channels + FAREWELL
            ? !SUCCEEDS(link, MPI_Issend, NULL, 0, MPI_BYTE, peer, tag, all, request)
            : !SUCCEEDS(link, MPI_Isend, made->data, made->bytes, MPI_BYTE, peer, tag, all,
                        request)) {
        discard(link, made);
        return;
    }
    link->sent.items[link->sent.count++] = made;
    link->contacts[peer].greeted = true;
    link->unflushed[MIN(tag, link->channels)]++;
    made->stream->sending++;
}

static void send_notice(roundel_link *link, int peer, int notice)
{
    letter *made = begin_letter(link, stream_of(link, peer, link->channels + notice));

    if (made != NULL)
        post(link, made, peer);
}

static bool reap_sends(roundel_link *link)
{
    size_t kept = 0;
    int count = 0;

    if (link->sent.count == 0 ||
        !SUCCEEDS(link, MPI_Testsome, (int)link->sent.count, link->requests.items, &count,
                  link->finished.items, link->statuses.items))
        return false;
    for (size_t i = 0; i < link->sent.count; i++) {
        letter *each = link->sent.items[i];

        if (link->requests.items[i] != MPI_REQUEST_NULL) {
            link->requests.items[kept] = link->requests.items[i];
            link->sent.items[kept++] = each;
            continue;
        }
        each->stream->sending--;
        link->unflushed[MIN(each->stream->channel, link->channels)]--;
        discard(link, each);
    }
    link->sent.count = kept;
    return count > 0;
}

static int64_t give_failure(const roundel_link *link, roundel_fault *fault)
{
    *fault = link->failure;
    return -1;
}

static int64_t give_loss(roundel_fault *fault)
{
    fault_set(fault, ROUNDEL_ERROR_PEER_LOST, "it has closed its link");
    return -1;
}

int64_t mpi_write(roundel_link *link, int peer, int channel, const struct iovec *parts, int count,
                  roundel_fault *fault)
{
    stream *out = is_usable(link) ? stream_of(link, peer, channel) : NULL;

    if (out == NULL)
        return give_failure(link, fault);
    if (link->contacts[peer].has_left)
        return give_loss(fault);
    if (out->sending == MOST_SENDS_IN_A_STREAM)
        return 0;

    letter *made = begin_letter(link, out);
    if (made == NULL)
        return give_failure(link, fault);
    made->data = take_block(link);
    for (int i = 0; made->data != NULL && i < count; i++) {
        size_t bytes = MIN(parts[i].iov_len, (size_t)(BLOCK_BYTES - made->bytes));

        memcpy(made->data + made->bytes, parts[i].iov_base, bytes);
        made->bytes += (int)bytes;
    }

    int bytes = made->bytes;
    post(link, made, peer);
    reap_sends(link);
    return has_failed(link) ? give_failure(link, fault) : bytes;
}

/* Receiving */

/* Claims the next message, without receiving it yet. Taking any tag keeps each peer's in order. */
static bool sort_next_message(roundel_link *link)
{
    MPI_Message match;
    MPI_Status status;
    int found = 0;

    if (!SUCCEEDS(link, MPI_Improbe, MPI_ANY_SOURCE, MPI_ANY_TAG, link->meeting->for_bytes, &found,
                  &match, &status) ||
        !found)
        return false;

    stream *in = stream_of(link, status.MPI_SOURCE, status.MPI_TAG);
    if (status.MPI_TAG >= link->channels) {
        link->contacts[status.MPI_SOURCE].has_left |= status.MPI_TAG == link->channels + FAREWELL;
        return SUCCEEDS(link, MPI_Mrecv, NULL, 0, MPI_BYTE, &match, MPI_STATUS_IGNORE);
    }

    letter *made = in != NULL ? calloc(1, sizeof *made) : NULL;
    if (!had_memory(link, made != NULL))
        return false;
    made->match = match;
    MPI_Get_count(&status, MPI_BYTE, &made->bytes);
    *(in->first != NULL ? &in->last->next : &in->first) = made;
    in->last = made;
    return true;
}

static bool first_has_arrived(roundel_link *link, stream *in)
{
    letter *first = in->first;
    int done = 1;

    if (first == NULL)
        return false;
    if (first->data == NULL) {
        first->data = take_block(link);
        if (!SUCCEEDS(link, MPI_Imrecv, first->data, first->bytes, MPI_BYTE, &first->match,
                      &in->receiving))
            return false;
    }
    return in->receiving == MPI_REQUEST_NULL ||
           (SUCCEEDS(link, MPI_Test, &in->receiving, &done, MPI_STATUS_IGNORE) && done);
}

static void drop_first(roundel_link *link, stream *in)
{
    letter *first = in->first;

    in->first = first->next;
    discard(link, first);
}

static int64_t copy_out(letter *from, const struct iovec *parts, int count)
{
    int before = from->read;

    for (int i = 0; i < count; i++) {
        size_t bytes = MIN(parts[i].iov_len, (size_t)(from->bytes - from->read));

        memcpy(parts[i].iov_base, from->data + from->read, bytes);
        from->read += (int)bytes;
    }
    return from->read - before;
}

int64_t mpi_read(roundel_link *link, int peer, int channel, const struct iovec *parts, int count,
                 roundel_fault *fault)
{
    const contact *other = &link->contacts[peer];
    stream *in = is_usable(link) ? stream_of(link, peer, channel) : NULL;

    if (in != NULL && first_has_arrived(link, in)) {
        int64_t bytes = copy_out(in->first, parts, count);

        if (in->first->read == in->first->bytes)
            drop_first(link, in);
        return bytes;
    }
    if (in == NULL || has_failed(link))
        return give_failure(link, fault);
    if (in->first == NULL && other->has_left)
        return give_loss(fault);
    if (!other->greeted)
        send_notice(link, peer, GREETING);
    link->expects = true;
    return 0;
}

int mpi_poll(roundel_link *link)
{
    if ((!link->expects && link->sent.count == 0) || !is_usable(link))
        return 0;

    bool news = reap_sends(link);
    link->expects = false;
    while (sort_next_message(link))
        news = true;
    return news || has_failed(link);
}

/* Closing */

/* Says farewell to any contact that is new, and throws away what arrives. False while any of that
 * is under way. */
static bool wind_up(roundel_link *link)
{
    bool is_quiet = true;

    link->expects = true;
    mpi_poll(link);
    for (int peer = 0; peer < link->size; peer++) {
        contact *other = &link->contacts[peer];

        if (other->streams != NULL && !other->was_told)
            send_notice(link, peer, FAREWELL);
        other->was_told = other->streams != NULL;
        for (int channel = 0; other->streams != NULL && channel < link->channels; channel++) {
            while (first_has_arrived(link, &other->streams[channel]))
                drop_first(link, &other->streams[channel]);
            is_quiet &= other->streams[channel].first == NULL;
        }
    }
    return is_quiet && link->sent.count == 0;
}

static bool wait_until_all_are_quiet(roundel_link *link, double deadline)
{
    MPI_Request barrier = MPI_REQUEST_NULL;
    bool has_entered = false;
    int has_passed = 0;

    while (!has_failed(link) && clock_now() < deadline) {
        bool is_quiet = wind_up(link);

        if (is_quiet && has_passed)
            return true;
        if (is_quiet && !has_entered)
            has_entered = SUCCEEDS(link, MPI_Ibarrier, link->meeting->for_bytes, &barrier);
        if (has_entered && SUCCEEDS(link, MPI_Test, &barrier, &has_passed, MPI_STATUS_IGNORE) &&
            has_passed)
            continue;
        clock_sleep(50e-6);
    }
    return false;
}

/* A message that nobody received could reach a later communicator. After the first wait, only
 * farewells to late contacts can be on their way, and after the second, nothing. */
bool streams_close(roundel_link *link, double seconds)
{
    double deadline = clock_now() + seconds;

    for (int round = 0; round < 2; round++) {
        if (!is_usable(link) || !wait_until_all_are_quiet(link, deadline))
            return false;
    }
    return true;
}
