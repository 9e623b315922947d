#include "descriptor.h"

#include <limits.h>
#include <pthread.h>
#include <stdalign.h>
#include <string.h>
#include <sys/socket.h>

enum {
    /* The kernel's usual ceiling. Pages of the table that are never touched cost nothing. */
    MAX_TRACKED = 1 << 20
};

static struct {
    pthread_mutex_t mutex;
    pthread_once_t once;
    unsigned generation;
    int end;
} forks = {PTHREAD_MUTEX_INITIALIZER, PTHREAD_ONCE_INIT, 0, 0};

static unsigned char tracked[MAX_TRACKED / CHAR_BIT];

static unsigned char bit_of(int descriptor)
{
    return (unsigned char)(1U << descriptor % CHAR_BIT);
}

static void lock(void)
{
    pthread_mutex_lock(&forks.mutex);
}

static void unlock(void)
{
    pthread_mutex_unlock(&forks.mutex);
}

static void after_fork_in_child(void)
{
    for (int each = 0; each < forks.end; each++) {
        if (tracked[each / CHAR_BIT] & bit_of(each))
            close(each);
    }
    memset(tracked, 0, ((size_t)forks.end + CHAR_BIT - 1) / CHAR_BIT);
    forks.generation++;
    unlock();
}

static void watch_forks(void)
{
    (void)pthread_atfork(lock, unlock, after_fork_in_child);
}

void descriptor_hold_forks(void)
{
    pthread_once(&forks.once, watch_forks);
    lock();
}

int descriptor_allow_forks(int made)
{
    if (made >= 0 && made < MAX_TRACKED) {
        tracked[made / CHAR_BIT] |= bit_of(made);
        forks.end = made < forks.end ? forks.end : made + 1;
    }
    unlock();
    return made;
}

unsigned descriptor_generation(void)
{
    pthread_once(&forks.once, watch_forks);
    return forks.generation;
}

void descriptor_close(int *descriptor)
{
    int code = errno;

    if (*descriptor < 0)
        return;
    descriptor_hold_forks();
    if (*descriptor < forks.end)
        tracked[*descriptor / CHAR_BIT] &= (unsigned char)~bit_of(*descriptor);
    close(*descriptor);
    unlock();
    *descriptor = -1;
    errno = code;
}

/* One byte, and a descriptor beside it. */
typedef struct fd_message {
    char byte;
    struct iovec part;
    alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    struct msghdr message;
} fd_message;

static struct msghdr *fd_message_init(fd_message *self)
{
    memset(self, 0, sizeof *self);
    self->part = (struct iovec){&self->byte, 1};
    self->message.msg_iov = &self->part;
    self->message.msg_iovlen = 1;
    self->message.msg_control = self->control;
    self->message.msg_controllen = sizeof self->control;
    return &self->message;
}

bool descriptor_send(int socket, int file)
{
    fd_message sent;
    struct msghdr *message = fd_message_init(&sent);
    struct cmsghdr header = {
        .cmsg_len = CMSG_LEN(sizeof file), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};

    memcpy(sent.control, &header, sizeof header);
    memcpy(sent.control + CMSG_LEN(0), &file, sizeof file);
    return sendmsg(socket, message, MSG_NOSIGNAL) == 1;
}

int descriptor_receive(int socket)
{
    fd_message received;
    struct msghdr *message = fd_message_init(&received);
    ssize_t got = recvmsg(socket, message, MSG_CMSG_CLOEXEC);
    int file = -1;

    /* The kernel drops a descriptor for which the process has no room. */
    if (got >= 0)
        errno = got == 0 ? ECONNRESET : EMFILE;
    if (got == 1 && CMSG_FIRSTHDR(message) != NULL)
        memcpy(&file, received.control + CMSG_LEN(0), sizeof file);
    return file;
}
