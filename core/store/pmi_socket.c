#include "pmi_socket.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <poll.h>
#include <string.h>

#include "blocking.h"
#include "clock.h"
#include "descriptor.h"
#include "endpoint.h"
#include "launch/pmi_variables.h"
#include "text.h"

static int duplicate(int socket)
{
    return DESCRIPTOR_FOR_THIS_PROCESS(fcntl(socket, F_DUPFD_CLOEXEC, 0));
}

roundel_status pmi_socket_inherit(bool claims, int *out, roundel_fault *fault)
{
    int given = launch_pmi_descriptor();

    if (given < 0)
        return fail(fault, ROUNDEL_ERROR_INVALID,
                    "PMI_FD=%s is not a socket that this process has inherited; a parent may have "
                    "closed it or used it",
                    quote(launch_variable("PMI_FD")).string);
    *out = duplicate(given);
    if (*out < 0 || (claims && fcntl(given, F_SETFD, FD_CLOEXEC) != 0)) {
        descriptor_close(out);
        return fail_errno(fault, "cannot use PMI_FD=%d", given);
    }
    return ROUNDEL_OK;
}

static roundel_status find_server(endpoint_list *out, roundel_fault *fault)
{
    const char *given = launch_variable("PMI_PORT");
    const char *colon = strrchr(given, ':');
    char host[ADDRESS_BYTES];
    int64_t port;

    if (colon == NULL || !parse_integer(colon + 1, 1, MAX_PORT, &port) ||
        !launch_read_address(host, given, (size_t)(colon - given)))
        return fail(fault, ROUNDEL_ERROR_INVALID, "PMI_PORT=%s: expected HOST:PORT",
                    quote(given).string);

    const char *trouble = endpoint_resolve(out, host, (int)port);
    if (trouble != NULL)
        return fail(fault, ROUNDEL_ERROR_INVALID, "PMI_PORT=%s: %s", quote(given).string, trouble);
    return ROUNDEL_OK;
}

roundel_status pmi_socket_dial(double timeout, int *out, roundel_fault *fault)
{
    endpoint_list points;

    if (find_server(&points, fault) != ROUNDEL_OK)
        return fault->status;
    for (int i = 0; i < points.count; i++) {
        *out = endpoint_dial(&points.items[i]);
        if (*out >= 0 && wait_for_socket(*out, POLLOUT, clock_now() + timeout / points.count) &&
            endpoint_is_connected(*out))
            return ROUNDEL_OK;
        descriptor_close(out);
    }
    return fail_errno(fault, "cannot reach PMI_PORT=%s", quote(launch_variable("PMI_PORT")).string);
}

static bool leads_to(int socket, const endpoint_list *server)
{
    endpoint peer;
    bool does = false;

    if (!endpoint_of_peer(socket, &peer))
        return false;
    for (int i = 0; i < server->count; i++)
        does |= endpoint_same_host(&peer, &server->items[i]) &&
                endpoint_port(&peer) == endpoint_port(&server->items[i]);
    return does;
}

int pmi_socket_borrow(int own)
{
    roundel_fault ignored;
    endpoint_list server;
    DIR *all = find_server(&server, &ignored) == ROUNDEL_OK ? opendir("/proc/self/fd") : NULL;
    int found = -1;

    if (all == NULL)
        return -1;
    for (const struct dirent *each; found < 0 && (each = readdir(all)) != NULL;) {
        int64_t number;

        if (parse_integer(each->d_name, 0, INT_MAX, &number) && number != own &&
            leads_to((int)number, &server))
            found = duplicate((int)number);
    }
    (void)closedir(all);
    return found;
}
