#include "admission.h"

#include <errno.h>
#include <inttypes.h>
#include <netdb.h>
#include <string.h>
#include <unistd.h>

#include "blocking.h"

roundel_status find_meeting_points(meeting_points *out, const launch *launch, roundel_fault *fault)
{
    struct addrinfo wanted = {.ai_socktype = SOCK_STREAM};
    struct addrinfo *found;
    char word[32];
    text name = TEXT_IN(word);

    memset(out, 0, sizeof *out);
    if (launch->port == 0) {
        text_add(&name, "roundel-%016" PRIx64, launch->job_tag);
        out->items[out->count++] = endpoint_local(word);
        return ROUNDEL_OK;
    }

    text_add(&name, "%d", launch->port);
    int code = getaddrinfo(launch->address, word, &wanted, &found);
    if (code != 0)
        return fail(fault, ROUNDEL_ERROR_INVALID, "MASTER_ADDR=%s: %s",
                    quote(launch->address).string, gai_strerror(code));
    for (const struct addrinfo *each = found; each != NULL && out->count < MAX_MEETING_POINTS;
         each = each->ai_next) {
        endpoint *point = &out->items[out->count++];

        point->length = each->ai_addrlen;
        memcpy(&point->address, each->ai_addr, each->ai_addrlen);
    }
    freeaddrinfo(found);
    return ROUNDEL_OK;
}

bool may_be_a_rank(int socket)
{
    endpoint own;

    return endpoint_of_socket(socket, &own) &&
           (own.address.any.sa_family != AF_UNIX || endpoint_user_at(socket) == geteuid());
}

bool send_verdict(int socket, roundel_status status, const roundel_fault *why, double deadline)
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

bool receive_verdict(int socket, roundel_fault *verdict, double deadline)
{
    int32_t code;

    if (!receive_all(socket, &code, sizeof code, deadline))
        return false;
    if (code < ROUNDEL_OK || code > ROUNDEL_ERROR_PROTOCOL) {
        errno = EPROTO;
        return false;
    }
    verdict->status = (roundel_status)code;
    if (code == ROUNDEL_OK)
        return true;

    bool received = receive_all(socket, verdict->message, sizeof verdict->message, deadline);
    verdict->message[sizeof verdict->message - 1] = '\0';
    return received;
}
