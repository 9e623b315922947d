#include "crew.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "clock.h"
#include "signals.h"
#include "text.h"

static relay relay_for(console *out, int rank, int fd, bool is_tagged)
{
    relay stream = {.voice.fd = fd, .out = out};

    if (is_tagged)
        snprintf(stream.voice.tag, sizeof stream.voice.tag, "[%d] ", rank);
    return stream;
}

roundel_status crew_open(crew *ranks, const job_plan *plan, console *out, roundel_fault *fault)
{
    ranks->plan = plan;
    ranks->out = out;
    ranks->endings = calloc((size_t)plan->size, sizeof *ranks->endings);
    ranks->members = ranks->endings ? calloc((size_t)plan->size, sizeof *ranks->members) : NULL;
    if (!ranks->members)
        return fail_no_memory(fault);
    for (int rank = 0; rank < plan->size; rank++)
        ranks->members[rank] = (crew_member){relay_for(out, rank, STDOUT_FILENO, plan->tags_stdout),
                                             relay_for(out, rank, STDERR_FILENO, true)};
    return plan->log_folder ? logs_open(&ranks->logs, plan->log_folder, plan->size, fault)
                            : ROUNDEL_OK;
}

void crew_note_output(crew *ranks, int rank, int fd, const char *bytes, size_t length)
{
    crew_member *member = &ranks->members[rank];
    roundel_fault fault;

    relay_take(fd == STDOUT_FILENO ? &member->output : &member->errors, bytes, length);
    if (logs_write(&ranks->logs, rank, fd, bytes, length, &fault) != ROUNDEL_OK &&
        !ranks->has_lost_logs) {
        ranks->has_lost_logs = true;
        console_say(ranks->out, "%s", fault.message);
    }
}

void crew_note_exit(crew *ranks, int rank, int wait_status)
{
    const relay *errors = &ranks->members[rank].errors;
    bool is_failure = wait_status != 0 && !ranks->is_dismissed;

    ranks->ended++;
    ranks->has_failure |= is_failure;
    ranks->endings[rank] = (ending){
        .is_failure = is_failure,
        .wait_status = wait_status,
        .time = errors->ended_at > 0 ? errors->ended_at : clock_now(),
        .last_words = errors->tail.string,
    };
}

static void add_rank(text *out, const host_list *hosts, int rank)
{
    text_add(out, "rank %d", rank);
    for (size_t i = 0; i < hosts->count; i++)
        if (rank >= hosts->items[i].first_rank &&
            rank < hosts->items[i].first_rank + hosts->items[i].slots)
            text_add(out, " (%s)", hosts->items[i].name);
}

int crew_report_failure(const crew *ranks)
{
    int rank = ranks->has_failure ? blame(ranks->endings, ranks->plan->size) : -1;
    char label[sizeof(host) + 32];
    text who = TEXT_IN(label);

    if (rank < 0)
        return 0;
    add_rank(&who, &ranks->plan->hosts, rank);

    int wait_status = ranks->endings[rank].wait_status;
    console_say(ranks->out, "%s %s", label, ending_describe(wait_status).string);
    return ending_exit_status(wait_status);
}

void crew_end_output(crew *ranks)
{
    for (int rank = 0; ranks->members && rank < ranks->plan->size; rank++) {
        relay_take(&ranks->members[rank].output, NULL, 0);
        relay_take(&ranks->members[rank].errors, NULL, 0);
    }
}

void crew_free(crew *ranks)
{
    logs_close(&ranks->logs);
    free(ranks->members);
    free(ranks->endings);
}
