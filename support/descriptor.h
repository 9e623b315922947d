#ifndef SUPPORT_DESCRIPTOR_H
#define SUPPORT_DESCRIPTOR_H

#include <errno.h>
#include <stdbool.h>
#include <unistd.h>

/* Closes a descriptor unless it is -1, which it then becomes. errno is kept. */
static inline void descriptor_close(int *descriptor)
{
    int code = errno;

    if (*descriptor >= 0)
        close(*descriptor);
    *descriptor = -1;
    errno = code;
}

/* Whether the call that just failed only needs to be tried again later. */
static inline bool descriptor_would_block(void)
{
    return errno == EAGAIN || errno == EINTR;
}

#endif
