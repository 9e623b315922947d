/* Finds or makes this process's connection to the launcher's PMI server. */
#ifndef STORE_PMI_SOCKET_H
#define STORE_PMI_SOCKET_H

#include <stdbool.h>

#include "fault.h"

/* Each gives a descriptor that is the caller's to close, and that no child inherits. */

/* A duplicate of PMI_FD. With `claims`, programs that this one starts no longer get PMI_FD. */
roundel_status pmi_socket_inherit(bool claims, int *out, roundel_fault *fault);

/* A new connection to PMI_PORT. */
roundel_status pmi_socket_dial(double timeout, int *out, roundel_fault *fault);

/* A duplicate of the connection to PMI_PORT that the program's MPI has, or -1. `own` is one that
 * does not count, or -1. */
int pmi_socket_borrow(int own);

#endif
