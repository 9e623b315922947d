/* One operation on test data, which knows what its result must be. */
#ifndef TESTS_TRIAL_H
#define TESTS_TRIAL_H

#include "expect.h"
#include "reference.h"

typedef struct placement placement;

/* A rank of a test job. */
typedef struct job {
    roundel_group *group;
    int rank;
    int size;
    /* Each rank's host, from TEST_HOSTS ("0,0,1"), or NULL if all share one. */
    int *hosts;
    /* The ring and NCCL sum in their own orders, so they get data for which that does not matter.
     */
    value_kind value_kind;
    /* NULL keeps trials in host memory. */
    const placement *placement;
} job;

job job_join(void);
void job_leave(job *self);

/* The members of a process set. */
typedef struct member_set {
    int process_set;
    int count;
    /* Each member's rank and host, and whether the test has made it join. */
    int *ranks;
    int *hosts;
    bool *joined;
} member_set;

member_set member_set_of_all(const job *job);

/* These add and remove the set, so every rank calls them. `ranks` may be in any order. */
member_set member_set_add(const job *job, const int *ranks, int count);
void member_set_remove(member_set *self, const job *job);

void member_set_free(member_set *self);

/* A rank's place among the members, or -1. */
int member_set_place(const member_set *self, int rank);

/* How many rows each member gives, where members may differ. */
typedef enum spread {
    EVEN,
    /* From none to twice as many. */
    UNEVEN,
    /* Likewise, but one member has none and the others have some. */
    ONE_EMPTY,
    /* An all-to-all's splits differ, but each member gets as many rows as it sends. */
    BALANCED
} spread;

enum {
    /* Each buffer has this many bytes of this value on either side. */
    GUARD_BYTES = 64,
    GUARD_VALUE = 0xa5
};

/* Memory that the allocator gave out. */
typedef struct grant {
    char *memory;
    char *data;
    size_t bytes;
    int64_t rows;
    bool made;
} grant;

typedef struct trial {
    /* Set these first. `op` needs no size, name, shape, set or buffers. Its count is in rows: for
     * an all-to-all, those that a member deals to each. */
    roundel_op op;
    uint64_t seed;
    /* Bytes by which the buffers miss their alignment. */
    size_t skew;

    const job *job;
    char name[48];
    char *memory;
    roundel_request *request;

    /* These may be set first too. Without a member set, all ranks take part. */
    const member_set *member_set;
    int64_t row_shape[2];
    int row_dimensions;
    spread spread;
    /* Use an allocator even if `output` would do. The trial is then `op.user`. */
    bool allocated;
    /* Where the collective can. */
    bool in_place;
    /* The input reaches a device only after trial_deliver(). */
    bool withheld;
    /* A send goes from this rank to `op.peer`, where it is turned into a receive. */
    int sender;
    /* If set, only about one in this many of a rank's rows is not zero. */
    int rarity;
    /* A sparse all-reduce names this many different rows at most. Zero means any in the table. */
    int64_t hot_rows;
    /* Replaces the even draw of those rows. It is given random bits. */
    int64_t (*draw_index)(uint64_t bits);

    /* `op.count` as it was set. */
    int64_t rows;
    int64_t shape[3];
    size_t output_bytes;
    /* All of `memory`, and the splits or indices at its start, which stay on the host. */
    size_t memory_bytes;
    size_t list_bytes;
    /* Set while the buffers are on a device. */
    struct device_copy *device_copy;
    grant grants[2];
    /* After trial_check(), a digest of the output, for results that no reference gives exactly. */
    uint64_t digest;
} trial;

/* Keeps a trial's buffers on a device while it runs. They are made and checked on the host. */
struct placement {
    /* Points `op` at a copy of `memory`, with room for so many bytes from the allocator. */
    void (*upload)(trial *self, size_t grant_bytes);
    void (*deliver)(trial *self);
    /* Where the device has the byte at `offset` of the memory for the allocator's values. */
    void *(*grant)(trial *self, size_t offset);
    void (*download)(trial *self);
    /* Frees the copy, and points `op` back at the host. */
    void (*release)(trial *self);
    void (*leave)(void);
};

/* A program that is linked with device.c has this, and job_join() then chooses it. */
extern const placement device_placement __attribute__((weak));

/* Whether this rank submits the operation. */
bool trial_involves(const trial *self, const job *job);

/* Makes the buffers and a name from the seed, which must be the same on all ranks. */
roundel_op *trial_prepare(trial *self, const job *job);

/* For a trial that is `withheld`. Just before the submit, the input is surely still on its way. */
void trial_deliver(trial *self);

/* Brings the buffers back from a device, as the checks also do. Straight after the wait, it shows
 * a result that was not there yet. */
void trial_fetch(trial *self);

/* Checks the output, that the input and the bytes around both are untouched, and frees them. */
void trial_check(trial *self);

/* For an operation that was refused: checks that nothing was written, and frees the buffers. */
void trial_check_untouched(trial *self);

/* Frees what the allocator gave, so that the operation can run again. */
void trial_forget_results(trial *self);

/* Frees the buffers, whatever they hold. */
void trial_discard(trial *self);

/* Prepares it, and sets `request`. */
void trial_submit(trial *self, const job *job);

/* Waits for `request` to succeed, and checks it. */
void trial_finish(trial *self);

/* Prepares and checks it, around roundel_execute(). */
void trial_run(trial *self, const job *job);

/* A float32 sum. */
trial trial_sum(uint64_t seed, int64_t count);

/* Any collective on float32 rows of `width` elements. A sparse one has a table of 1,000 rows. */
trial trial_of(roundel_collective collective, uint64_t seed, int64_t rows, int64_t width);

#endif
