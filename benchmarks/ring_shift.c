/* Usage: ring_shift [ROUNDS]
 *
 * Times one send from rank 0 to rank 1, and a ring shift in which every rank receives from its left
 * and sends to its right. The two take turns. The ranks come to the shift 10 ms apart, and its time
 * includes that. */
#include <roundel/roundel.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum {
    COUNT = 8 << 20,
    STAGGER_NANOSECONDS = 10 * 1000 * 1000
};

static roundel_group *group;
static int32_t sent[COUNT];
static int32_t received[COUNT];

static void require(roundel_status status)
{
    if (status != ROUNDEL_OK) {
        (void)fprintf(stderr, "%s\n", roundel_last_error());
        exit(1);
    }
}

static double now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec * 1e-9;
}

static int32_t value_of(int rank, int round, int index)
{
    return index * 31 + rank * 7 + round;
}

static roundel_request *start(roundel_collective collective, int peer)
{
    roundel_request *request = NULL;
    roundel_op op = {.struct_size = sizeof op,
                     .collective = collective,
                     .input = collective == ROUNDEL_SEND ? sent : NULL,
                     .output = collective == ROUNDEL_SEND ? NULL : received,
                     .count = COUNT,
                     .dtype = ROUNDEL_INT32,
                     .peer = peer};

    require(roundel_submit(group, &op, &request));
    return request;
}

static void send_once(int rank, int size)
{
    (void)size;
    if (rank < 2)
        require(roundel_wait(start(rank == 0 ? ROUNDEL_SEND : ROUNDEL_RECEIVE, 1 - rank)));
}

static void shift(int rank, int size)
{
    for (int i = 0; i < rank; i++)
        nanosleep(&(struct timespec){.tv_nsec = STAGGER_NANOSECONDS}, NULL);

    roundel_request *receive = start(ROUNDEL_RECEIVE, (rank + size - 1) % size);
    roundel_request *send = start(ROUNDEL_SEND, (rank + 1) % size);
    require(roundel_wait(receive));
    require(roundel_wait(send));
}

/* The slowest rank's. */
static double seconds_of(void (*work)(int rank, int size))
{
    require(roundel_barrier(group, "start"));

    double began = now();
    work(roundel_rank(group), roundel_size(group));

    double seconds = now() - began;
    require(roundel_allreduce(group, "time", &seconds, &seconds, 1, ROUNDEL_FLOAT64, ROUNDEL_MAX));
    return seconds;
}

int main(int argc, char **argv)
{
    long rounds = argc > 1 ? strtol(argv[1], NULL, 10) : 3;

    require(roundel_init(NULL, &group));

    int rank = roundel_rank(group);
    int left = (rank + roundel_size(group) - 1) % roundel_size(group);
    /* Round 0 opens the connections, and is not reported. */
    for (int round = 0; round <= rounds; round++) {
        for (int i = 0; i < COUNT; i++)
            sent[i] = value_of(rank, round, i);

        double one = seconds_of(send_once);
        double all = seconds_of(shift);
        for (int i = 0; i < COUNT; i++) {
            if (received[i] != value_of(left, round, i)) {
                (void)fprintf(stderr, "rank %d received a wrong value at %d\n", rank, i);
                return 1;
            }
        }
        if (rank == 0 && round > 0)
            printf("one send %4.0f ms   ring shift %4.0f ms   ratio %.2f\n", one * 1e3, all * 1e3,
                   all / one);
    }
    require(roundel_shutdown(group));
    return 0;
}
