/* The types of message on the control channel. Each user describes its own. */
#ifndef CONTROL_PROTOCOL_H
#define CONTROL_PROTOCOL_H

#include "fault.h"
#include "wire.h"

typedef enum message_type {
    /* negotiation/messages.h */
    MESSAGE_READY = 1,
    MESSAGE_JOIN,
    MESSAGE_TAKE,
    MESSAGE_PLACEHOLDER,
    MESSAGE_RUN,
    MESSAGE_REJECT,
    MESSAGE_JOINED,
    MESSAGE_CLOSE,
    MESSAGE_PROBE,
    MESSAGE_FOUND,
    MESSAGE_READY_WITH_INPUTS,
    MESSAGE_INPUTS,
    MESSAGE_OFFER,
    MESSAGE_WAITED,
    /* watchdog/health_messages.h */
    MESSAGE_HEARTBEAT,
    MESSAGE_HEALTH_QUERY,
    MESSAGE_REPORT,
    MESSAGE_STALL_TIMEOUT,
    /* trace/collector.h */
    MESSAGE_RECORD,
    MESSAGE_CLOCK,
    MESSAGE_EVENTS,
    MESSAGE_RECORDED,
    MESSAGE_LIMIT,

    FIRST_HEALTH_MESSAGE = MESSAGE_HEARTBEAT,
    FIRST_TRACE_MESSAGE = MESSAGE_RECORD
} message_type;

/* The status is never ROUNDEL_OK. */
void put_fault(buffer *out, const roundel_fault *why);
void get_fault(reader *in, roundel_fault *why);

void put_close(buffer *out, const roundel_fault *why);

#endif
