/* How `roundel status` asks a job. Rank 0 listens on a local socket, and reads nothing from it. To
 * a caller of its own user, or root, it passes a file of lines with tabs between their fields:
 *
 *   the heading
 *   rank    process operations pending state host     for each rank in order, followed by its
 *   waits   milliseconds description                  oldest pending operations
 *   did     0 description                             and its last ones */
#ifndef SUPPORT_STATUS_H
#define SUPPORT_STATUS_H

#define STATUS_HEADING "roundel status 1"

/* The socket's name goes on with the process's id, a dash, and a number that cannot be guessed. */
#define STATUS_SOCKET_PREFIX "roundel-job-"

enum {
    STATUS_LINE_BYTES = 1024
};

#endif
