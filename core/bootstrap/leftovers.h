/* When rank 0 of a job fails at its start, the other ranks go on calling its port. The next job has
 * that port and perhaps the same secret, and would take them for its own.
 *
 * What gives them away is that they began to wait before its rank 0 was even started. A job's own
 * ranks may do that too, so rank 0 only waits a little for others with the same numbers. */
#ifndef BOOTSTRAP_LEFTOVERS_H
#define BOOTSTRAP_LEFTOVERS_H

/* From when rank 0 begins to listen. */
#define LEFTOVER_WAIT_SECONDS 5.0

/* For rank 0: a caller that has waited for longer than this may be left over. */
double leftovers_have_waited(void);

#endif
