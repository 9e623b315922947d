/* Bytes that are scattered over an array of iovecs. */
#ifndef NET_PARTS_H
#define NET_PARTS_H

#include <stdbool.h>
#include <string.h>
#include <sys/uio.h>

#include "macros.h"

static inline size_t parts_length(const struct iovec *parts, int count)
{
    size_t bytes = 0;

    for (int i = 0; i < count; i++)
        bytes += parts[i].iov_len;
    return bytes;
}

/* What is left of them. It is at their end once `count` is 0. */
typedef struct parts_cursor {
    const struct iovec *parts;
    int count;
    size_t offset;
} parts_cursor;

/* Moves on by up to `most` bytes that lie together, and returns those. */
static inline struct iovec parts_next(parts_cursor *self, size_t most)
{
    struct iovec next = {self->parts->iov_base, MIN(self->parts->iov_len - self->offset, most)};

    /* An empty part may be NULL, to which C allows not even 0 to be added. */
    if (self->offset > 0)
        next.iov_base = (char *)next.iov_base + self->offset;
    self->offset += next.iov_len;
    if (self->offset == self->parts->iov_len)
        *self = (parts_cursor){self->parts + 1, self->count - 1, 0};
    return next;
}

/* Both return the bytes that they copied, which are fewer at the end of the parts. */

static inline size_t parts_copy_in(parts_cursor *self, const unsigned char *from, size_t bytes)
{
    size_t done = 0;

    while (done < bytes && self->count > 0) {
        struct iovec to = parts_next(self, bytes - done);

        if (to.iov_len > 0)
            memcpy(to.iov_base, from + done, to.iov_len);
        done += to.iov_len;
    }
    return done;
}

static inline size_t parts_copy_out(parts_cursor *self, unsigned char *to, size_t bytes)
{
    size_t done = 0;

    while (done < bytes && self->count > 0) {
        struct iovec from = parts_next(self, bytes - done);

        if (from.iov_len > 0)
            memcpy(to + done, from.iov_base, from.iov_len);
        done += from.iov_len;
    }
    return done;
}

#endif
