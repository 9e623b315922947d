#include "stream.h"

#include <sys/socket.h>

#include "descriptor.h"

void net_stream_close(net_stream *self)
{
    descriptor_close(&self->socket);
}

ssize_t net_stream_write(net_stream *self, const struct iovec *parts, int count)
{
    struct msghdr message = {.msg_iov = (struct iovec *)parts, .msg_iovlen = (size_t)count};
    ssize_t sent = sendmsg(self->socket, &message, MSG_NOSIGNAL);

    return sent < 0 && descriptor_would_block() ? 0 : sent;
}

ssize_t net_stream_read(net_stream *self, const struct iovec *parts, int count)
{
    struct msghdr message = {.msg_iov = (struct iovec *)parts, .msg_iovlen = (size_t)count};
    ssize_t got = recvmsg(self->socket, &message, 0);

    if (got == 0) {
        errno = ECONNRESET;
        return -1;
    }
    return got < 0 && descriptor_would_block() ? 0 : got;
}
