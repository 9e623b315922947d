#include "rank_table.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "clock.h"
#include "line_buffer.h"
#include "signals.h"
#include "text.h"

typedef struct rank_output {
    line_buffer output;
    line_buffer errors;
} rank_output;

static line_buffer buffer_for(console *out, int rank, int fd, bool is_tagged)
{
    line_buffer stream = {.source.fd = fd, .out = out};

    if (is_tagged)
        snprintf(stream.source.tag, sizeof stream.source.tag, "[%d] ", rank);
    return stream;
}

roundel_status rank_table_open(rank_table *ranks, const job_spec *spec, console *out,
                               roundel_fault *fault)
{
    ranks->spec = spec;
    ranks->out = out;
    ranks->exits = calloc((size_t)spec->size, sizeof *ranks->exits);
    ranks->outputs = ranks->exits ? calloc((size_t)spec->size, sizeof *ranks->outputs) : NULL;
    if (!ranks->outputs)
        return fail_no_memory(fault);
    for (int rank = 0; rank < spec->size; rank++)
        ranks->outputs[rank] =
            (rank_output){buffer_for(out, rank, STDOUT_FILENO, spec->tags_stdout),
                          buffer_for(out, rank, STDERR_FILENO, true)};
    return spec->log_folder ? logs_open(&ranks->logs, spec->log_folder, spec->size, fault)
                            : ROUNDEL_OK;
}

void rank_table_note_output(rank_table *ranks, int rank, int fd, const char *bytes, size_t length)
{
    rank_output *streams = &ranks->outputs[rank];
    roundel_fault fault;

    line_buffer_add(fd == STDOUT_FILENO ? &streams->output : &streams->errors, bytes, length);
    if (logs_write(&ranks->logs, rank, fd, bytes, length, &fault) != ROUNDEL_OK &&
        !ranks->has_lost_logs) {
        ranks->has_lost_logs = true;
        console_log(ranks->out, "%s", fault.message);
    }
}

void rank_table_note_exit(rank_table *ranks, int rank, int wait_status)
{
    const line_buffer *errors = &ranks->outputs[rank].errors;
    double ended_at = line_buffer_ended_at(errors);
    bool is_failure = wait_status != 0 && !ranks->ignores_failures;

    if (is_failure)
        ranks->has_failure = true;
    ranks->exits[rank] = (rank_exit){
        .is_failure = is_failure,
        .wait_status = wait_status,
        .time = ended_at > 0 ? ended_at : clock_now(),
        .stderr_tail = line_buffer_tail(errors),
    };
}

bool rank_table_has_failure(const rank_table *ranks)
{
    return ranks->has_failure;
}

bool rank_table_has_lost_logs(const rank_table *ranks)
{
    return ranks->has_lost_logs;
}

void rank_table_ignore_failures(rank_table *ranks)
{
    ranks->ignores_failures = true;
}

static void add_rank(text *out, const host_list *hosts, int rank)
{
    text_add(out, "rank %d", rank);
    for (size_t i = 0; i < hosts->count; i++)
        if (rank >= hosts->items[i].first_rank &&
            rank < hosts->items[i].first_rank + hosts->items[i].slots)
            text_add(out, " (%s)", hosts->items[i].name);
}

int rank_table_report_failure(rank_table *ranks)
{
    int rank = ranks->has_failure ? first_failure(ranks->exits, ranks->spec->size) : -1;
    char label[sizeof(host) + 32];
    text who = TEXT_IN(label);

    if (rank < 0)
        return 0;
    add_rank(&who, &ranks->spec->hosts, rank);

    int wait_status = ranks->exits[rank].wait_status;
    if (ranks->reported != &ranks->exits[rank])
        console_log(ranks->out, "%s%s %s",
                    ranks->reported ? "the first to fail was slower to exit: " : "", label,
                    exit_describe(wait_status).string);
    ranks->reported = &ranks->exits[rank];
    return exit_shell_status(wait_status);
}

void rank_table_end_output(rank_table *ranks)
{
    for (int rank = 0; ranks->outputs && rank < ranks->spec->size; rank++) {
        line_buffer_add(&ranks->outputs[rank].output, NULL, 0);
        line_buffer_add(&ranks->outputs[rank].errors, NULL, 0);
    }
}

void rank_table_free(rank_table *ranks)
{
    logs_close(&ranks->logs);
    free(ranks->outputs);
    free(ranks->exits);
}
