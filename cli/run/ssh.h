/* The command that starts an agent on another host. */
#ifndef CLI_RUN_SSH_H
#define CLI_RUN_SSH_H

#include "child.h"
#include "plan.h"

/* As child_start(), with a pipe for its input. */
int ssh_start(const job_plan *plan, const char *host, struct rlimit file_limit, child *out,
              roundel_fault *fault);

/* What to do about its last words and its wait status, with "; " before it, or "". */
const char *ssh_advice(const char *last_words, int wait_status);

#endif
