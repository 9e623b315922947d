#include "stall_inspector.h"

#include <math.h>
#include <string.h>

#include "explain.h"
#include "macros.h"

enum {
    /* Whoever has not answered by then is frozen, or below a rank that is. */
    TICKS_FOR_ANSWERS = 2
};

/* Heartbeats take a tick for each level of the tree, and the report has to be out within 5 s. */
static const double divergence_report_seconds = 2.5;
static const double divergence_limit_seconds = 60;

void stall_inspector_free(stall_inspector *self)
{
    report_set_free(&self->reports);
    buffer_free(&self->status);
}

/* Whoever expects long waits may have them on all ranks at once, in threads of their own. */
static double divergence_limit(const stall_inspector *self)
{
    return MIN(MAX(divergence_limit_seconds, self->options->stall_warning), self->stall_timeout);
}

static double divergence_onset(const stall_inspector *self)
{
    return MIN(divergence_report_seconds, divergence_limit(self) / 2);
}

static double lateness_onset(const stall_inspector *self)
{
    return MIN(self->options->stall_warning, self->stall_timeout / 2);
}

/* Each report waits twice as long as the one before. */
static bool lateness_is_due(const stall_inspector *self, double wait)
{
    return wait >= MIN(ldexp(lateness_onset(self), self->lateness_reports), self->stall_timeout);
}

static bool divergence_is_due(const stall_inspector *self, double stuck_for)
{
    return stuck_for >=
           (self->has_reported_divergence ? divergence_limit(self) : divergence_onset(self));
}

static void start_query(stall_inspector *self, query_purpose purpose, op_ref question)
{
    /* The question's name may lie in the last query's reports. */
    if (question.collective != 0) {
        memcpy(self->name_text, question.key.name, question.key.length + 1);
        question.key.name = self->name_text;
    }
    self->question = question;
    self->serial++;
    self->ticks = 0;
    self->has_new_query = report_set_begin(&self->reports, self->topology);
    self->purpose = self->has_new_query ? purpose : NO_QUERY;
}

static void report_stall(stall_inspector *self, text *finding, bool is_fatal, double limit)
{
    bool is_set = limit == self->options->stall_timeout;
    const char *source = is_set ? " (ROUNDEL_STALL_TIMEOUT)" : "";

    if (is_fatal)
        fault_set(&self->failure, ROUNDEL_ERROR_TIMEOUT, "%s; the limit is %g s%s", finding->data,
                  limit, source);
    else if (isinf(limit))
        log_line(self->options, LOG_WARNING, "%s", finding->data);
    else
        log_line(self->options, LOG_WARNING, "%s; this becomes an error at %g s%s", finding->data,
                 limit, source);
}

static void finish_query(stall_inspector *self)
{
    heartbeat all = report_set_heartbeat(&self->reports);
    query_purpose purpose = self->purpose;
    double stall_limit = self->stall_timeout;
    char room[sizeof self->failure.message - 200];
    text finding = TEXT_IN(room);

    self->purpose = NO_QUERY;
    /* Any query serves, so that the reports of a stall do not hold up a caller. */
    if (self->wants_status)
        report_set_write_status(&self->reports, &self->status);
    self->wants_status = false;
    if (purpose == FOR_OLDEST && lateness_is_due(self, all.longest_wait)) {
        start_query(self, FOR_MISSING, report_set_oldest_wait(&self->reports));
        return;
    }
    if (purpose == FOR_DIVERGENCE && divergence_is_due(self, all.stuck_for)) {
        explain_divergence(&self->reports, &finding);
        report_stall(self, &finding, all.stuck_for >= divergence_limit(self),
                     divergence_limit(self));
        self->diverged_stalls += !self->has_reported_divergence;
        self->has_reported_divergence = true;
    } else if (purpose == FOR_MISSING && self->question.collective != 0 &&
               lateness_is_due(self, all.longest_wait)) {
        explain_lateness(&self->reports, &self->question, &finding);
        report_stall(self, &finding, all.longest_wait >= stall_limit, stall_limit);
        self->late_stalls += self->lateness_reports == 0;
        self->lateness_reports++;
    }
    report_set_free(&self->reports);
}

void stall_inspector_hear(stall_inspector *self, uint64_t serial, int rank, blob body)
{
    if (self->purpose == NO_QUERY || serial != self->serial)
        return;
    report_set_add(&self->reports, rank, body);
    if (self->reports.count == self->topology->size)
        finish_query(self);
}

void stall_inspector_tick(stall_inspector *self, heartbeat all)
{
    self->has_reported_divergence &= all.stuck_for >= divergence_onset(self);
    if (all.longest_wait < lateness_onset(self))
        self->lateness_reports = 0;
    if (self->purpose != NO_QUERY && ++self->ticks >= TICKS_FOR_ANSWERS)
        finish_query(self);

    if (self->purpose != NO_QUERY)
        return;
    /* Nobody is late while all are blocked. */
    if (divergence_is_due(self, all.stuck_for))
        start_query(self, FOR_DIVERGENCE, (op_ref){0});
    else if (all.stuck_for == 0 && lateness_is_due(self, all.longest_wait))
        start_query(self, FOR_OLDEST, (op_ref){0});
    else if (self->wants_status)
        start_query(self, FOR_STATUS, (op_ref){0});
}
