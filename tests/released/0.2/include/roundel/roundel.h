/* Roundel: collective communication for data-parallel training.
 *
 * Every rank hands in named tensors, from any thread and in any order. A tensor is reduced once
 * all ranks have handed in its name.
 *
 * A struct that starts with `struct_size` grows only at its end. Set that field to sizeof the
 * struct and leave the fields that you do not need at zero, which selects their defaults.
 * An operation's `collective` and `dtype` have none. Any other struct does not grow.
 * Enumerations gain values; the RESERVED one is never used, and makes room for those in C++.
 *
 * Unless its comment says otherwise, a function keeps no pointer to the caller's memory, and one
 * that fails has changed nothing and has set roundel_last_error(). One that blocks refuses to run
 * in a callback. A forked child may ask about its parent's group, but cannot act on it. */
#ifndef ROUNDEL_H
#define ROUNDEL_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define ROUNDEL_API __attribute__((visibility("default")))

#define ROUNDEL_VERSION_MAJOR 0
#define ROUNDEL_VERSION_MINOR 2
#define ROUNDEL_VERSION_PATCH 0

#define ROUNDEL_MAX_RANKS 65536
#define ROUNDEL_MAX_NAME_LENGTH 4096
#define ROUNDEL_MAX_DIMENSIONS 32
#define ROUNDEL_MAX_PENDING 1048576
#define ROUNDEL_MAX_GROUPED 16384
#define ROUNDEL_WORKSPACE_BYTES (64 << 20)

/* Errors */

typedef enum roundel_status {
    ROUNDEL_OK = 0,
    ROUNDEL_ERROR_INVALID = 1,   /* A bad argument, option or launcher variable. */
    ROUNDEL_ERROR_MISMATCH = 2,  /* Ranks disagree about one tensor. The group carries on. */
    ROUNDEL_ERROR_DUPLICATE = 3, /* The name is still pending here. The group carries on. */
    ROUNDEL_ERROR_PEER_LOST = 4, /* A rank died or cannot be reached. The group has failed. */
    ROUNDEL_ERROR_SHUTDOWN = 5,  /* A rank has shut the group down. */
    ROUNDEL_ERROR_TIMEOUT = 6,   /* A rank froze, or kept the others waiting too long. */
    ROUNDEL_ERROR_NO_MEMORY = 7,
    ROUNDEL_ERROR_SYSTEM = 8,       /* A system call failed. */
    ROUNDEL_ERROR_PROTOCOL = 9,     /* A peer sent something that this version cannot accept. */
    ROUNDEL_ERROR_NOT_STARTED = 10, /* For plugins: the process's shared group is not running. */
    ROUNDEL_ERROR_CHANGING = 11,    /* An elastic job has ranks to admit or to let go. */
    ROUNDEL_ERROR_DISMISSED = 12,   /* This process is no part of the elastic job any more. */
    ROUNDEL_STATUS_RESERVED = INT32_MAX
} roundel_status;

/* Explains the last failure that a Roundel function returned on this thread. The text is one
 * line that starts with "roundel: ", and stays valid until the next failure on this thread. ""
 * before the first. */
ROUNDEL_API const char *roundel_last_error(void);

/* The version of the library that is running, as "MAJOR.MINOR.PATCH". Static. Any thread. */
ROUNDEL_API const char *roundel_version(void);

/* Groups */

/* This process's membership of a job. A process may hold several. */
typedef struct roundel_group roundel_group;

typedef enum roundel_log_level {
    ROUNDEL_LOG_WARNING = 1,
    ROUNDEL_LOG_INFO = 2,
    ROUNDEL_LOG_LEVEL_RESERVED = INT32_MAX
} roundel_log_level;

/* Takes one line that ROUNDEL_LOG lets through. It starts with "roundel: ", has no line break, and
 * lives until this returns. This runs on any thread, under the rules of a roundel_callback. */
typedef void (*roundel_logger)(roundel_log_level level, const char *line, void *user);

/* A key-value store that all ranks see, such as Gloo's or PyTorch's. Rank 0 sets one key to a line
 * of text, and the others get it until that leads them to rank 0. These run only in roundel_init(),
 * on its thread, and give -1 if they fail. A setter otherwise gives 0. A getter gives 1 with the
 * value as a string, for which there is always room, or 0 if the key is not set yet. */
typedef int (*roundel_store_setter)(const char *key, const char *value, void *user);
typedef int (*roundel_store_getter)(const char *key, char *value, size_t capacity, void *user);

