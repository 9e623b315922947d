/* What the library calls in place of each function that can fail. The build reads the names from
 * this file, and renames them in a copy of the archive, so the test's own calls never fail. */
#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>
#include <uv.h>

#include "sites.h"

/* `failure` is what the function returns, and `code` goes into errno. */
#define CALL(name, type, failure, code, parameters, arguments)                                     \
    type faulty_##name parameters;                                                                 \
    type faulty_##name parameters                                                                  \
    {                                                                                              \
        if (!site_fails(#name, __builtin_return_address(0)))                                       \
            return name arguments;                                                                 \
        errno = code;                                                                              \
        return failure;                                                                            \
    }

/* clang-format off */
CALL(malloc, void *, NULL, ENOMEM, (size_t a), (a))
CALL(calloc, void *, NULL, ENOMEM, (size_t a, size_t b), (a, b))
CALL(realloc, void *, NULL, ENOMEM, (void *a, size_t b), (a, b))
CALL(aligned_alloc, void *, NULL, ENOMEM, (size_t a, size_t b), (a, b))
CALL(mmap, void *, MAP_FAILED, ENOMEM,
     (void *a, size_t b, int c, int d, int e, off_t f), (a, b, c, d, e, f))
CALL(madvise, int, -1, ENOMEM, (void *a, size_t b, int c), (a, b, c))
CALL(memfd_create, int, -1, EMFILE, (const char *a, unsigned b), (a, b))
CALL(ftruncate, int, -1, ENOSPC, (int a, off_t b), (a, b))
CALL(fstat, int, -1, ENOMEM, (int a, struct stat *b), (a, b))
CALL(stat, int, -1, ENOMEM, (const char *a, struct stat *b), (a, b))
CALL(read, ssize_t, -1, EIO, (int a, void *b, size_t c), (a, b, c))
CALL(write, ssize_t, -1, EIO, (int a, const void *b, size_t c), (a, b, c))

CALL(socket, int, -1, EMFILE, (int a, int b, int c), (a, b, c))
CALL(bind, int, -1, ENOMEM, (int a, const struct sockaddr *b, socklen_t c), (a, b, c))
CALL(listen, int, -1, EADDRINUSE, (int a, int b), (a, b))
CALL(connect, int, -1, ENOBUFS, (int a, const struct sockaddr *b, socklen_t c), (a, b, c))
CALL(accept4, int, -1, EMFILE, (int a, struct sockaddr *b, socklen_t *c, int d), (a, b, c, d))
CALL(getsockname, int, -1, ENOBUFS, (int a, struct sockaddr *b, socklen_t *c), (a, b, c))
CALL(getpeername, int, -1, ENOBUFS, (int a, struct sockaddr *b, socklen_t *c), (a, b, c))
CALL(getsockopt, int, -1, ENOBUFS, (int a, int b, int c, void *d, socklen_t *e), (a, b, c, d, e))
CALL(setsockopt, int, -1, ENOBUFS,
     (int a, int b, int c, const void *d, socklen_t e), (a, b, c, d, e))
CALL(send, ssize_t, -1, ENOBUFS, (int a, const void *b, size_t c, int d), (a, b, c, d))
CALL(recv, ssize_t, -1, ENOMEM, (int a, void *b, size_t c, int d), (a, b, c, d))
CALL(sendmsg, ssize_t, -1, ENOBUFS, (int a, const struct msghdr *b, int c), (a, b, c))
CALL(recvmsg, ssize_t, -1, ENOMEM, (int a, struct msghdr *b, int c), (a, b, c))
CALL(getaddrinfo, int, EAI_MEMORY, ENOMEM,
     (const char *a, const char *b, const struct addrinfo *c, struct addrinfo **d), (a, b, c, d))

CALL(poll, int, -1, ENOMEM, (struct pollfd *a, nfds_t b, int c), (a, b, c))
CALL(ppoll, int, -1, ENOMEM,
     (struct pollfd *a, nfds_t b, const struct timespec *c, const sigset_t *d), (a, b, c, d))
CALL(epoll_create1, int, -1, EMFILE, (int a), (a))
CALL(epoll_ctl, int, -1, ENOMEM, (int a, int b, int c, struct epoll_event *d), (a, b, c, d))
CALL(epoll_wait, int, -1, EINTR, (int a, struct epoll_event *b, int c, int d), (a, b, c, d))
CALL(eventfd, int, -1, EMFILE, (unsigned a, int b), (a, b))
CALL(uv_loop_init, int, UV_EMFILE, EMFILE, (uv_loop_t *a), (a))
CALL(uv_poll_init, int, UV_ENOMEM, ENOMEM, (uv_loop_t *a, uv_poll_t *b, int c), (a, b, c))

CALL(pthread_create, int, EAGAIN, EAGAIN,
     (pthread_t *a, const pthread_attr_t *b, void *(*c)(void *), void *d), (a, b, c, d))
CALL(getrandom, ssize_t, -1, ENOSYS, (void *a, size_t b, unsigned c), (a, b, c))
CALL(gethostname, int, -1, ENAMETOOLONG, (char *a, size_t b), (a, b))
CALL(getrlimit, int, -1, EPERM, (int a, struct rlimit *b), (a, b))
CALL(sched_getaffinity, int, -1, EINVAL, (pid_t a, size_t b, cpu_set_t *c), (a, b, c))
/* clang-format on */

/* This is the mode of every file that the library creates with open(). */
CALL(open, int, -1, EMFILE, (const char *a, int b), (a, b, 0666))
