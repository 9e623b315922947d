/* The floor: two pinned processes pass each other a chunk and add it, with no protocol, no checks
 * and no sleep. A variant is a chunk's size in KiB.
 *
 * Usage: floor_rank shm|tcp */
#include <err.h>
#include <errno.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sched.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "rank.h"

enum {
    LARGEST_CHUNK = 512 << 10,
    SWAP_BUFFERS = 4
};

typedef struct counter {
    alignas(4096) atomic_size_t filled;
    alignas(4096) float swap_buffers[SWAP_BUFFERS][LARGEST_CHUNK / sizeof(float)];
} counter;

static counter *own;
static counter *other;
static int connection = -1;

static const float *swap_in_memory(const float *chunk, size_t bytes)
{
    size_t number = atomic_load_explicit(&own->filled, memory_order_relaxed);

    memcpy(own->swap_buffers[number % SWAP_BUFFERS], chunk, bytes);
    atomic_store(&own->filled, number + 1);
    while (atomic_load(&other->filled) <= number)
        ;
    return other->swap_buffers[number % SWAP_BUFFERS];
}

static void advance(size_t *done, ssize_t result)
{
    if (result > 0)
        *done += (size_t)result;
    else if (result == 0 || errno != EAGAIN)
        errx(1, "the other rank has gone");
}

static const float *swap_by_socket(const float *chunk, size_t bytes)
{
    size_t out = 0;
    size_t in = 0;

    while (out + in < 2 * bytes) {
        if (out < bytes)
            advance(&out, send(connection, (const char *)chunk + out, bytes - out, MSG_DONTWAIT));
        if (in < bytes)
            advance(&in,
                    recv(connection, (char *)own->swap_buffers[0] + in, bytes - in, MSG_DONTWAIT));
    }
    return own->swap_buffers[0];
}

static void perform(const work *work, int variant)
{
    size_t most = ((size_t)variant << 10) / sizeof(float);
    float *restrict chunk = (float *)work->tensors->output;

    for (size_t left = work->tensors->count; left > 0;) {
        size_t count = left < most ? left : most;
        size_t bytes = count * sizeof(float);
        const float *restrict theirs =
            connection < 0 ? swap_in_memory(chunk, bytes) : swap_by_socket(chunk, bytes);

        for (size_t i = 0; i < count; i++)
            chunk[i] += theirs[i];
        chunk += count;
        left -= count;
    }
}

static void connect_on_loopback(int ends[2])
{
    struct sockaddr_in place = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t length = sizeof place;
    int listener = socket(AF_INET, SOCK_STREAM, 0);

    ends[0] = socket(AF_INET, SOCK_STREAM, 0);
    if (bind(listener, (void *)&place, length) != 0 || listen(listener, 1) != 0 ||
        getsockname(listener, (struct sockaddr *)&place, &length) != 0 ||
        connect(ends[0], (struct sockaddr *)&place, length) != 0)
        err(1, "cannot connect on loopback");
    ends[1] = accept(listener, NULL, NULL);
    for (int i = 0; i < 2; i++)
        setsockopt(ends[i], IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
}

static void take_a_core(int rank)
{
    cpu_set_t cores;
    int seen = 0;

    sched_getaffinity(0, sizeof cores, &cores);
    for (int core = 0; core < CPU_SETSIZE; core++) {
        if (CPU_ISSET(core, &cores) && seen++ != rank)
            CPU_CLR(core, &cores);
    }
    sched_setaffinity(0, sizeof cores, &cores);
}

int main(int argc, char **argv)
{
    counter *both =
        mmap(NULL, 2 * sizeof *both, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    int ends[2] = {-1, -1};

    if (argc > 1 && strcmp(argv[1], "tcp") == 0)
        connect_on_loopback(ends);

    pid_t child = fork();
    if (both == MAP_FAILED || child < 0)
        err(1, "cannot start two ranks");

    int rank = child == 0;
    own = &both[rank];
    other = &both[!rank];
    connection = ends[rank];
    take_a_core(rank);
    serve(rank, 2, perform);
    return child > 0 && wait(NULL) < 0;
}
