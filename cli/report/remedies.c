/* A transfer's time is taken to go with its bytes. What a job uses already shows in how many bytes
 * leave a host for each byte of its tensors. */
#include "remedies.h"

#include <math.h>

enum {
    LOCAL_STEPS = 50
};

static const double int8_part = 66.0 / 256;
/* Small tensors and padding make the bytes differ from the formulas by less than this factor. */
static const double leeway = 1.15;
static const double least_speed_up = 1.05;

typedef struct estimate {
    double step;
    double blocked;
    double transfer;
    text *out;
    int count;
} estimate;

static void add_speed_up(estimate *self, double new_step)
{
    text_add(self->out, "%s about %.1f times as fast with ",
             self->count++ == 0 ? " It would be" : ";", self->step / new_step);
}

/* What is hidden behind compute already gains nothing. */
static bool add_fewer_bytes(estimate *self, double part)
{
    double new_step = self->step - fmin(self->blocked, self->transfer * (1 - part));
    bool helps = self->step >= least_speed_up * new_step;

    if (helps)
        add_speed_up(self, new_step);
    return helps;
}

static bool is_about(double value, double expected)
{
    return value < expected * leeway && value > expected / leeway;
}

void remedies_add(const profile *profile, double step, double blocked, text *out)
{
    const double *of = profile->mean.of;
    int hosts = profile->totals->host_count;
    double plain = 2.0 * (hosts - 1) / hosts;
    double sent = of[NETWORK_BYTES] * profile->totals->rank_count / hosts;
    double part = fraction(sent, of[BATCH_BYTES] * plain);
    estimate self = {step, blocked, fmax(of[BATCH_TIME], blocked), .out = out};
    double local_step = step - blocked + self.transfer / LOCAL_STEPS;

    if (part > int8_part * leeway && add_fewer_bytes(&self, int8_part / fmin(part, 1)))
        text_add(out, "Compression.int8");
    if ((is_about(part, 1) || is_about(part, int8_part)) && add_fewer_bytes(&self, 1 / plain))
        text_add(out, "%d reduction servers, which change no result", hosts);
    if (profile->totals->has_steps && step >= least_speed_up * local_step) {
        add_speed_up(&self, local_step);
        text_add(out, "%d local steps, which train differently", LOCAL_STEPS);
    }
    if (self.count > 0)
        text_add(out, ".");
}