typedef struct roundel_config {
    size_t struct_size;
    /* With `size` at zero, both come from the launcher's variables. Only then does a
     * ROUNDEL_MIN_RANKS or ROUNDEL_SERVERS in the environment count, and for one group at a time.
     */
    int rank;
    int size;
    /* Where rank 0 listens while the job forms. The defaults are MASTER_ADDR and MASTER_PORT. */
    const char *master_addr;
    int master_port;
    /* "ROUNDEL_NAME=value" strings, ending in NULL. They take precedence over the environment. */
    const char *const *options;
    /* Points to an MPI_Comm, whose ranks then form the job. Roundel works on a duplicate. */
    const void *mpi_comm;
    /* Replaces standard error, until roundel_shutdown() returns. */
    roundel_logger logger;
    void *logger_user;
    /* Where the ranks meet, instead of at an address. */
    roundel_store_setter store_set;
    roundel_store_getter store_get;
    void *store_user;
} roundel_config;

/* Joins the job, and returns once all ranks have. `config` may be NULL. A process that no launcher
 * started is a job of one. The group is the caller's until roundel_shutdown(). On failure `*out` is
 * NULL and nothing is left to release. Any thread. */
ROUNDEL_API roundel_status roundel_init(const roundel_config *config, roundel_group **out);

/* Ends the group for every rank, and frees it whatever the result. Operations that are under way
 * finish first; the rest fail with ROUNDEL_ERROR_SHUTDOWN. Threads in roundel_wait()
 * return, and requests remain valid until they are waited for. No other call may use `group`
 * during or after this one. NULL is ignored. Any thread; but from a callback, it fails and frees
 * nothing. It fails only for what goes wrong in it, and not for a group that had ended before. */
ROUNDEL_API roundel_status roundel_shutdown(roundel_group *group);

/* This rank's place in the job, and among the ranks on its host. Containers that were given
 * different GPUs count apart. In an elastic job the local rank never changes, so it may be at or
 * above the local size. -1 for NULL. Any thread. */
ROUNDEL_API int roundel_rank(const roundel_group *group);
ROUNDEL_API int roundel_size(const roundel_group *group);
ROUNDEL_API int roundel_local_rank(const roundel_group *group);
ROUNDEL_API int roundel_local_size(const roundel_group *group);

/* Process sets */

/* The set of all ranks, which always exists. */
#define ROUNDEL_ALL_RANKS 0

/* Makes a set of `count` different ranks, given in any order, and writes its id, which is the same
 * on all ranks and is never used again. Every rank of the job calls it, member or not, and all add
 * and remove sets in the same order. It blocks until they have. If they differ, or one gives a bad
 * rank, it fails on all and the group carries on. One thread at a time. */
ROUNDEL_API roundel_status roundel_add_process_set(roundel_group *group, const int *ranks,
                                                   int count, int *id);

/* Likewise for every rank. Operations on the set that are not yet under way fail. It is
 * refused while any rank has ordered operations pending on the set. */
ROUNDEL_API roundel_status roundel_remove_process_set(roundel_group *group, int id);

/* Operations */

/* A row is one step along a tensor's first dimension. The members are the ranks of the operation's
 * process set, in ascending order. */
typedef enum roundel_collective {
    ROUNDEL_ALLREDUCE = 1,
    ROUNDEL_BROADCAST = 2,
    ROUNDEL_BARRIER = 3,
    /* Every member gets all members' rows. They may give different numbers of them. */
    ROUNDEL_ALLGATHER = 4,
    /* Each member deals out its rows by `splits`, and gets those that were dealt to it. */
    ROUNDEL_ALLTOALL = 5,
    /* Each member gets its share of the reduced rows. The first `rows % members` get one more. */
    ROUNDEL_REDUCE_SCATTER = 6,
    /* Only `root` gets the result, and needs an output. */
    ROUNDEL_REDUCE = 7,
    /* A send of `input` matches its peer's receive into `output` of the same name and shape. */
    ROUNDEL_SEND = 8,
    ROUNDEL_RECEIVE = 9,
    /* Sums or averages the rows of a table that `indices` names. Needs `allocate`. */
    ROUNDEL_SPARSE_ALLREDUCE = 10,
    /* Stands in for this rank in the others' operations, and completes when all members have
     * joined. `output` is NULL, or an int that gets the last rank to join. */
    ROUNDEL_JOIN = 11,
    /* Completes once a rank has a send to this one that no receive matches, and whose name starts
     * with `name`. `output` is an int that gets that rank. No other rank takes part. */
    ROUNDEL_PROBE = 12,
    ROUNDEL_COLLECTIVE_RESERVED = INT32_MAX
} roundel_collective;

