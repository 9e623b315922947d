/* Usage: long_link TUN_A TUN_B MILLISECONDS [MBIT_PER_FLOW]
 *
 * Makes two devices, and passes IPv4 packets between them that much later, since many kernels lack
 * netem. It can also hold each TCP flow to a rate, as clouds do. It prints a line once the devices
 * are there, and ends with the process that started it. */
#include <err.h>
#include <fcntl.h>
#include <math.h>
#include <net/if.h>
#include <poll.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/queue.h>
#include <time.h>
#include <unistd.h>

#include <linux/if_tun.h>

enum {
    LARGEST_PACKET = 65535,
    /* An IPv4 header without options, after which TCP has its two ports. */
    PORTS_OFFSET = 20,
    MOST_FLOWS = 256
};

typedef struct packet {
    STAILQ_ENTRY(packet) next;
    double arrives;
    size_t bytes;
    unsigned char data[];
} packet;

typedef struct flow {
    int to;
    uint32_t ports;
    /* When its cap lets the next packet go. */
    double free_at;
    STAILQ_HEAD(, packet) queue;
} flow;

static flow flows[MOST_FLOWS];
static double delay;
static double seconds_per_byte;

static double seconds_now(void)
{
    struct timespec now;

    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static int make_device(const char *name)
{
    struct ifreq wanted = {.ifr_flags = IFF_TUN | IFF_NO_PI};
    int device = open("/dev/net/tun", O_RDWR | O_NONBLOCK | O_CLOEXEC);

    strncpy(wanted.ifr_name, name, sizeof wanted.ifr_name - 1);
    if (device < 0 || ioctl(device, TUNSETIFF, &wanted) != 0)
        err(1, "cannot make %s", name);
    return device;
}

/* A flow that has no packet under way needs no place. */
static flow *find_flow(int to, uint32_t ports)
{
    flow *unused = NULL;

    for (flow *each = flows; each < flows + MOST_FLOWS; each++) {
        if (STAILQ_EMPTY(&each->queue))
            unused = unused != NULL ? unused : each;
        else if (each->to == to && each->ports == ports)
            return each;
    }
    if (unused == NULL)
        errx(1, "there are more than %d flows", MOST_FLOWS);
    *unused = (flow){.to = to, .ports = ports};
    STAILQ_INIT(&unused->queue);
    return unused;
}

static void take_packets(int from, int to)
{
    static unsigned char data[LARGEST_PACKET];
    ssize_t bytes;
    uint32_t ports;

    while ((bytes = read(from, data, sizeof data)) > 0) {
        packet *taken = malloc(sizeof *taken + (size_t)bytes);

        if (taken == NULL)
            err(1, "cannot hold a packet");
        memcpy(&ports, data + PORTS_OFFSET, sizeof ports);

        flow *its = find_flow(to, ports);
        its->free_at = fmax(its->free_at, seconds_now()) + (double)bytes * seconds_per_byte;
        taken->arrives = its->free_at + delay;
        taken->bytes = (size_t)bytes;
        memcpy(taken->data, data, taken->bytes);
        STAILQ_INSERT_TAIL(&its->queue, taken, next);
    }
}

/* Returns when the next packet arrives. One that a device refuses is lost, as on any link. */
static double deliver_packets(void)
{
    double now = seconds_now();
    double soonest = now + 1;
    packet *first;

    for (flow *each = flows; each < flows + MOST_FLOWS; each++) {
        while ((first = STAILQ_FIRST(&each->queue)) != NULL && first->arrives <= now) {
            STAILQ_REMOVE_HEAD(&each->queue, next);
            (void)!write(each->to, first->data, first->bytes);
            free(first);
        }
        soonest = first != NULL ? fmin(soonest, first->arrives) : soonest;
    }
    return soonest;
}

int main(int argc, char **argv)
{
    if (argc < 4)
        errx(2, "usage: long_link TUN_A TUN_B MILLISECONDS [MBIT_PER_FLOW]");
    (void)prctl(PR_SET_PDEATHSIG, SIGKILL);
    delay = strtod(argv[3], NULL) * 1e-3;
    seconds_per_byte = argc > 4 ? 8e-6 / strtod(argv[4], NULL) : 0;

    struct pollfd ends[] = {{make_device(argv[1]), POLLIN, 0}, {make_device(argv[2]), POLLIN, 0}};
    puts("ready");
    (void)fflush(stdout);
    for (;;) {
        double wait = fmin(fmax(deliver_packets() - seconds_now(), 0), 0.5);

        (void)ppoll(ends, 2, &(struct timespec){0, (long)(wait * 1e9)}, NULL);
        take_packets(ends[0].fd, ends[1].fd);
        take_packets(ends[1].fd, ends[0].fd);
    }
}
