/* The interface between Roundel's core and whatever moves its bytes.
 *
 * A transport opens one link for each group, and the link reaches any number of peers. One for
 * host memory moves ordered bytes, and may also run whole collectives. The core calls a link from
 * one thread at a time, though not always the same one. Unless its comment says otherwise, a call
 * does not block, and keeps no pointer to the caller's memory once it has returned.
 *
 * A call that returns int and takes a fault gives 1 if it is done, 0 to be made again later, or -1
 * with the fault. Structs grow as in roundel.h, so check the `struct_size` of one that the core
 * gives before you read a field that is newer than the oldest library that you support. */
#ifndef ROUNDEL_TRANSPORT_H
#define ROUNDEL_TRANSPORT_H

#include <roundel/roundel.h>

#include <sys/uio.h>

#ifdef __cplusplus
extern "C" {
#endif

#define ROUNDEL_TRANSPORT_ABI 1

#define ROUNDEL_JOB_ID_BYTES 16
#define ROUNDEL_KEY_BYTES 32

/* Why a call failed. The callee fills in both fields, and leaves them alone on success. */
typedef struct roundel_fault {
    roundel_status status;
    char message[1020];
} roundel_fault;

/* What a rank publishes so that its peers can reach it. The content is the transport's own. */
typedef struct roundel_card {
    unsigned char bytes[128];
} roundel_card;

/* Each pair of ranks has several channels, ordered separately, so that control never queues behind
 * data. All but this one carry data. */
#define ROUNDEL_CONTROL_CHANNEL 0

/* Each is defined by the transport. */
typedef struct roundel_link roundel_link;
typedef struct roundel_meeting roundel_meeting;
typedef struct roundel_fence roundel_fence;

typedef struct roundel_link_config {
    size_t struct_size;
    int rank;
    int size;
    int channels;
    /* Each rank's host, numbered from 0 in order of their lowest ranks. */
    const int *hosts;
    /* ROUNDEL_JOB_ID_BYTES random bytes, which tell this job from any other. They are no secret.
     * NULL for a device's link, which has no channels either, and is not connected. */
    const unsigned char *job_id;
    /* The numeric IP address on which peers can reach this rank. "" if it is not known. */
    const char *address;
    /* Seconds after which a peer that cannot be reached counts as lost. */
    double timeout;
    /* Seconds that peers may take to set something up. */
    double start_timeout;
    /* If this transport formed the job. It outlives the link. */
    roundel_meeting *meeting;
    /* The ordinal, for a device's link. */
    int device;
    /* ROUNDEL_KEY_BYTES that only this job's ranks know. A peer has to prove that it knows them
     * before it is listened to. Never send them. NULL for a device's link. */
    const unsigned char *key;
    /* The ports that it may listen on. Zeros allow any. */
    int first_port;
    int last_port;
    /* Seconds for which work may wait for ranks that are alive. It may be infinite. */
    double stall_timeout;
    /* What window() should at least give, to keep the longest path between hosts full. */
    size_t least_window;
    /* Nonzero if what goes to other hosts has to be encrypted and authenticated, and if what stays
     * within a host has to be too. */
    int encrypts;
    int encrypts_locally;
    /* How many connections a channel to another host should use, and how many threads may help
     * with encryption. */
    int connections;
    int encryption_threads;
} roundel_link_config;

/* Part of a tensor. Without data, an input is the reduction's neutral value and an output is
 * dropped. */
typedef struct roundel_piece {
    void *data;
    int64_t bytes;
} roundel_piece;

/* The core's arithmetic, for a reduction in host memory. Elements are loaded as partial values,
 * combined, and stored. Any thread, and any alignment. A target may be exactly a source. */
typedef struct roundel_arithmetic roundel_arithmetic;
struct roundel_arithmetic {
    size_t struct_size;
    size_t element_bytes;
    /* Of a partial value. The dtype is 0 if there is none that wide. */
    size_t bytes;
    roundel_dtype dtype;
    /* Nonzero if an input is a partial value as it stands, and if a partial value is an output. */
    int loads_plainly;
    int stores_plainly;
    /* A NULL input gives neutral values. */
    void (*load)(const roundel_arithmetic *self, void *partial, const void *input, int64_t count);
    void (*combine)(const roundel_arithmetic *self, void *partial, const void *left,
                    const void *right, int64_t count);
    void (*store)(const roundel_arithmetic *self, void *output, const void *partial, int64_t count);
};

/* One collective over a batch of tensors. Teams that share a rank run their tasks in one order. */
typedef struct roundel_task {
    size_t struct_size;
    /* An all-reduce, reduce, reduce-scatter, broadcast, all-gather or all-to-all. */
    roundel_collective collective;

    /* Stands for the same members until forget(). The whole job's is 0. */
    uint64_t team;
    const int *members;
    int member_count;
    /* Places among the members. */
    int own;
    int root;
    /* For a device's team: what invite() wrote on its first member. */
    const roundel_card *invitation;

    /* Rows of `width` pieces. There is a row for each member in the inputs of a reduce-scatter and
     * an all-to-all, and in the outputs of an all-gather and an all-to-all, and otherwise one. A
     * piece is as long where it is sent as where it arrives. */
    size_t width;
    const roundel_piece *inputs;
    const roundel_piece *outputs;

    /* For reductions. Factors are never 0, and only a device's task has a wire dtype. */
    roundel_dtype dtype;
    roundel_dtype wire_dtype;
    roundel_reduction reduction;
    double prescale;
    double postscale;
    const roundel_arithmetic *arithmetic;

    /* A device's task begins after all of these. */
    roundel_fence *const *fences;
    size_t fence_count;
    /* ROUNDEL_WORKSPACE_BYTES that a device's task may use, or NULL. */
    void *workspace;
} roundel_task;

/* What a transport for CUDA memory adds. Its link is opened when a rank first submits such a
 * tensor, without the other ranks. Its card tells its device from every other in the job. */
typedef struct roundel_device {
    size_t struct_size;

    /* These four are for any thread at any time. */

    /* Refuses a buffer that is not in this link's device memory. */
    roundel_status (*check)(roundel_link *link, const void *data, roundel_fault *fault);
    /* A fence at `event` or, if that is NULL, after the work that is now on `stream`. */
    roundel_status (*fence)(roundel_link *link, void *stream, void *event, roundel_fence **out,
                            roundel_fault *fault);
    void (*unfence)(roundel_link *link, roundel_fence *fence);
    /* Makes `stream` wait for the first `tasks` tasks, all of which run() has accepted, also
     * if it then reports a failure. It is needed only beside run(), as is finished(). */
    roundel_status (*hold)(roundel_link *link, void *stream, int64_t tasks, roundel_fault *fault);

    /* How many of the tasks that run() accepted have finished, or -1 with a fault. */
    int64_t (*finished)(roundel_link *link, roundel_fault *fault);
    /* These copy one row of inputs to one of outputs, from the device to the host and back. They
     * are repeated as run() is, and are done when the data has arrived. */
    int (*download)(roundel_link *link, const roundel_task *task, roundel_fault *fault);
    int (*upload)(roundel_link *link, const roundel_task *task, roundel_fault *fault);

    /* The rest is needed only beside run(). */

    /* Whether run() takes tasks of this collective, dtypes, reduction and factors. */
    int (*serves)(const roundel_task *task);
    /* Writes what a new team's members need in order to meet. Repeated as run() is. */
    int (*invite)(roundel_link *link, roundel_card *invitation, roundel_fault *fault);

    /* Ranges for a profiler, from any thread; or both NULL. 0 is no range. */
    uint64_t (*begin_range)(const char *name);
    void (*end_range)(uint64_t range);

    /* Nonzero if run() also takes a send or a receive between two members of a team that has run a
     * task before. Its `root` is the peer, and the other members get no task. */
    int sends;
    /* Sets `memory->data` to that many bytes of host memory for download() and upload(), which last
     * until close(). It is called once, and repeated as run() is. May be NULL. */
    int (*pin)(roundel_link *link, roundel_piece *memory, roundel_fault *fault);
} roundel_device;

typedef struct roundel_transport {
    size_t struct_size;
    int abi;
    const char *name;
    /* Nonzero if it reaches only the ranks of its own host. */
    int local_only;
    /* Nonzero if no descriptor tells of bytes. The core then polls it while it expects any, less
     * often the longer it waits, and sends control through shared memory where it can. */
    int polls;
    /* NULL for host memory. */
    const roundel_device *device;

    /* Forming a job, for a transport that knows its own ranks; otherwise all NULL. They block. */

    /* `context` is the config's `mpi_comm`. `*size` comes in as what a launcher has said, or 0. */
    roundel_status (*meet)(const void *context, double timeout, int *rank, int *size,
                           roundel_meeting **out, roundel_fault *fault);
    /* Gives every rank every rank's record. */
    roundel_status (*share)(roundel_meeting *meeting, const void *record, size_t bytes,
                            void *records, roundel_fault *fault);
    void (*leave)(roundel_meeting *meeting);

    /* Setting up. All ranks learn the outcome of each stage before any begins the next, so a
     * stage never has to wait for a peer. */

    /* Says whether the transport can work on this machine. If so, it may describe itself in the
     * fault's message. */
    roundel_status (*probe)(roundel_fault *fault);
    /* Creates the link and writes this rank's card. A failure leaves nothing to close. */
    roundel_status (*open)(const roundel_link_config *config, roundel_card *card,
                           roundel_link **out, roundel_fault *fault);
    /* Called with every rank's card, for each round from 0 to `connect_rounds` - 1. */
    roundel_status (*connect)(roundel_link *link, const roundel_card *cards, int round,
                              roundel_fault *fault);
    int connect_rounds;
    /* Frees the link, and may block. Peers still get what was written, and then find this rank
     * lost. */
    void (*close)(roundel_link *link);
    /* The bytes of data that a rank should have under way on a channel. It sets the chunk size. */
    size_t (*window)(const roundel_link *link);
    /* The bytes of staging memory that this rank holds. May be NULL. */
    size_t (*footprint)(const roundel_link *link);

    /* Ordered bytes. Each returns how many it moved, 0 if it would have to wait, or -1 with a
     * fault. A lost peer is reported by read() only after everything that it sent, and then every
     * time. The core adds the peer's rank and host to a fault's message. `count` is at most 1,024,
     * and a part may be empty. */

    int64_t (*write)(roundel_link *link, int peer, int channel, const struct iovec *parts,
                     int count, roundel_fault *fault);
    int64_t (*read)(roundel_link *link, int peer, int channel, const struct iovec *parts, int count,
                    roundel_fault *fault);
    /* Zero while bytes that were written need more calls of poll() to leave. May be NULL. */
    int (*flushed)(const roundel_link *link, int channel);

    /* Only for the built-in shared memory. A module leaves it NULL. */
    const struct roundel_mapping *mapping;

    /* Whole collectives, which are optional. There is one task at a time, and the core repeats a
     * call until it gives 1 or -1. Until then, the link may use the task and its buffers. */

    /* Done once the outputs are written or, for a device, once the device has been given it. */
    int (*run)(roundel_link *link, const roundel_task *task, roundel_fault *fault);
    /* Frees what it holds for a team, if anything. */
    int (*forget)(roundel_link *link, uint64_t team, roundel_fault *fault);
    /* The group has failed. Blocks for up to a second, to let tasks finish or else to stop them,
     * and a device's link until nothing more can touch their buffers. No call has to wait
     * afterwards. It is needed beside run() or a device, and any other link
     * may have it. */
    void (*halt)(roundel_link *link);

    /* Waiting. To sleep, the core calls arm(), tries all its work once more, calls poll(), and
     * blocks on the descriptor if none of that made progress. It calls disarm() afterwards. */

    /* Does background work. Nonzero if a call that had to wait may now succeed. May be NULL. */
    int (*poll)(roundel_link *link);
    /* Returns a descriptor that turns readable when a call that had to wait may succeed, or -1.
     * May be NULL if it `polls`, and has neither run() nor a device. */
    int (*arm)(roundel_link *link);
    /* May be NULL. */
    void (*disarm)(roundel_link *link);

    /* The group has lost a rank, so a connection that breaks is not worth restoring any more. May
     * be NULL. */
    void (*stop_reconnecting)(roundel_link *link);
    /* The core will not use that peer again, so flushed() no longer waits for it. Only a link to
     * reduction servers needs it. */
    void (*disconnect)(roundel_link *link, int peer);
} roundel_transport;

/* What a module exports. The core never unloads one. */
ROUNDEL_API extern const roundel_transport roundel_module;

#ifdef __cplusplus
}
#endif

#endif
