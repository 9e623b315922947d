/* Descriptors, and keeping sockets out of forked children. A child that held a rank's sockets open
 * would hide that rank's death from its peers. */
#ifndef SUPPORT_DESCRIPTOR_H
#define SUPPORT_DESCRIPTOR_H

#include <errno.h>
#include <stdbool.h>
#include <unistd.h>

/* Closes a descriptor unless it is -1, which it then becomes. errno is kept. */
void descriptor_close(int *descriptor);

/* Gives the descriptor that `call` makes, or -1, and has it closed in any child of fork(). No fork
 * can come in between, so the call must not block. */
#define DESCRIPTOR_FOR_THIS_PROCESS(call) (descriptor_hold_forks(), descriptor_allow_forks(call))
void descriptor_hold_forks(void);
int descriptor_allow_forks(int made);

/* A number that is different in any child that is forked after this call. */
unsigned descriptor_generation(void);

/* Whether the call that just failed only needs to be tried again later. */
static inline bool descriptor_would_block(void)
{
    return errno == EAGAIN || errno == EINTR;
}

/* Passes a file over a local socket, without waiting. False or -1 means that errno says why. */
bool descriptor_send(int socket, int file);
int descriptor_receive(int socket);

#endif
