/* Reading and writing. A call that the kernel would refuse is not made at all, so polling an idle
 * peer costs no system call. The exception is a brisk exchange of short messages, in which asking
 * libuv first would add a system call to every hop. */
#include "descriptor.h"
#include "link.h"

enum {
    SHORT_BYTES = 4096,
    /* They last for some tens of microseconds. */
    BLIND_READS = 64,
    /* With more sockets than this to try, one question to libuv is quicker. */
    MOST_RANKS_READ_BLINDLY = 4
};

static int64_t report(const roundel_link *link, const slot *slot, int code, roundel_fault *fault)
{
    endpoint_text place = endpoint_describe(&link->endpoints[tcp_peer_of(link, slot)]);
    bool own_shortage = code == EMFILE || code == ENFILE || code == ENOMEM || code == ENOBUFS;

    if (code == ECONNRESET || code == EPIPE || (code == ECONNREFUSED && slot->redials > 0)) {
        fault_set(fault, ROUNDEL_ERROR_PEER_LOST, "its process ended, or it left the group");
        return -1;
    }
    errno = code;
    fault_set_from_errno(fault, "the connection to %s failed", place.string);
    if (!own_shortage)
        fault->status = ROUNDEL_ERROR_PEER_LOST;
    if (!own_shortage && slot->is_unreached && !endpoint_is_loopback(&link->endpoints[link->rank]))
        fault_set(fault, fault->status,
                  "%s; if it is running, set ROUNDEL_IFACE to a network that all hosts share, or "
                  "ROUNDEL_PORTS to a range that their firewalls let through",
                  fault->message);
    return -1;
}

/* The answer for a channel that is not open: it is dialled if it has not been yet. */
static int64_t await_opening(roundel_link *link, int peer, slot *slot, roundel_fault *fault)
{
    if (slot->connection == NULL && slot->error == 0)
        tcp_dial(link, slot);
    if (slot->error != 0)
        return report(link, slot, slot->error, fault);
    if (link->listener_error != 0 && peer > link->rank)
        return report(link, slot, link->listener_error, fault);
    return 0;
}

static bool is_open(const slot *slot)
{
    return slot->connection != NULL && slot->connection->state == OPEN;
}

static bool fell_short(ssize_t moved, const struct iovec *parts, int count)
{
    for (int i = 0; i < count && moved >= 0; i++)
        moved -= (ssize_t)parts[i].iov_len;
    return moved < 0;
}

int64_t tcp_write(roundel_link *link, int peer, int channel, const struct iovec *parts, int count,
                  roundel_fault *fault)
{
    slot *slot = tcp_slot(link, peer, channel);
    struct msghdr message = {.msg_iov = (struct iovec *)parts, .msg_iovlen = (size_t)count};

    if (!is_open(slot))
        return await_opening(link, peer, slot, fault);

    connection *to = slot->connection;
    if (!to->writable)
        return 0;

    /* After an error the connection stays, because what the peer sent can still be read. */
    ssize_t sent = sendmsg(to->socket, &message, MSG_NOSIGNAL);
    if (sent < 0 && !descriptor_would_block())
        return report(link, slot, errno, fault);
    if (fell_short(sent, parts, count)) {
        to->writable = false;
        connection_watch(to, to->events | UV_WRITABLE);
    }
    return sent < 0 ? 0 : sent;
}

int64_t tcp_read(roundel_link *link, int peer, int channel, const struct iovec *parts, int count,
                 roundel_fault *fault)
{
    slot *slot = tcp_slot(link, peer, channel);
    struct msghdr message = {.msg_iov = (struct iovec *)parts, .msg_iovlen = (size_t)count};

    if (!is_open(slot))
        return await_opening(link, peer, slot, fault);

    connection *from = slot->connection;
    if (!from->readable && (from->blind_reads == 0 || link->armed))
        return 0;

    ssize_t got = recvmsg(from->socket, &message, 0);
    if (got == 0 || (got < 0 && !descriptor_would_block())) {
        slot->error = got == 0 ? ECONNRESET : errno;
        connection_close(from);
        return report(link, slot, slot->error, fault);
    }
    if (got < 0 && !from->readable) {
        from->blind_reads--;
        link->has_read_blindly = true;
    } else if (got > 0) {
        from->blind_reads =
            got <= SHORT_BYTES && link->size <= MOST_RANKS_READ_BLINDLY ? BLIND_READS : 0;
        link->has_read_blindly = from->blind_reads > 0;
    }
    if (fell_short(got, parts, count)) {
        from->readable = false;
        connection_watch(from, from->events | UV_READABLE);
    }
    return got < 0 ? 0 : got;
}
