/* What the parts of the NCCL double share. Ranks talk over Unix sockets that have no files. */
#ifndef DOUBLES_COMMUNICATOR_H
#define DOUBLES_COMMUNICATOR_H

#include "runtime.h"

#pragma GCC visibility push(default)
#include <nccl.h>
/* nccl.h gives these no prototypes. */
ncclResult_t ncclGroupStart(void);
ncclResult_t ncclGroupEnd(void);
#pragma GCC visibility pop

enum {
    /* How often a thread that waits for a peer looks whether it has been aborted. */
    ABORT_POLL_MILLISECONDS = 5
};

/* Between two ranks, each of these keeps an order of its own. */
typedef enum channel {
    CHANNEL_COLLECTIVES,
    CHANNEL_UPWARD,
    CHANNEL_DOWNWARD,
    CHANNELS
} channel;

typedef struct peer {
    int process;
    int device;
    unsigned host;
    int sockets[CHANNELS];
} peer;

typedef enum call_kind {
    ALL_REDUCE,
    REDUCE,
    BROADCAST,
    ALL_GATHER,
    REDUCE_SCATTER,
    SEND,
    RECEIVE
} call_kind;

/* What the two ends of a channel must agree on. */
typedef struct signature {
    size_t count;
    call_kind kind;
    ncclDataType_t dtype;
    ncclRedOp_t reduction;
    int root;
    /* How many collectives come before this one in its group. */
    int place;
} signature;

typedef struct call {
    signature signature;
    int peer;
    const char *input;
    char *output;
    size_t input_bytes;
    size_t output_bytes;
} call;

/* Counts how often two devices' work together has changed from one communicator to another. */
typedef struct turn {
    /* Ranks may abort at different points, so turns are compared only between aborts. */
    int aborts;
    int changes;
} turn;

/* A group's calls, which run as one task of a stream. */
typedef struct launch {
    ncclComm_t comm;
    queue *stream;
    call *calls;
    int count;
    /* One for each rank. */
    turn *turns;
} launch;

struct ncclComm {
    handle handle;
    ncclUniqueId id;
    int rank;
    int size;
    int device;
    bool blocking;
    peer *peers;

    /* These belong to the thread that has entered. */
    pthread_t bootstrap_thread;
    bool is_bootstrapping;
    bool finalized;
    int polls_left;
    launch *waiting;
    mark last_launch;
    ncclComm_t next_aborted;

    _Atomic bool formed;
    _Atomic bool aborted;
    _Atomic ncclResult_t error;
    const char *_Atomic explanation;

    /* Under `communicators_lock`. */
    const char *entered_by;
    bool linked;
    bool exchanging;
};

/* communicator.c */

extern pthread_mutex_t communicators_lock;

/* Keeps an error, which every later call on the communicator gives. */
void latch(ncclComm_t self, ncclResult_t error, const char *explanation);
const char *call_name(call_kind kind);
void launch_free(launch *self);

/* lifecycle.c */

/* Brackets a call that may not be made while another is in progress. Gives any latched error. */
ncclResult_t enter(ncclComm_t self, const char *call);
ncclResult_t leave(ncclComm_t self, ncclResult_t result);
/* Takes the launch, and puts it on its stream now or after some polls. */
ncclResult_t submit(launch *work);
void begin_abort(ncclComm_t self);
void finish_abort(ncclComm_t self);

/* bootstrap.c */

/* A thread's function: connects a communicator's ranks, and then sets `formed`. */
void *bootstrap(void *communicator);
void close_links(ncclComm_t self);

/* order.c */

void take_turns(launch *work);
void forget_turns(ncclComm_t self);

/* Goes before each call's data, in both directions. */
typedef struct header {
    signature signature;
    turn turn;
} header;

void check_match(const launch *work, int rank, const header *ours, const header *theirs);
/* For a launch that is kept waiting: looks whether that rank waits on another communicator. */
void check_for_crossing(const launch *work, int rank);

/* exchange.c */

/* Bytes to and from one rank, for one call. */
typedef struct transfer {
    int rank;
    channel channel;
    header ours;
    header theirs;
    const char *outgoing;
    char *incoming;
    size_t outgoing_bytes;
    size_t incoming_bytes;
    /* These count the header too. */
    size_t sent;
    size_t received;
} transfer;

/* Returns false only once the communicator has been aborted. */
bool exchange(const launch *work, transfer *transfers, int count);

/* collectives.c */

/* A stream's task. */
void run_launch(void *work);

/* arithmetic.c */

/* 0 for a type that the double lacks. */
size_t element_bytes(ncclDataType_t dtype);
void reduce(const signature *how, char *out, const char *const *parts, int part_count);

#endif
