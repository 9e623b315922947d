#include "watchdog.h"

#include <stdlib.h>

#include "macros.h"

enum {
    TICKS_PER_TIMEOUT = 5
};

/* An error is due within a second of its timeout, and an idle job should cost next to nothing. */
static const double longest_period = 0.5;
static const double shortest_period = 0.01;

static double period_for(const options *options)
{
    double period = MIN(options->timeout, options->stall_timeout / 2) / TICKS_PER_TIMEOUT;

    return MIN(MAX(period, shortest_period), longest_period);
}

bool watchdog_init(watchdog *self, control *control, member *member, const options *options,
                   int process)
{
    *self = (watchdog){control, member, .period = options != NULL ? period_for(options) : 0};
    rank_monitor_init(&self->monitor, member, process, self->period);
    if (!heartbeats_init(&self->heartbeats, control, options, self->period))
        return false;
    if (options == NULL || control_parent(control) != NULL)
        return true;

    self->inspector = calloc(1, sizeof *self->inspector);
    if (self->inspector == NULL)
        return false;
    self->inspector->options = options;
    self->inspector->stall_timeout = options->stall_timeout;
    self->inspector->topology = control->tree.topology;
    return true;
}

void watchdog_free(watchdog *self)
{
    if (self->inspector != NULL)
        stall_inspector_free(self->inspector);
    free(self->inspector);
    heartbeats_free(&self->heartbeats);
}

static void pass_report_up(watchdog *self, uint64_t serial, int rank, blob body)
{
    neighbour *parent = control_parent(self->control);

    if (parent != NULL)
        put_message(&parent->outgoing, MESSAGE_REPORT, body);
    else
        stall_inspector_hear(self->inspector, serial, rank, body);
}

void watchdog_set_stall_timeout(watchdog *self, double seconds)
{
    neighbour *parent = control_parent(self->control);

    if (parent != NULL)
        put_stall_timeout(&parent->outgoing, seconds);
    else if (self->inspector != NULL)
        self->inspector->stall_timeout = seconds;
}

metrics watchdog_metrics(const watchdog *self)
{
    metrics now = self->earlier;

    now.counters[COUNTER_WAITED_FOR] += self->member->waited_for;
    now.counters[COUNTER_SILENT_STALLS] += self->heartbeats.silences;
    if (self->inspector != NULL) {
        now.counters[COUNTER_LATE_STALLS] += self->inspector->late_stalls;
        now.counters[COUNTER_DIVERGED_STALLS] += self->inspector->diverged_stalls;
    }
    if (self->source.add != NULL)
        self->source.add(self->source.user, now.counters);
    return now;
}

static void on_health_query(watchdog *self, uint64_t serial, const op_ref *question)
{
    report own = rank_monitor_report(&self->monitor);
    buffer message = {0};
    reader body;
    int type;

    for (int i = 0; i < self->control->child_count; i++) {
        if (!heartbeats_are_unanswered(&self->heartbeats, i))
            put_health_query(&self->control->neighbours[i].outgoing, serial, self->earlier.job,
                             question);
    }
    own.answer = rank_monitor_answer(&self->monitor, question);
    own.metrics = watchdog_metrics(self);
    put_report(&message, serial, &own);
    if (next_message(&message, &type, &body))
        pass_report_up(self, serial, own.rank, get_rest(&body));
    buffer_free(&message);
}

static void act_for_inspector(watchdog *self)
{
    stall_inspector *inspector = self->inspector;

    if (inspector == NULL)
        return;
    while (inspector->has_new_query) {
        inspector->has_new_query = false;
        on_health_query(self, inspector->serial, &inspector->question);
    }
    if (inspector->failure.status != ROUNDEL_OK)
        member_ask_to_close(self->member, &inspector->failure);
}

static void on_message(watchdog *self, int index, int type, reader *body)
{
    bool is_child = index < self->control->child_count;
    reader whole = *body;
    op_ref question;
    report heard;

    if (type == MESSAGE_HEARTBEAT) {
        heartbeats_receive(&self->heartbeats, index, body);
    } else if (type == MESSAGE_HEALTH_QUERY && !is_child) {
        uint64_t serial = get_health_query(body, &self->earlier.job, &question);

        if (reader_is_at_end(body))
            on_health_query(self, serial, &question);
    } else if (type == MESSAGE_REPORT && is_child) {
        uint64_t serial = get_report(body, self->control->tree.topology->size, &heard);

        if (reader_is_at_end(body))
            pass_report_up(self, serial, heard.rank, get_rest(&whole));
    } else if (type == MESSAGE_STALL_TIMEOUT && is_child) {
        double seconds = get_stall_timeout(body);

        if (reader_is_at_end(body))
            watchdog_set_stall_timeout(self, seconds);
    } else {
        body->bad = true;
    }
}

roundel_status watchdog_receive(watchdog *self, roundel_fault *fault)
{
    control *control = self->control;
    reader body;
    int type;

    control->has_health_messages = false;
    for (int i = 0; i < control->neighbour_count; i++) {
        while (next_message(&control->neighbours[i].health_messages, &type, &body)) {
            on_message(self, i, type, &body);
            if (!reader_is_at_end(&body))
                return control_reject_message(control, control->neighbours[i].rank, fault);
        }
    }
    act_for_inspector(self);
    return ROUNDEL_OK;
}

double watchdog_tick(watchdog *self, double elapsed, activity activity)
{
    double counted = watchdog_time_awake(self, elapsed);

    rank_monitor_tick(&self->monitor, counted, activity);
    heartbeats_tick(&self->heartbeats, counted);

    heartbeat subtree =
        heartbeats_of_subtree(&self->heartbeats, rank_monitor_report(&self->monitor).heartbeat);
    self->monitor.job_quiet_for = heartbeats_send(&self->heartbeats, subtree);
    if (self->inspector != NULL && !member_is_closed(self->member)) {
        stall_inspector_tick(self->inspector, subtree);
        act_for_inspector(self);
    }
    return counted;
}
