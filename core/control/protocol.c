#include "protocol.h"

#include <string.h>

void put_fault(buffer *out, const roundel_fault *why)
{
    put_number(out, why->status);
    put_blob(out, (blob){why->message, strlen(why->message)});
}

void get_fault(reader *in, roundel_fault *why)
{
    roundel_status status = (roundel_status)get_number(in, ROUNDEL_ERROR_PROTOCOL);
    blob message = get_blob(in, sizeof why->message - 1);

    in->bad |= status == ROUNDEL_OK;
    fault_set(why, status, "%.*s", (int)message.length, (const char *)message.data);
}

void put_close(buffer *out, const roundel_fault *why)
{
    size_t mark = begin_message(out, MESSAGE_CLOSE);

    put_fault(out, why);
    end_message(out, mark);
}
