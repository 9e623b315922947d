/* The line that says whom a job that is ending still waits for. */
#ifndef CLI_RUN_WAIT_NOTICE_H
#define CLI_RUN_WAIT_NOTICE_H

#include "job_context.h"

/* `advice` tells how to end the wait sooner. */
void wait_notice_log(const job_context *job, double seconds, const char *advice);

#endif
