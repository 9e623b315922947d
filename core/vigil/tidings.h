/* What ranks tell each other about themselves, along negotiation's tree.
 *
 *   BEAT       pulse               Both ways, at every tick.
 *   ROLL_CALL  serial [question]   Downwards. Every rank is to report.
 *   REPORT     serial report       Upwards, passed on as it is. */
#ifndef VIGIL_TIDINGS_H
#define VIGIL_TIDINGS_H

#include "negotiation/ledger.h"
#include "negotiation/messages.h"

/* Of one rank, or of all the ranks below one. In seconds. */
typedef struct pulse {
    double longest_wait;
    /* For how long every one has been blocked, with nothing moving. */
    double stuck_for;
    /* For how long nothing has completed or moved on any. Downwards, it is the whole job's. */
    double quiet_for;
} pulse;

/* An operation. Its name ends in a zero byte, and is borrowed. */
typedef struct mention {
    /* 0 for none at all. */
    roundel_collective collective;
    key key;
    bool ordered;
    /* The rest is for one that is pending. */
    bool awaits_verdict;
    double age;
} mention;

/* A rank's part in the operation that a roll call asks about. */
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
    pulse pulse;
    uint64_t operations;
    uint64_t pending;
    /* The oldest first. */
    mention waits[REPORTED_WAITS];
    /* The latest first. */
    mention recent[RECENT_OPERATIONS];
} report;

void put_beat(buffer *out, pulse pulse);
pulse get_beat(reader *in);

void put_roll_call(buffer *out, uint64_t serial, const mention *question);
uint64_t get_roll_call(reader *in, mention *question);

void put_report(buffer *out, uint64_t serial, const report *report);
uint64_t get_report(reader *in, int job_size, report *out);

void describe_mention(text *out, const mention *self);

#endif
