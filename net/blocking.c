#include "blocking.h"

#include <poll.h>
#include <sys/socket.h>

#include "clock.h"
#include "descriptor.h"

bool wait_for_socket(int socket, short events, double deadline)
{
    struct pollfd watched = {.fd = socket, .events = events};
    int ready;

    do
        ready = poll(&watched, 1, clock_milliseconds_until(deadline));
    while (ready < 0 && errno == EINTR);
    if (ready == 0)
        errno = ETIMEDOUT;
    return ready > 0;
}

bool send_all(int socket, const void *data, size_t bytes, double deadline)
{
    for (size_t done = 0; done < bytes;) {
        ssize_t sent = send(socket, (const char *)data + done, bytes - done, MSG_NOSIGNAL);

        if (sent >= 0)
            done += (size_t)sent;
        else if (!descriptor_would_block() || !wait_for_socket(socket, POLLOUT, deadline))
            return false;
    }
    return true;
}

bool receive_all(int socket, void *data, size_t bytes, double deadline)
{
    for (size_t done = 0; done < bytes;) {
        ssize_t got = recv(socket, (char *)data + done, bytes - done, 0);

        if (got == 0)
            errno = ECONNRESET;
        if (got > 0)
            done += (size_t)got;
        else if (!descriptor_would_block() || !wait_for_socket(socket, POLLIN, deadline))
            return false;
    }
    return true;
}
