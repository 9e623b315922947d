#include "star.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "macros.h"

bool star_init(star *self, int rank, int size)
{
    *self = (star){rank, size, calloc((size_t)size, sizeof(record_stream))};
    for (int i = 0; self->streams != NULL && i < size; i++)
        self->streams[i] = record_stream_over(NET_STREAM_CLOSED);
    return self->streams != NULL;
}

void star_close(star *self)
{
    for (int i = 0; self->streams != NULL && i < self->size; i++)
        record_stream_close(&self->streams[i]);
    free(self->streams);
    self->streams = NULL;
}

void star_attach(star *self, int rank, net_stream stream)
{
    record_stream_close(&self->streams[rank]);
    record_stream_attach(&self->streams[rank], stream);
}

bool star_send(record_stream *to, roundel_status status, const roundel_fault *why, blob payload,
               double deadline)
{
    unsigned char code = (unsigned char)status;
    blob parts[] = {{&code, sizeof code},
                    status == ROUNDEL_OK ? payload : (blob){why->message, strlen(why->message)}};

    return record_stream_send(to, parts, COUNT_OF(parts), deadline);
}

bool star_receive(record_stream *from, roundel_fault *outcome, void *payload, size_t bytes,
                  double deadline)
{
    reader record;

    if (!record_stream_receive(from, &record, deadline))
        return false;

    roundel_status status = (roundel_status)get_number(&record, ROUNDEL_ERROR_PROTOCOL);
    blob rest = get_rest(&record);
    if (record.bad || (status == ROUNDEL_OK && rest.length != bytes)) {
        errno = EPROTO;
        return false;
    }
    outcome->status = status;
    if (status != ROUNDEL_OK)
        fault_set(outcome, status, "%.*s", (int)rest.length, (const char *)rest.data);
    else if (bytes > 0)
        memcpy(payload, rest.data, bytes);
    return true;
}

roundel_status star_report_loss(const topology *topology, int rank, roundel_fault *fault)
{
    int code = errno;

    if (code == ENOMEM)
        return fail_no_memory(fault);

    text out = TEXT_IN(fault->message);
    text_add(&out, "lost %s while the job was forming", topology_label(topology, rank).string);
    text_add_errno(&out, code);
    return fault->status = ROUNDEL_ERROR_PEER_LOST;
}
