/* The supervisor's record of each rank, wherever it runs: its output, and how it ended. */
#ifndef CLI_RUN_RANK_TABLE_H
#define CLI_RUN_RANK_TABLE_H

#include "console.h"
#include "first_failure.h"
#include "job_spec.h"
#include "logs.h"

/* Its fields are private to rank_table.c, and start out as zeros. */
typedef struct rank_table {
    const job_spec *spec;
    console *out;
    struct rank_output *outputs;
    rank_exit *exits;
    logs logs;
    const rank_exit *reported;
    bool has_failure;
    bool has_lost_logs;
    bool ignores_failures;
} rank_table;

/* Creates the log files, if the job has any. Free the table whatever the result. */
roundel_status rank_table_open(rank_table *ranks, const job_spec *spec, console *out,
                               roundel_fault *fault);

/* These take what the rank_callbacks of the same names get. */
void rank_table_note_output(rank_table *ranks, int rank, int fd, const char *bytes, size_t length);
void rank_table_note_exit(rank_table *ranks, int rank, int wait_status);

bool rank_table_has_failure(const rank_table *ranks);
bool rank_table_has_lost_logs(const rank_table *ranks);

/* No exit counts as a failure from now on, because the job's end has another cause. */
void rank_table_ignore_failures(rank_table *ranks);

/* Reports the first failure, unless that has been done. A later exit can show that it was another
 * rank's, which a further call then reports. Returns its exit status, or 0 if no rank has failed.
 */
int rank_table_report_failure(rank_table *ranks);

/* Ends any line that a lost host has left unfinished. */
void rank_table_end_output(rank_table *ranks);

void rank_table_free(rank_table *ranks);

#endif
