#include "pmi_variables.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "parse.h"

/* A child that got the variable without the descriptor may have a socket of its own at that
 * number. Nearly every library has those closed on exec, which an inherited one cannot be. */
int launch_pmi_descriptor(void)
{
    const char *given = launch_variable("PMI_FD");
    struct stat facts;
    int64_t number;

    if (given == NULL || !parse_integer(given, 0, INT_MAX, &number) ||
        fstat((int)number, &facts) != 0 || !S_ISSOCK(facts.st_mode) ||
        fcntl((int)number, F_GETFD) != 0)
        return -1;
    return (int)number;
}

pid_t launch_pmi_server(void)
{
    struct ucred maker;
    socklen_t length = sizeof maker;
    int socket = launch_pmi_descriptor();

    return socket >= 0 && getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &maker, &length) == 0
               ? maker.pid
               : 0;
}