/* X(constant, value, name, bytes) */
#define ROUNDEL_DTYPE_MAP(X)                                                                       \
    X(ROUNDEL_INT8, 1, "int8", 1)                                                                  \
    X(ROUNDEL_UINT8, 2, "uint8", 1)                                                                \
    X(ROUNDEL_INT16, 3, "int16", 2)                                                                \
    X(ROUNDEL_UINT16, 4, "uint16", 2)                                                              \
    X(ROUNDEL_INT32, 5, "int32", 4)                                                                \
    X(ROUNDEL_UINT32, 6, "uint32", 4)                                                              \
    X(ROUNDEL_INT64, 7, "int64", 8)                                                                \
    X(ROUNDEL_UINT64, 8, "uint64", 8)                                                              \
    X(ROUNDEL_FLOAT16, 9, "float16", 2)                                                            \
    X(ROUNDEL_BFLOAT16, 10, "bfloat16", 2)                                                         \
    X(ROUNDEL_FLOAT32, 11, "float32", 4)                                                           \
    X(ROUNDEL_FLOAT64, 12, "float64", 8)                                                           \
    X(ROUNDEL_BOOL, 13, "bool", 1)

/* X(constant, value, name) */
#define ROUNDEL_REDUCTION_MAP(X)                                                                   \
    X(ROUNDEL_SUM, 0, "sum")                                                                       \
    X(ROUNDEL_AVERAGE, 1, "average")                                                               \
    X(ROUNDEL_MIN, 2, "min")                                                                       \
    X(ROUNDEL_MAX, 3, "max")                                                                       \
    X(ROUNDEL_PRODUCT, 4, "product")                                                               \
    X(ROUNDEL_ADASUM, 5, "adasum")

#define ROUNDEL_ENUMERATOR(constant, value, ...) constant = (value),
typedef enum roundel_dtype {
    ROUNDEL_DTYPE_NONE = 0,
    ROUNDEL_DTYPE_RESERVED = INT32_MAX,
    ROUNDEL_DTYPE_MAP(ROUNDEL_ENUMERATOR)
} roundel_dtype;
typedef enum roundel_reduction {
    ROUNDEL_REDUCTION_RESERVED = INT32_MAX,
    ROUNDEL_REDUCTION_MAP(ROUNDEL_ENUMERATOR)
} roundel_reduction;
#undef ROUNDEL_ENUMERATOR

typedef enum roundel_memory {
    ROUNDEL_MEMORY_HOST = 0,
    ROUNDEL_MEMORY_CUDA = 1,
    ROUNDEL_MEMORY_RESERVED = INT32_MAX
} roundel_memory;

/* Runs once, when nothing touches the operation's buffers any more, on the coordinator thread or
 * on a thread inside a blocking Roundel call. `message` is "" on success and lives until the
 * callback returns. It may submit; it must not block, and Roundel's blocking calls refuse to. */
typedef void (*roundel_callback)(roundel_status status, const char *message, void *user);

typedef enum roundel_result {
    ROUNDEL_RESULT_VALUES = 0,
    /* A sparse all-reduce's row numbers: int64, ascending, each once. */
    ROUNDEL_RESULT_INDICES = 1,
    ROUNDEL_RESULT_RESERVED = INT32_MAX
} roundel_result;

/* Provides memory for a result, once its shape is known. It runs at most once for each result,
 * under the same rules as a callback, and the memory stays the caller's whatever happens. Unless
 * `bytes` is 0, NULL fails the operation on this rank, which receives into memory of its own. */
typedef void *(*roundel_allocator)(roundel_result result, const int64_t *shape, int dimensions,
                                   size_t bytes, void *user);

/* A collective ignores `root`, `peer` and `reduction` if it has none. Any other field that does not
 * apply to its tensor has to be zero. */
