/* What ranks tell each other about themselves, along the control tree.
 *
 *   HEARTBEAT     heartbeat           Both ways, at every tick.
 *   HEALTH_QUERY  serial job question Downwards. Every rank is to report.
 *   REPORT        serial report       Upwards, passed on as it is.
 *   STALL_TIMEOUT microseconds        Upwards. It replaces the job's, and 0 is no limit. */
#ifndef WATCHDOG_HEALTH_MESSAGES_H
#define WATCHDOG_HEALTH_MESSAGES_H

#include "control/protocol.h"
#include "metrics.h"
#include "negotiation/op_tracker.h"

/* Of one rank, or of all the ranks below one. In seconds. */
typedef struct heartbeat {
    double longest_wait;
    /* For how long every one has been blocked, with nothing moving. */
    double stuck_for;
    /* For how long nothing has completed or moved on any. Downwards, it is the whole job's. */
    double quiet_for;
} heartbeat;

/* An operation. Its name ends in a zero byte, and is borrowed. */
typedef struct op_ref {
    /* 0 for none at all. */
    roundel_collective collective;
    key key;
    bool ordered;
    /* The rest is for one that is pending. */
    bool awaits_response;
    double age;
} op_ref;

/* A rank's part in the operation that a health query asks about. */
typedef enum answer {
    ANSWER_NONE,
    ANSWER_HAS_IT,
    ANSWER_LACKS_IT
} answer;

enum {
    REPORTED_WAITS = 3
};

typedef struct report {
    int rank;
    int process;
    bool is_blocked;
    answer answer;
    heartbeat heartbeat;
    uint64_t operations;
    uint64_t pending;
    /* The oldest first. */
    op_ref waits[REPORTED_WAITS];
    /* The latest first. */
    op_ref recent[RECENT_OPERATIONS];
    /* Only the place and the counters travel. */
    metrics metrics;
} report;

void put_heartbeat_message(buffer *out, heartbeat heartbeat);
heartbeat get_heartbeat(reader *in);

void put_health_query(buffer *out, uint64_t serial, uint32_t job, const op_ref *question);
uint64_t get_health_query(reader *in, uint32_t *job, op_ref *question);

void put_report(buffer *out, uint64_t serial, const report *report);
uint64_t get_report(reader *in, int job_size, report *out);

void put_stall_timeout(buffer *out, double seconds);
double get_stall_timeout(reader *in);

void describe_op_ref(text *out, const op_ref *self);

#endif
