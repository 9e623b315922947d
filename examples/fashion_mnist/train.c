#include "train.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "complain.h"
#include "parallel.h"
#include "random.h"

/* Suits the default batch, and falls in a straight line to zero over the run. */
#define LEARNING_RATE 0.08f
/* A batch's gradient is noisier the smaller it is, so below this size the rate shrinks with it. */
#define FULL_RATE_BATCH 128

enum {
    REPORTS_PER_EPOCH = 2
};

typedef struct trainer {
    roundel_group *group;
    network *net;
    const dataset *training;
    const dataset *test;
    int batch;
    int steps_per_epoch;
    int64_t steps;
    int64_t steps_done;
    /* All ranks shuffle alike, so a step's images do not depend on how many ranks share them. */
    int *order;
    uint64_t random_state;
    /* This rank's loss over the steps since the last report. */
    double recent_loss;
    int recent_steps;
    struct timespec start;
} trainer;

static void shuffle(trainer *self)
{
    for (int i = 0; i < self->training->count; i++) {
        int other = random_below(&self->random_state, i + 1);

        self->order[i] = self->order[other];
        self->order[other] = i;
    }
}

static float learning_rate(const trainer *self)
{
    float remaining = 1 - (float)self->steps_done / (float)self->steps;
    float scale = self->batch < FULL_RATE_BATCH ? (float)self->batch / FULL_RATE_BATCH : 1;

    return LEARNING_RATE * scale * remaining;
}

static bool take_step(trainer *self)
{
    int first = (int)(self->steps_done % self->steps_per_epoch) * self->batch;
    share mine = parallel_share(self->group, self->batch);

    if (first == 0)
        shuffle(self);
    const int *picks = self->order + first + mine.first;
    self->recent_loss += network_forward(self->net, self->training, picks, mine.count).loss;
    if (!parallel_backward(self->group, self->net, self->batch))
        return false;
    network_update(self->net, learning_rate(self));
    self->steps_done++;
    self->recent_steps++;
    return true;
}

static bool measure_accuracy(trainer *self, double *accuracy)
{
    share mine = parallel_share(self->group, self->test->count);
    double correct = 0;

    for (int image = mine.first; image < mine.first + mine.count; image++)
        correct += network_forward(self->net, self->test, &image, 1).correct;
    if (!parallel_sum(self->group, "correct", &correct))
        return false;
    *accuracy = correct / self->test->count;
    return true;
}

static bool read_clock(struct timespec *now)
{
    return timespec_get(now, TIME_UTC) != 0 || complain("cannot read the clock\n");
}

/* Under a launcher the output is a pipe, which would hold the lines back until the end. */
static bool flush_progress(void)
{
    return fflush(stdout) == 0 || complain("cannot show progress: %s\n", strerror(errno));
}

static bool introduce(const trainer *self)
{
    if (roundel_rank(self->group) != 0)
        return true;
    printf("Fashion-MNIST, by Zalando Research: %d training images, %d test images\n",
           self->training->count, self->test->count);
    printf("ranks: %d, global batch: %d, layers: %d", roundel_size(self->group), self->batch,
           IMAGE_PIXELS);
    for (int index = 0; index < LAYERS; index++)
        printf("-%zu", self->net->layers[index].outputs);
    printf("\n");
    return flush_progress();
}

static bool report(trainer *self)
{
    double loss = self->recent_loss / ((double)self->recent_steps * self->batch);
    double accuracy;
    struct timespec now;

    self->recent_loss = 0;
    self->recent_steps = 0;
    if (!parallel_sum(self->group, "loss", &loss) || !measure_accuracy(self, &accuracy) ||
        !read_clock(&now))
        return false;
    if (roundel_rank(self->group) != 0)
        return true;

    double epochs = (double)self->steps_done / self->steps_per_epoch;
    double seconds = difftime(now.tv_sec, self->start.tv_sec) +
                     (double)(now.tv_nsec - self->start.tv_nsec) / 1e9;
    printf("step %5" PRId64 "/%" PRId64
           "  epoch %4.1f  loss %.4f  test accuracy %5.2f%%  %5.1f s\n",
           self->steps_done, self->steps, epochs, loss, 100 * accuracy, seconds);
    return flush_progress();
}

static bool run_steps(trainer *self)
{
    while (self->steps_done < self->steps) {
        /* `roundel report` explains what lies between these marks. */
        roundel_span step = {.kind = ROUNDEL_SPAN_STEP};

        roundel_begin_span(self->group, &step);
        bool ok = take_step(self);
        roundel_end_span(self->group, &step);
        if (!ok)
            return false;

        bool due = self->recent_steps * REPORTS_PER_EPOCH >= self->steps_per_epoch;
        if ((due || self->steps_done == self->steps) && !report(self))
            return false;
    }
    return true;
}

bool train(roundel_group *group, network *net, const dataset *training, const dataset *test,
           const options *settings)
{
    /* The images left over at the end of an epoch get their turn in another shuffle. */
    int steps_per_epoch = training->count / settings->batch;
    trainer self = {
        .group = group,
        .net = net,
        .training = training,
        .test = test,
        .batch = settings->batch,
        .steps_per_epoch = steps_per_epoch,
        .steps = settings->steps ? settings->steps : (int64_t)settings->epochs * steps_per_epoch,
        .order = calloc((size_t)training->count, sizeof(int)),
        /* Another sequence than the one that the weights come from. */
        .random_state = ~(uint64_t)settings->seed,
    };

    if (!self.order)
        return complain("out of memory for the order of the images\n");
    if (roundel_rank(group) == 0)
        network_randomize(net, (uint64_t)settings->seed);

    bool ok = parallel_broadcast_weights(group, net) && introduce(&self) &&
              read_clock(&self.start) && run_steps(&self);
    free(self.order);
    return ok;
}
