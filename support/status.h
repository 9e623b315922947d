/* How `roundel status` asks a job. Rank 0 listens on a local socket, and reads nothing from it. To
 * a caller of its own user, or root, it passes a file of lines with tabs between their fields:
 *
 *   the heading
 *   rank    process operations pending state host     for each rank in order, followed by its
 *   totals  rank epoch value...                       place in its first group and its counters,
 *   waits   milliseconds description                  its oldest pending operations
 *   did     0 description                             and its last ones
 *
 * A silent rank has only the first. A reader skips the lines that it does not know. */
#ifndef SUPPORT_STATUS_H
#define SUPPORT_STATUS_H

#define STATUS_HEADING "roundel status 1"

/* The socket's name goes on with the process's id, a dash, the job's id, and a number that cannot
 * be guessed. The last two are in hexadecimal. */
#define STATUS_SOCKET_PREFIX "roundel-job-"

enum {
    STATUS_LINE_BYTES = 1024,
    STATUS_JOB_ID_DIGITS = 8
};

/* X(name, key, is_time) for the values of a `totals` line, which grows only at its end. Times are
 * in microseconds there. */
#define COUNTER_MAP(X)                                                                             \
    X(STEPS, "steps", false)                                                                       \
    X(OPERATIONS, "operations", false)                                                             \
    X(BYTES, "bytes", false)                                                                       \
    X(SENT_BYTES, "sent_bytes", false)                                                             \
    X(NETWORK_BYTES, "network_bytes", false)                                                       \
    X(BLOCKED, "blocked_seconds", true)                                                            \
    X(WAITED_FOR, "waited_for_seconds", true)                                                      \
    X(LATE_STALLS, "late_stalls", false)                                                           \
    X(DIVERGED_STALLS, "diverged_stalls", false)                                                   \
    X(SILENT_STALLS, "silent_stalls", false)                                                       \
    X(RECOVERIES, "recoveries", false)

enum {
#define COUNTER_NAME(name, ...) COUNTER_##name,
    COUNTER_MAP(COUNTER_NAME)
#undef COUNTER_NAME
    COUNTER_COUNT
};

#endif
