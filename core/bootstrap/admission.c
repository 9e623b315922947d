#include "admission.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "blocking.h"

bool may_be_a_rank(int socket)
{
    endpoint own;

    return endpoint_of_socket(socket, &own) &&
           (own.address.any.sa_family != AF_UNIX || endpoint_user_at(socket) == geteuid());
}

bool send_response(int socket, roundel_status status, const roundel_fault *why, double deadline)
{
    int32_t code = (int32_t)status;
    char message[sizeof why->message] = "";

    if (!send_all(socket, &code, sizeof code, deadline))
        return false;
    if (status == ROUNDEL_OK)
        return true;
    memcpy(message, why->message, strlen(why->message));
    return send_all(socket, message, sizeof message, deadline);
}

bool receive_response(int socket, roundel_fault *response, double deadline)
{
    int32_t code;

    if (!receive_all(socket, &code, sizeof code, deadline))
        return false;
    if (code < ROUNDEL_OK || code > ROUNDEL_ERROR_PROTOCOL) {
        errno = EPROTO;
        return false;
    }
    response->status = (roundel_status)code;
    if (code == ROUNDEL_OK)
        return true;

    bool received = receive_all(socket, response->message, sizeof response->message, deadline);
    response->message[sizeof response->message - 1] = '\0';
    return received;
}
