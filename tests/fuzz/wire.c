/* The control channel. An input is a rank and then its steps, in which its parent and its children
 * send it any bytes at all. The seeds are what each rank lives through in small, honest jobs. */
#include "macros.h"
#include "subject.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    reader in = reader_of((blob){data, size});
    subject tested;

    subject_init(&tested, (int)(take_byte(&in) % JOB_SIZE));
    subject_play(&tested, &in);
    subject_free(&tested);
    return 0;
}

enum {
    /* Enough for a message to go up the tree and its answer to come down. */
    ROUND_TRIP_TURNS = 6,
    /* Enough for the subjects' stall timeout. */
    STALL_TICKS = 14,
    URGENT = 2,
    PAIR = SUBMISSION_COUNT - 3,
    PROBE = SUBMISSION_COUNT - 2,
    JOIN = SUBMISSION_COUNT - 1
};

static subject ranks[JOB_SIZE];
static buffer recordings[JOB_SIZE];

static void record(int rank, step step, int argument, blob heard)
{
    unsigned char head[] = {(unsigned char)step, (unsigned char)argument,
                            (unsigned char)heard.length};
    buffer *recording = &recordings[rank];
    size_t start = recording->end;

    put_bytes(recording, (blob){head, step == STEP_HEAR ? 3 : 2});
    put_bytes(recording, heard);

    reader added = reader_of((blob){recording->data + start, recording->end - start});
    subject_play(&ranks[rank], &added);
    REQUIRE(!ranks[rank].has_refused);
}

static void act(int rank, step step, int argument)
{
    record(rank, step, argument, (blob){"", 0});
}

static void deliver(int sender, neighbour *link)
{
    const neighbour *theirs = ranks[link->rank].control.neighbours;
    buffer *out = &link->outgoing;
    int index = 0;

    while (theirs[index].rank != sender)
        index++;
    while (buffer_length(out) > 0) {
        blob piece = {out->data + out->begin, MIN(buffer_length(out), (size_t)UINT8_MAX)};

        record(link->rank, STEP_HEAR, index, piece);
        buffer_consume(out, piece.length);
    }
}

static void run(step step, int argument, int times)
{
    for (int i = 0; i < times * JOB_SIZE; i++) {
        control *control = &ranks[i % JOB_SIZE].control;

        act(i % JOB_SIZE, step, argument);
        for (int j = 0; j < control->neighbour_count; j++)
            deliver(i % JOB_SIZE, &control->neighbours[j]);
    }
}

static void begin_job(void)
{
    for (int rank = 0; rank < JOB_SIZE; rank++) {
        subject_init(&ranks[rank], rank);
        recordings[rank] = (buffer){0};
        put_number(&recordings[rank], (uint64_t)rank);
    }
}

static void end_job(void)
{
    act(3, STEP_LEAVE, 0);
    run(STEP_TURN, 0, ROUND_TRIP_TURNS);
    for (int rank = 0; rank < JOB_SIZE; rank++) {
        save_seed((blob){recordings[rank].data, recordings[rank].end});
        buffer_free(&recordings[rank]);
        subject_free(&ranks[rank]);
    }
}

/* The second time, the name is known by its number. */
static void record_repeats(int choice)
{
    begin_job();
    for (int i = 0; i < 2; i++) {
        run(STEP_SUBMIT, choice, 1);
        run(STEP_TURN, 0, ROUND_TRIP_TURNS);
    }
    end_job();
}

/* The last one comes to find the others' inputs on offer. */
static void record_latecomer(int late)
{
    begin_job();
    for (int rank = 0; rank < JOB_SIZE; rank++) {
        if (rank != late)
            act(rank, STEP_SUBMIT, URGENT);
    }
    run(STEP_TURN, 0, ROUND_TRIP_TURNS);
    act(late, STEP_SUBMIT, URGENT);
    act(late, STEP_TURN, 0);
    REQUIRE(ranks[late].successes == (late == 1));
    run(STEP_TURN, 0, ROUND_TRIP_TURNS);
    end_job();
}

static void record_stand_ins(int choice)
{
    begin_job();
    for (int rank = 0; rank < JOB_SIZE; rank++)
        act(rank, STEP_SUBMIT, rank < 2 ? choice : JOIN);
    run(STEP_TURN, 0, ROUND_TRIP_TURNS);
    act(0, STEP_SUBMIT, JOIN);
    act(1, STEP_SUBMIT, JOIN);
    run(STEP_TURN, 0, ROUND_TRIP_TURNS);
    REQUIRE(ranks[4].successes > 0);
    end_job();
}

/* Rank 3 sends to rank 2, and rank 1 to rank 0. */
static void record_probes(void)
{
    begin_job();
    run(STEP_SUBMIT, PROBE, 1);
    act(1, STEP_SUBMIT, PAIR);
    act(3, STEP_SUBMIT, PAIR);
    run(STEP_TURN, 0, ROUND_TRIP_TURNS);
    REQUIRE(ranks[0].successes == 1 && ranks[2].successes == 1 && ranks[4].successes == 0);
    end_job();
}

static void record_set(int choice)
{
    begin_job();
    run(STEP_CHANGE_SETS, 0, 1);
    run(STEP_TURN, 0, ROUND_TRIP_TURNS);
    REQUIRE(ranks[4].set > 0);
    run(STEP_SUBMIT, ON_SET + choice, 1);
    run(STEP_TURN, 0, ROUND_TRIP_TURNS);
    act(3, STEP_SUBMIT, ON_SET + choice);
    run(STEP_CHANGE_SETS, ranks[4].set, 1);
    run(STEP_TURN, 0, ROUND_TRIP_TURNS);
    end_job();
}

/* The ranks submit different things. If they are also blocked, they have diverged. */
static void record_stall(bool is_blocked)
{
    begin_job();
    for (int rank = 0; rank < JOB_SIZE; rank++)
        act(rank, STEP_SUBMIT, rank);
    act(0, STEP_ASK_STATUS, 0);
    run(STEP_TICK, is_blocked, 2 * STALL_TICKS);
    REQUIRE(ranks[0].negotiator.member.cause.status == ROUNDEL_ERROR_TIMEOUT);
    end_job();
}

void make_seeds(void)
{
    record_probes();
    for (int choice = 0; choice < SUBMISSION_COUNT; choice++)
        record_repeats(choice);
    for (int choice = 0; choice < JOIN; choice++)
        record_stand_ins(choice);
    record_latecomer(1);
    record_latecomer(3);
    record_set(0);
    record_set(JOIN);
    record_stall(false);
    record_stall(true);
}
