/* Logistic regression that goes on when ranks are killed, and takes in new ones:
 *
 *   roundel run -np 4 --min-np 2 elastic_trainer [STEPS [MILLISECONDS_A_STEP]]
 *
 * Each step has the same global batch however many ranks share it, so the losses are the same too.
 */
#include <math.h>
#include <roundel/roundel.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum {
    FEATURES = 256,
    BATCH = 96,
    RECOVERY_SECONDS_WITH_NOTICE = 5,
    STEPS_FOR_A_LINE = 100
};

typedef struct state {
    int64_t step;
    /* Of the steps' numbers, which shows that each has been applied once. */
    int64_t total;
    float weights[FEATURES];
} state;

static volatile sig_atomic_t is_asked_to_leave;
static volatile sig_atomic_t is_recovering;

/* A recovery may wait long for newcomers, which a rank with notice has no time for. */
static void limit_recovery(void)
{
    alarm(is_asked_to_leave && is_recovering ? RECOVERY_SECONDS_WITH_NOTICE : 0);
}

static void on_sigterm(int number)
{
    (void)number;
    is_asked_to_leave = 1;
    limit_recovery();
}

static void on_sigalrm(int number)
{
    (void)number;
    _exit(ROUNDEL_EXIT_DISMISSED);
}

/* Makes up one example, whose label is the sign of a fixed sum of its features. */
static float make_example(uint64_t number, float features[FEATURES])
{
    uint64_t random = number * 0x9e3779b97f4a7c15U;
    float sum = 0;

    for (int i = 0; i < FEATURES; i++) {
        random = (random ^ random >> 29) * 6364136223846793005U + 1442695040888963407U;
        features[i] = (float)(random >> 40) / (1 << 23) - 1;
        sum += features[i] * (float)(i % 7 - 3);
    }
    return sum > 0 ? 1 : 0;
}

static float predict(const state *model, const float features[FEATURES])
{
    float sum = 0;

    for (int i = 0; i < FEATURES; i++)
        sum += features[i] * model->weights[i];
    return 1 / (1 + expf(-sum));
}

static roundel_status take_step(roundel_group *group, state *model)
{
    float gradient[FEATURES] = {0};
    float features[FEATURES];

    for (int place = roundel_rank(group); place < BATCH; place += roundel_size(group)) {
        float label = make_example((uint64_t)(model->step * BATCH + place), features);
        float error = predict(model, features) - label;

        for (int i = 0; i < FEATURES; i++)
            gradient[i] += error * features[i] / BATCH;
    }

    roundel_status status = roundel_allreduce(group, "gradient", gradient, gradient, FEATURES,
                                              ROUNDEL_FLOAT32, ROUNDEL_SUM);
    for (int i = 0; i < FEATURES; i++)
        model->weights[i] -= 2 * gradient[i];
    model->total += ++model->step;
    return status;
}

static void report(const roundel_group *group, const state *model)
{
    float features[FEATURES];
    uint32_t print = 0;
    int right = 0;

    for (uint64_t number = 0; number < 1000; number++) {
        float label = make_example(~number, features);

        right += fabsf(predict(model, features) - label) < 0.5F;
    }
    for (size_t i = 0; i < sizeof model->weights; i++)
        print = print * 31 + ((const unsigned char *)model->weights)[i];
    printf("step %lld total %lld accuracy %.3f weights %08x ranks %d\n", (long long)model->step,
           (long long)model->total, right / 1000.0, (unsigned)print, roundel_size(group));
}

/* Works on a copy, so that `saved` is whole wherever a failure comes. */
static roundel_status train(roundel_group *group, state *saved, int64_t steps, long pause)
{
    long long committed = -1;
    state model = *saved;
    roundel_status status =
        roundel_broadcast(group, "state", &model, sizeof model, ROUNDEL_UINT8, 0);

    if (status == ROUNDEL_OK)
        printf("epoch %lld: rank %d of %d, process %d, from step %lld\n",
               (long long)roundel_epoch(group), roundel_rank(group), roundel_size(group),
               (int)getpid(), (long long)model.step);
    while (status == ROUNDEL_OK) {
        *saved = model;
        status = roundel_commit(group, is_asked_to_leave);
        committed = status == ROUNDEL_OK ? model.step : committed;
        if (status == ROUNDEL_OK && (model.step % STEPS_FOR_A_LINE == 0 || model.step == steps))
            report(group, &model);
        if (status != ROUNDEL_OK || model.step == steps)
            break;
        nanosleep(&(struct timespec){pause / 1000, pause % 1000 * 1000000}, NULL);
        status = take_step(group, &model);
    }
    if (status != ROUNDEL_OK && committed >= 0)
        printf("epoch %lld: ended with step %lld committed\n", (long long)roundel_epoch(group),
               committed);
    return status;
}

/* Any other failure would only come again. */
static int is_recoverable(roundel_status status)
{
    return status == ROUNDEL_ERROR_PEER_LOST || status == ROUNDEL_ERROR_TIMEOUT ||
           status == ROUNDEL_ERROR_SHUTDOWN || status == ROUNDEL_ERROR_CHANGING;
}

int main(int argc, char **argv)
{
    int64_t steps = argc > 1 ? strtoll(argv[1], NULL, 10) : 1000;
    long pause = argc > 2 ? strtol(argv[2], NULL, 10) : 0;
    roundel_group *group;
    state saved = {0};

    (void)setvbuf(stdout, NULL, _IOLBF, 0);
    roundel_status status = roundel_init(NULL, &group);
    sigaction(SIGTERM, &(struct sigaction){.sa_handler = on_sigterm}, NULL);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_sigalrm}, NULL);
    while (status == ROUNDEL_OK && is_recoverable(status = train(group, &saved, steps, pause))) {
        (void)fprintf(stderr, "%s\n", roundel_last_error());
        is_recovering = 1;
        limit_recovery();
        status = roundel_recover(&group);
        is_recovering = 0;
        limit_recovery();
    }

    if (status != ROUNDEL_OK)
        (void)fprintf(stderr, "%s\n", roundel_last_error());
    roundel_shutdown(group);
    return status == ROUNDEL_ERROR_DISMISSED ? ROUNDEL_EXIT_DISMISSED : status != ROUNDEL_OK;
}
