#include "rendezvous.h"

#include <arpa/inet.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

/* The socket is bound but never listens. Rank 0 can then listen on the same port, as both set
 * SO_REUSEADDR, and there is no moment at which the port is free. */
roundel_status rendezvous_reserve(rendezvous *place, roundel_fault *fault)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t length = sizeof address;
    int on = 1;

    place->socket = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (place->socket < 0 ||
        setsockopt(place->socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
        bind(place->socket, (struct sockaddr *)&address, length) != 0 ||
        getsockname(place->socket, (struct sockaddr *)&address, &length) != 0)
        return fail_errno(fault, "cannot reserve a port on 127.0.0.1");
    place->port = ntohs(address.sin_port);
    return secret_invent(&place->secret) ? ROUNDEL_OK : fail_errno(fault, "cannot make a secret");
}

void rendezvous_release(rendezvous *place)
{
    if (place->socket >= 0)
        close(place->socket);
    place->socket = -1;
}

static bool export_number(const char *name, int value)
{
    char digits[16];

    snprintf(digits, sizeof digits, "%d", value);
    return setenv(name, digits, 1) == 0;
}

roundel_status rendezvous_export(const rendezvous *place, int rank, int size, roundel_fault *fault)
{
    if (export_number("RANK", rank) && export_number("WORLD_SIZE", size) &&
        export_number("LOCAL_RANK", rank) && export_number("LOCAL_WORLD_SIZE", size) &&
        export_number("MASTER_PORT", place->port) && setenv("MASTER_ADDR", "127.0.0.1", 1) == 0 &&
        setenv("ROUNDEL_SECRET", place->secret.string, 1) == 0)
        return ROUNDEL_OK;
    return fail_errno(fault, "cannot set the environment");
}
