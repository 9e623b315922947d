#include "inquiry.h"

#include <math.h>
#include <string.h>

#include "macros.h"

enum {
    /* Whoever has not answered by then is frozen, or below a rank that is. */
    TICKS_FOR_ANSWERS = 2
};

/* Pulses take a tick for each level of the tree, and the report has to be out within 5 s. */
static const double divergence_report_seconds = 2.5;
static const double divergence_limit_seconds = 60;

void inquiry_free(inquiry *self)
{
    roll_free(&self->roll);
    buffer_free(&self->status);
}

/* Whoever expects long waits may have them on all ranks at once, in threads of their own. */
static double divergence_limit(const inquiry *self)
{
    return MIN(MAX(divergence_limit_seconds, self->options->stall_warning),
               self->options->stall_timeout);
}

static double divergence_onset(const inquiry *self)
{
    return MIN(divergence_report_seconds, divergence_limit(self) / 2);
}

static double lateness_onset(const inquiry *self)
{
    return MIN(self->options->stall_warning, self->options->stall_timeout / 2);
}

/* Each report waits twice as long as the one before. */
static bool lateness_is_due(const inquiry *self, double wait)
{
    return wait >=
           MIN(ldexp(lateness_onset(self), self->lateness_reports), self->options->stall_timeout);
}

static bool divergence_is_due(const inquiry *self, double stuck_for)
{
    return stuck_for >=
           (self->has_reported_divergence ? divergence_limit(self) : divergence_onset(self));
}

static void call_roll(inquiry *self, purpose purpose, mention question)
{
    /* The question may lie in the last roll. */
    if (question.collective != 0) {
        memcpy(self->spelling, question.key.name, question.key.length + 1);
        question.key.name = self->spelling;
    }
    self->question = question;
    self->serial++;
    self->ticks = 0;
    self->is_calling = roll_begin(&self->roll, self->roster);
    self->purpose = self->is_calling ? purpose : NO_INQUIRY;
}

static void pronounce(inquiry *self, text *finding, bool is_fatal, double limit)
{
    bool is_set = limit == self->options->stall_timeout;
    const char *source = is_set ? " (ROUNDEL_STALL_TIMEOUT)" : "";

    if (is_fatal)
        fault_set(&self->verdict, ROUNDEL_ERROR_TIMEOUT, "%s; the limit is %g s%s", finding->data,
                  limit, source);
    else if (isinf(limit))
        log_line(self->options, LOG_WARNING, "%s", finding->data);
    else
        log_line(self->options, LOG_WARNING, "%s; this becomes an error at %g s%s", finding->data,
                 limit, source);
}

static void conclude(inquiry *self)
{
    pulse all = roll_pulse(&self->roll);
    purpose purpose = self->purpose;
    double stall_limit = self->options->stall_timeout;
    char room[sizeof self->verdict.message - 200];
    text finding = TEXT_IN(room);

    self->purpose = NO_INQUIRY;
    if (purpose == FOR_OLDEST && lateness_is_due(self, all.longest_wait)) {
        call_roll(self, FOR_MISSING, roll_oldest_wait(&self->roll));
        return;
    }
    if (purpose == FOR_STATUS) {
        roll_write_status(&self->roll, &self->status);
        self->wants_status = false;
    } else if (purpose == FOR_DIVERGENCE && divergence_is_due(self, all.stuck_for)) {
        explain_divergence(&self->roll, &finding);
        pronounce(self, &finding, all.stuck_for >= divergence_limit(self), divergence_limit(self));
        self->has_reported_divergence = true;
    } else if (purpose == FOR_MISSING && self->question.collective != 0 &&
               lateness_is_due(self, all.longest_wait)) {
        explain_lateness(&self->roll, &self->question, &finding);
        pronounce(self, &finding, all.longest_wait >= stall_limit, stall_limit);
        self->lateness_reports++;
    }
    roll_free(&self->roll);
}

void inquiry_hear(inquiry *self, uint64_t serial, int rank, blob body)
{
    if (self->purpose == NO_INQUIRY || serial != self->serial)
        return;
    roll_add(&self->roll, rank, body);
    if (self->roll.count == self->roster->size)
        conclude(self);
}

void inquiry_tick(inquiry *self, pulse all)
{
    self->has_reported_divergence &= all.stuck_for >= divergence_onset(self);
    if (all.longest_wait < lateness_onset(self))
        self->lateness_reports = 0;
    if (self->purpose != NO_INQUIRY && ++self->ticks >= TICKS_FOR_ANSWERS)
        conclude(self);

    if (self->purpose != NO_INQUIRY)
        return;
    /* Nobody is late while all are blocked. */
    if (divergence_is_due(self, all.stuck_for))
        call_roll(self, FOR_DIVERGENCE, (mention){0});
    else if (all.stuck_for == 0 && lateness_is_due(self, all.longest_wait))
        call_roll(self, FOR_OLDEST, (mention){0});
    else if (self->wants_status)
        call_roll(self, FOR_STATUS, (mention){0});
}
