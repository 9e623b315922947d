/* The interface between Roundel and a framework.
 *
 * A plugin reaches the library through one table. All plugins in a process share one group, so a
 * program may start it from one framework and reduce from another, and their tensors fuse.
 *
 * A framework describes each tensor in a roundel_op: its memory and shape, `allocate` for results
 * whose size is not known yet, `ready_event` or `stream` for input that a device is still
 * computing, and `callback` for completion. An allocator whose memory is free only after the
 * device's work so far may record the operation's `ready_event` again, if no other has that event.
 *
 * Every function is for any thread, and follows its namesake in roundel.h in what it owns and how
 * it fails. One that needs the shared group gives ROUNDEL_ERROR_NOT_STARTED while there is none. */
#ifndef ROUNDEL_PLUGIN_H
#define ROUNDEL_PLUGIN_H

#include <roundel/roundel.h>

#ifdef __cplusplus
extern "C" {
#endif

#define ROUNDEL_PLUGIN_ABI 1

/* Where this rank stands. */
typedef struct roundel_place {
    size_t struct_size;
    int rank;
    int size;
    /* Among the ranks of its host. */
    int local_rank;
    int local_size;
    /* Among the ranks that come at the same place on their hosts. */
    int cross_rank;
    int cross_size;
    /* Nonzero if all hosts have as many ranks. */
    int homogeneous;
    /* Among the members of the process set that was asked about. -1 if it is not one of them. */
    int set_rank;
    int set_size;
    /* As roundel_epoch(). */
    int64_t epoch;
} roundel_place;

typedef struct roundel_channel roundel_channel;

/* A table whose rows are dealt out to members, each of which has ceil(rows / members) of them.
 * Which member has an id may change between releases, so store a table in the order of its ids. */
typedef struct roundel_table {
    size_t struct_size;
    int members;
    int64_t rows;
    /* For errors. */
    const char *name;
} roundel_table;

/* It grows only at its end. Check `struct_size` before you use a function that was added later than
 * the oldest library that you support. */
typedef struct roundel_runtime {
    size_t struct_size;
    int abi;

    const char *(*version)(void);
    const char *(*last_error)(void);

    /* The shared group */

    /* Joins the job, unless there is a group already; then `config` is ignored. One that has failed
     * still counts, until shutdown(). */
    roundel_status (*init)(const roundel_config *config);
    /* Ends the group for every plugin, if there is one. Other threads may still be calling, and
     * init() may start a new one. While another thread is in init() or recover() it does nothing,
     * so that a program can exit meanwhile. */
    roundel_status (*shutdown)(void);
    /* Fills in `out`, whose `struct_size` the caller has set. It fails for an unknown set. */
    roundel_status (*place)(int process_set, roundel_place *out);
    roundel_status (*add_process_set)(const int *ranks, int count, int *id);
    roundel_status (*remove_process_set)(int id);
    /* No other thread may be in recover() or shutdown(). */
    roundel_status (*commit)(int leaving);
    /* Meanwhile, other threads find the group as after a shutdown by a peer. */
    roundel_status (*recover)(void);

    /* Further groups, for a framework with its own numbering of ranks. They have nothing to do with
     * the shared one. As roundel_init() and roundel_shutdown(). */

    roundel_status (*open)(const roundel_config *config, roundel_group **out);
    roundel_status (*close)(roundel_group *group);

    /* Any group: one of those, or NULL for the shared one */

    /* As roundel_submit_grouped(). A caller that would wait next gives `seconds` above zero, and
     * `out`. This then goes on as await() does for the last operation, and wakes no other thread.
     */
    roundel_status (*submit)(roundel_group *group, const roundel_op *ops, int count,
                             roundel_request **out, double seconds);
    /* ROUNDEL_OK until the group has ended, and then the reason, by the time that any operation has
     * failed of it. It does not wait. */
    roundel_status (*check)(roundel_group *group);
    roundel_status (*start_timeline)(roundel_group *group, const char *path);
    roundel_status (*stop_timeline)(roundel_group *group);
    /* These do nothing without a group. */
    void (*begin_span)(roundel_group *group, roundel_span *span);
    void (*end_span)(roundel_group *group, roundel_span *span);
    roundel_status (*read_counters)(roundel_group *group, roundel_counters *counters);
    /* Without a group, it describes what the environment would give. */
    roundel_status (*inspect)(roundel_group *group, roundel_fact_callback callback, void *user);

    /* Requests */

    /* Nonzero once wait() would return at once. It works towards that for about so many seconds,
     * which lets a caller see to its signals in between. From a callback, it only looks. */
    int (*await)(roundel_request *request, double seconds);
    roundel_status (*wait)(roundel_request *request);
    /* As wait(), but a stream-ordered request makes this stream wait instead of its own. */
    roundel_status (*wait_on_stream)(roundel_request *request, void *stream);

    /* Any group again */

    /* Nonzero while this rank's spans go into a timeline. The other ranks hear of rank 0's start or
     * stop a moment after it. It is 0 without a group, and does not wait. */
    int (*is_recording)(roundel_group *group);
    /* Replaces ROUNDEL_STALL_TIMEOUT for the whole group, also for the operations that are pending.
     * Any rank may, and the last that rank 0 hears of counts. INFINITY is no limit. Work that a GPU
     * has been given keeps the limit with which the group started. */
    roundel_status (*set_stall_timeout)(roundel_group *group, double seconds);

    /* As await(), for a thread that the program is not waiting for, such as a checkpoint writer. It
     * does not make the rank count as blocked, in a timeline or when ranks may have diverged. */
    int (*await_in_background)(roundel_request *request, double seconds);

    /* Says that an optimizer takes a step, for `roundel status`. The step's span and its commit do
     * not count it again. It does nothing without a group, and does not wait. */
    void (*count_step)(roundel_group *group);

    /* Channels: encrypted messages on a plugin's own connection, as between a driver and a worker.
     * They need no group, and each is for one thread at a time. The end of the connection is
     * ROUNDEL_ERROR_PEER_LOST. ROUNDEL_ERROR_PROTOCOL means that the peer has another secret, or
     * that a message was altered, repeated, reordered or cut short. After a failure, close it. */

    /* Waits at most so many seconds until both ends have proved that they know `secret`. Exactly
     * one of them is the caller. `peer` names the other end in errors. The socket is a connected
     * stream that does not block. It stays yours, and has to outlive the channel. */
    roundel_status (*open_channel)(int socket, int is_caller, const char *secret, const char *peer,
                                   double seconds, roundel_channel **out);
    /* NULL is ignored. */
    void (*close_channel)(roundel_channel *channel);
    /* It does not wait. Until it has set `*is_sent` to nonzero, call it again with the same message
     * whenever the socket is writable. */
    roundel_status (*send_message)(roundel_channel *channel, const void *message, size_t bytes,
                                   int *is_sent);
    /* Gives a whole and genuine message, for you to free(). It does not wait: if it gives NULL,
     * call it again when the socket is readable. */
    roundel_status (*receive_message)(roundel_channel *channel, void **message, size_t *bytes);

    /* Sharded tables. These only compute, in host memory, and need no group. A lookup sends its
     * requests by all-to-all, each owner merges what it gets, and the rows come back the same way.
     */

    /* Gives a request for each distinct id, in the order of their owners, and in `splits` how many
     * are for each member. `positions` gets the request of each id. `requests` has room for
     * `count`, and for twice the members. An id out of range fails merge_requests() on every
     * member. */
    roundel_status (*route_ids)(const roundel_table *table, const int64_t *ids, int64_t count,
                                int64_t *requests, int64_t *splits, int64_t *positions);
    /* Gives the distinct rows of this member that the requests ask for, and in `positions` which of
     * those each one wants. Both arrays have room for `count`. */
    roundel_status (*merge_requests)(const roundel_table *table, const int64_t *requests,
                                     int64_t count, int64_t *rows, int64_t *row_count,
                                     int64_t *positions);
    /* Gives the ids of some of a member's rows, which ascend. Its last may lie past the table. */
    roundel_status (*list_ids)(const roundel_table *table, int member, int64_t first_row,
                               int64_t count, int64_t *ids);

    /* For any group. It does nothing without one, and does not wait. */
    void (*drop_residuals)(roundel_group *group, int64_t error_feedback);

    /* For any group. */
    roundel_status (*arena_allocate)(roundel_group *group, size_t bytes, void **out);
    void (*arena_free)(void *memory);
} roundel_runtime;

/* The table for that version of this header, which lives as long as the process. NULL if the
 * library has none, and roundel_last_error() says so. Any thread. */
ROUNDEL_API const roundel_runtime *roundel_plugin_connect(int abi);

#ifdef __cplusplus
}
#endif

#endif
