/* Gives a server its turns and its time, on the caller's thread. */
#ifndef SERVER_LOOP_H
#define SERVER_LOOP_H

#include "server.h"

/* Returns when the server has ended. That a rank has left between two passes is how a job ends, and
 * no failure. */
roundel_status server_run(server *self, double timeout, roundel_fault *fault);

#endif