typedef struct roundel_op {
    size_t struct_size;

    /* What to do, and with whom */

    roundel_collective collective;
    int process_set;
    /* Matches this operation with the other ranks'. Those with NULL or "" match by their order.
     * Names that start with "roundel_" are reserved. */
    const char *name;
    /* The rank, in the whole job, that a broadcast copies from or a reduce delivers to. */
    int root;
    /* The other end of a send or a receive. These ignore `process_set`. */
    int peer;

    /* The tensor */

    /* The same pointer for work in place; otherwise they must not overlap. Any alignment will do.
     * A broadcast reads `input` on the root alone. */
    const void *input;
    void *output;
    /* Elements. With a shape, it may be left at zero; without one, zero is an empty tensor. */
    int64_t count;
    /* Optional, and compared across ranks. Without it the shape is [count]. */
    const int64_t *shape;
    /* The entries in `shape`. A scalar has 0, a count of 1, and any `shape` but NULL. */
    int dimensions;
    roundel_dtype dtype;

    /* Reductions */

    roundel_reduction reduction;
    /* float16, bfloat16 or int8, for a sum or average of float32 to travel as. int8 goes in blocks
     * of 64 values that share a scale. */
    roundel_dtype wire_dtype;
    /* Factors for each rank's input and for the result. Zero means 1. */
    double prescale;
    double postscale;

    /* Rows. These arrays are buffers like `input` and `output`, and are not copied. */

    /* Replaces `output` for an all-gather, all-to-all, reduce-scatter or sparse all-reduce. Without
     * it, an all-gather must bring `members` times this rank's rows, and an all-to-all as many as
     * it sends. */
    roundel_allocator allocate;
    /* For each row of a sparse all-reduce's input, its number in a table of `table_rows`. They may
     * repeat, and come in any order. */
    const int64_t *indices;
    int64_t table_rows;
    /* Optional. An all-gather or all-to-all writes how many rows came from each member. */
    int64_t *received_splits;
    /* An all-to-all's rows for each member. NULL deals evenly. */
    const int64_t *splits;
    int split_count;

    /* Timing */

    /* Higher goes first among those that wait. Above zero, it also overtakes any at zero or below
     * that is already in flight, unless it is on a device. All ranks give the same. */
    int priority;
    /* Nonzero promises that the members submit their ordered operations in the same order, which
     * skips negotiation and `priority`. One that differs from the others' in its place still fails.
     * It has no effect on a send, a receive or a device's tensor. */
    int ordered;
    /* Nonzero says that this rank cannot go on until it completes, though no thread waits in
     * Roundel. With that, ranks that wait for different things are found to have diverged. */
    int blocking;

    /* Devices */

    /* Where `input`, `output` and the allocator's values are. All ranks give the same. Splits and
     * indices are always in host memory, and the next four fields are only for a device's. */
    roundel_memory memory;
    /* The device's ordinal. A group uses one device on each rank. */
    int device;
    /* A cudaStream_t. The operation follows the work that is on it at the submit. */
    void *stream;
    /* A cudaEvent_t that the operation follows instead. It must exist until completion. */
    void *ready_event;
    /* Nonzero completes the operation as soon as the device has been given it. `stream` is made to
     * wait for it before the callback runs or, without one, in roundel_wait(). Until `stream` gets
     * there, the buffers are only for work on that stream. It is ignored for cudaStreamPerThread.
     */
    int stream_ordered;

    /* Completion */

    roundel_callback callback;
    /* For the callback and the allocator. */
    void *user;

    /* More for devices */

    /* Nonzero says that no work on the device still uses the allocator's memory, or that the
     * allocator records `ready_event` again. Otherwise the operation also follows all that has come
     * onto `stream` by the time of the allocation, and so cannot overlap it. */
    int allocator_is_ordered;
    /* Optional: ROUNDEL_WORKSPACE_BYTES of the device's memory, aligned to 256, to pack tensors in.
     * It is Roundel's until the device has finished the operation. A group's operations may all
     * give the same, but another group's may not. Without it, Roundel allocates its own. */
    void *workspace;

    /* More for reductions */

    /* Nonzero keeps the rows that are zero on all members from travelling, in an all-reduce that
     * sums or averages. The result is the same. It costs a read of the input, and the operation
     * does not fuse. All ranks give the same. It has no effect on a device's tensor. */
    int64_t skips_zero_rows;
    /* For a named operation whose `wire_dtype` is int8. With a number other than zero, this rank
     * keeps what rounding has taken from the input, and adds it to the next one that has the same
     * number, name and process set. That residual is as large as the input, in host memory. */
    int64_t error_feedback;
} roundel_op;

/* An operation in flight. */
typedef struct roundel_request roundel_request;

/* Starts a collective and returns at once. `op`, its name and its shape are copied; the buffers
 * are the runtime's until the operation completes. `out` may be NULL if there is a callback. On
 * failure nothing was started, `*out` is NULL and the callback never runs. That the group has
 * ended is a result of the operation, and no failure here. Any thread. */
