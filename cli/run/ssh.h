/* The command that starts an agent on another host. */
#ifndef CLI_RUN_SSH_H
#define CLI_RUN_SSH_H

#include "child.h"
#include "job_spec.h"

/* Returns as child_spawn() does. The child gets a pipe for its input. */
int ssh_start(const job_spec *spec, const host *at, struct rlimit file_limit, child *out,
              roundel_fault *fault);

/* Returns advice on a failure of ssh, which starts with "; ", or "" if there is none. */
const char *ssh_advice(const char *stderr_tail, int wait_status);

#endif
