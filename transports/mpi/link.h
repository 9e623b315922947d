/* The MPI transport. Bytes go as non-blocking messages, from whichever thread has the link.
 * Collectives are MPI's blocking ones, on a worker: Open MPI's others take twice as long. */
#ifndef MPI_LINK_H
#define MPI_LINK_H

#include "array.h"
#include "library.h"
#include "worker.h"

struct roundel_meeting {
    /* Two duplicates, because making a team's communicator sends messages of its own. */
    MPI_Comm for_bytes;
    MPI_Comm for_teams;
    double timeout;
    char *records;
    /* Something was left under way. */
    bool unclean;
};

/* A message that has arrived or is on its way out. */
typedef struct letter {
    struct letter *next;
    MPI_Message match;
    int bytes;
    int read;
    /* A block, or NULL. */
    char *data;
    struct stream *stream;
} letter;

/* One channel to and from one peer. */
typedef struct stream {
    letter *first;
    letter *last;
    /* For the first. */
    MPI_Request receiving;
    int sending;
    int channel;
} stream;

typedef struct contact {
    /* NULL until either side has sent anything. */
    stream *streams;
    bool greeted;
    bool has_left;
    bool was_told;
} contact;

typedef struct team_communicator {
    uint64_t team;
    MPI_Comm communicator;
} team_communicator;

struct roundel_link {
    roundel_meeting *meeting;
    int size;
    int channels;
    double timeout;

    bool is_connected;
    contact *contacts;
    /* Sends under way, and for each channel how many. */
    ARRAY(MPI_Request) requests;
    ARRAY(letter *) sent;
    ARRAY(int) finished;
    ARRAY(MPI_Status) statuses;
    int *unflushed;
    ARRAY(char *) spare_blocks;
    size_t block_count;
    /* A call has had to wait since the last poll. */
    bool expects;
    /* Its status is ROUNDEL_OK until MPI has failed. */
    roundel_fault failure;

    /* The rest is the worker's. */
    worker worker;
    ARRAY(team_communicator) teams;
    MPI_Comm communicator;
    const roundel_arithmetic *arithmetic;
    MPI_Op combine;
    /* Opaque values of 2^i bytes. */
    MPI_Datatype opaque[5];
    size_t opaque_count;
    char *scratch;
    _Atomic size_t scratch_bytes;
    /* For the calls with a v or a w. There are two of each for each rank. */
    int *counts;
    int *displacements;
};

enum {
    BLOCK_BYTES = 256 << 10
};

/* meeting.c */
roundel_status mpi_meet(const void *context, double timeout, int *rank, int *size,
                        roundel_meeting **out, roundel_fault *fault);
roundel_status mpi_share(roundel_meeting *meeting, const void *record, size_t bytes, void *records,
                         roundel_fault *fault);
void mpi_leave(roundel_meeting *meeting);

/* streams.c */
int64_t mpi_write(roundel_link *link, int peer, int channel, const struct iovec *parts, int count,
                  roundel_fault *fault);
int64_t mpi_read(roundel_link *link, int peer, int channel, const struct iovec *parts, int count,
                 roundel_fault *fault);
int mpi_poll(roundel_link *link);
/* False if something is still under way after `seconds`, which then needs the link's memory. */
bool streams_close(roundel_link *link, double seconds);

/* teams.c */
roundel_status teams_open(roundel_link *link, roundel_fault *fault);
void teams_close(roundel_link *link);
int mpi_run(roundel_link *link, const roundel_task *task, roundel_fault *fault);
int mpi_forget(roundel_link *link, uint64_t team, roundel_fault *fault);

#endif