ROUNDEL_API roundel_status roundel_submit(roundel_group *group, const roundel_op *op,
                                          roundel_request **out);

/* Submits `count` operations as one unit, which the other ranks submit in the same order: all are
 * accepted or none is, and a mismatch in one fails all. They share their process set, priority and
 * `ordered`, and none is a send, a receive or a join. `out` has room for `count` requests.
 * With both host and device memory, none is ordered or has a priority above zero. Otherwise as
 * roundel_submit(). */
ROUNDEL_API roundel_status roundel_submit_grouped(roundel_group *group, const roundel_op *ops,
                                                  int count, roundel_request **out);

/* Nonzero once roundel_wait() would return at once, or for NULL. It frees nothing. Any thread. */
ROUNDEL_API int roundel_test(const roundel_request *request);

/* Blocks until the operation has completed and its callback has returned, gives its result and
 * frees the request. Call it exactly once for each request, on any thread. After a failure other
 * than a mismatch or a duplicate, the output holds unspecified values. From a callback, it refuses
 * a request that is incomplete and leaves it valid. */
ROUNDEL_API roundel_status roundel_wait(roundel_request *request);

/* roundel_submit() and then roundel_wait(), without waking another thread on the way. The buffers
 * are the caller's again when it returns, whatever the result. Any thread. */
ROUNDEL_API roundel_status roundel_execute(roundel_group *group, const roundel_op *op);

/* Shorthands for roundel_execute(). */
ROUNDEL_API roundel_status roundel_allreduce(roundel_group *group, const char *name,
                                             const void *input, void *output, int64_t count,
                                             roundel_dtype dtype, roundel_reduction reduction);
ROUNDEL_API roundel_status roundel_broadcast(roundel_group *group, const char *name, void *buffer,
                                             int64_t count, roundel_dtype dtype, int root);
ROUNDEL_API roundel_status roundel_barrier(roundel_group *group, const char *name);

/* Frees the residuals of that `error_feedback`, once no operation is using them. The end of the
 * group frees all. No other rank takes part, and NULL is ignored. Any thread. */
ROUNDEL_API void roundel_drop_residuals(roundel_group *group, int64_t error_feedback);

/* The arena */

/* Gives zeroed memory that begins at a page, up to 1 TiB in all. In a job of 2 to 8 ranks on one
 * host, the other ranks can reach it, and an all-reduce in place copies nothing if every rank's
 * tensor lies in such memory. Anywhere else it is ordinary memory. It stays valid until it is
 * freed, also after the group has ended. A forked child shares it, and gets no copy. No other rank
 * takes part. Any thread. */
ROUNDEL_API roundel_status roundel_arena_allocate(roundel_group *group, size_t bytes, void **out);

/* No operation on it may be pending. NULL is ignored. Any thread. */
ROUNDEL_API void roundel_arena_free(void *memory);

/* Reduction servers */

/* Makes this process one of the ROUNDEL_SERVERS of a job, which add up large all-reduces for its
 * ranks. It finds rank 0 as a rank would, and returns when the job's group has ended. `config` may
 * be NULL, and has no rank, size or `mpi_comm`. Any thread. */
ROUNDEL_API roundel_status roundel_serve(const roundel_config *config);

/* Elastic jobs
 *
 * With ROUNDEL_MIN_RANKS, a job outlives its groups. After roundel_init() and after each recovery,
 * every rank takes rank 0's latest saved state by a broadcast, and goes on from there. */

/* What to exit with after ROUNDEL_ERROR_DISMISSED, so that `roundel run` sees no failure. */
#define ROUNDEL_EXIT_DISMISSED 75

/* Says that this rank has saved its state after a step, and blocks until all have. That state, or a
 * later one, then survives any recovery. ROUNDEL_ERROR_CHANGING means the same, and that all ranks
 * are to call roundel_recover() next. A rank that is `leaving` is left out there. In a job that is
 * not elastic, it is only a barrier. It does not wait for a rank that has joined. Otherwise it
 * fails as an operation does. One thread at a time. */
ROUNDEL_API roundel_status roundel_commit(roundel_group *group, int leaving);

/* Ends and frees `*group` as roundel_shutdown() does, and blocks until the ranks that are left and
 * any newcomers have a new one with enough ranks. Its rank 0 is one that has got furthest in its
 * commits, and it has no process sets. On failure `*group` is NULL, unless the job is not elastic
 * or this thread may not make the call. No other call may use the old group during this one. */
ROUNDEL_API roundel_status roundel_recover(roundel_group **group);

/* It grows with each group of an elastic job, and is 0 in any other. -1 for NULL. Any thread. */
ROUNDEL_API int64_t roundel_epoch(const roundel_group *group);

/* The timeline */

/* Records all ranks into one trace, which rank 0 writes to `path`. Only rank 0's call has any
 * effect, so the others may make it or not. It fails if a timeline is on, or if the file cannot be
 * made. While another group writes to `path`, it takes PATH.2, and so on. Any thread. */
ROUNDEL_API roundel_status roundel_start_timeline(roundel_group *group, const char *path);

/* Likewise. On rank 0 it returns once the file is complete, and without a timeline it does nothing.
 * A shutdown does the same. A full disk only ends the trace early, with a warning in the log. */
ROUNDEL_API roundel_status roundel_stop_timeline(roundel_group *group);

typedef enum roundel_span_kind {
    ROUNDEL_SPAN_OTHER = 0,
    /* One step of training. A rank has one at a time. */
    ROUNDEL_SPAN_STEP = 1,
    /* A wait for input, within a step or before it. */
    ROUNDEL_SPAN_INPUT = 2,
    ROUNDEL_SPAN_KIND_RESERVED = INT32_MAX
} roundel_span_kind;

typedef struct roundel_span {
    roundel_span_kind kind;
    /* May be NULL. It has to live until the span has ended. */
    const char *name;
    /* The library's, from the beginning to the end. It needs no initial value. */
    uint64_t internal[2];
} roundel_span;

/* These mark a stretch of the caller's time in the timeline and, once the group has used a device,
 * for NVTX. They cannot fail, and do nothing with a NULL. Any thread. */
ROUNDEL_API void roundel_begin_span(roundel_group *group, roundel_span *span);
ROUNDEL_API void roundel_end_span(roundel_group *group, roundel_span *span);

/* Introspection */

typedef struct roundel_counters {
    size_t struct_size;
    uint64_t operations;    /* Completed without error on this rank. */
    uint64_t batches;       /* What those operations were fused into. */
    uint64_t bytes;         /* The size of the tensors that they were given. */
    uint64_t scratch_bytes; /* This rank's staging memory, shared memory included. */
    /* Data sent to other ranks, counted once for each that gets it, and the part of that which went
     * to other hosts. Neither includes MPI's or NCCL's own collectives. */
    uint64_t sent_bytes;
    uint64_t network_bytes;
    /* The operations for which this was the last rank to be ready. */
    uint64_t came_last;
    /* How long this rank has waited in Roundel, or for `blocking` operations, with nothing more to
     * submit. A tiny call that is over within a microsecond or two is not counted. */
    double blocked_seconds;
    /* The batches that the device has been given, and how many it has finished without error. They
     * finish in order, so this tells when stream-ordered operations can no longer fail. */
    uint64_t device_batches;
    uint64_t finished_device_batches;
} roundel_counters;

/* Fills in `counters`, whose `struct_size` the caller has set. It works on a group that has ended
 * too. Any thread. */
ROUNDEL_API roundel_status roundel_read_counters(const roundel_group *group,
                                                 roundel_counters *counters);

/* One fact about the library. The strings live until the callback returns. */
typedef void (*roundel_fact_callback)(const char *topic, const char *name, const char *value,
                                      const char *note, void *user);

/* Reports facts on the calling thread, one topic after another:
 *
 *   "transport"  each transport: "in use", "available" or "unavailable", with the reason
 *   "encryption" where the traffic of each is encrypted, and how
 *   "kernels"    each instruction set, likewise
 *   "option"     each option with its value; the note is its help
 *
 * With a NULL group, it describes what the environment would give, and no transport is in use;
 * it then fails if an option is bad. Later versions may add topics. Any thread. */
ROUNDEL_API roundel_status roundel_inspect(const roundel_group *group,
                                           roundel_fact_callback callback, void *user);

/* Any option's value fits in this many bytes. */
#define ROUNDEL_OPTION_BYTES 4096

/* Reads the option `name` as roundel_init() would if its variable held `text` or, if that is NULL,
 * from the environment. It sets nothing. `out` has room for ROUNDEL_OPTION_BYTES, and gets the
 * value in the one spelling that roundel_inspect() reports, such as "never" for "off". If the value
 * is refused, `out` gets the words that say what the option takes. Any thread. */
ROUNDEL_API roundel_status roundel_read_option(const char *name, const char *text, char *out);

#ifdef __cplusplus
}
#endif

#endif
