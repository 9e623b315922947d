#include "discovery.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "clock.h"
#include "descriptor.h"
#include "macros.h"
#include "run/hostfile.h"
#include "run/signals.h"
#include "text.h"

enum {
    READ_BYTES = 64 << 10,
    MAX_BYTES = 1 << 20,
    INTERVAL_SECONDS = 1,
    TIMEOUT_SECONDS = 60,
    SHOWN_BYTES = 200
};

void discovery_init(discovery *self, const char *command, int default_slots,
                    struct rlimit file_limit)
{
    *self =
        (discovery){.command = command, .default_slots = default_slots, .file_limit = file_limit};
}

bool discovery_has_process(const discovery *self, pid_t id)
{
    return self->id == id;
}

/* Returns false if the command has written too much, or memory ran out. */
static bool read_output(discovery *self)
{
    for (int i = 0; i < 2; i++) {
        file_content *output = &self->output[i];
        ssize_t length;

        do {
            if (output->count > MAX_BYTES || !array_reserve(output, output->count + READ_BYTES + 1))
                return false;
            length = read(self->pipes[i], output->items + output->count, READ_BYTES);
            if (length > 0)
                output->count += (size_t)length;
            output->items[output->count] = '\0';
        } while (length > 0);
    }
    return true;
}

roundel_status discovery_poll(discovery *self, roundel_fault *fault)
{
    char *words[] = {"/bin/sh", "-c", (char *)self->command, NULL};
    child_options options = {words, INPUT_NONE, .file_limit = self->file_limit};
    child process;

    if (self->id != 0) {
        if (!read_output(self) || clock_now() > self->started_at + TIMEOUT_SECONDS)
            (void)kill(-self->id, SIGKILL);
        return ROUNDEL_OK;
    }
    if (!self->command || clock_now() < self->next_run_at)
        return ROUNDEL_OK;
    if (child_spawn(&options, &process, fault) != 0) {
        self->next_run_at = clock_now() + INTERVAL_SECONDS;
        return ROUNDEL_ERROR_SYSTEM;
    }
    self->id = process.id;
    self->started_at = clock_now();
    self->pipes[0] = process.stdout_pipe;
    self->pipes[1] = process.stderr_pipe;
    for (int i = 0; i < 2; i++) {
        self->output[i].count = 0;
        (void)fcntl(self->pipes[i], F_SETFL, O_NONBLOCK);
    }
    return ROUNDEL_OK;
}

static roundel_status describe_failure(const discovery *self, int wait_status, roundel_fault *fault)
{
    const file_content *errors = &self->output[1];
    text out = TEXT_IN(fault->message);

    if (clock_now() > self->started_at + TIMEOUT_SECONDS)
        text_add(&out, "it took more than %d s", TIMEOUT_SECONDS);
    else
        text_add(&out, "it %s", exit_describe(wait_status).string);
    if (errors->count > 1) {
        const char *end = errors->items + errors->count;

        if (end[-1] == '\n')
            end--;
        text_add(&out, ": ");
        text_add_escaped(&out, errors->count > SHOWN_BYTES ? end - SHOWN_BYTES + 1 : errors->items,
                         end);
    }
    fault->status = ROUNDEL_ERROR_INVALID;
    return fault->status;
}

static void close_pipes(discovery *self)
{
    for (int i = 0; i < 2 && self->id != 0; i++)
        descriptor_close(&self->pipes[i]);
    self->id = 0;
}

static roundel_status parse_output(discovery *self, int wait_status, host_list *out,
                                   roundel_fault *fault)
{
    if (!read_output(self))
        return fail(fault, ROUNDEL_ERROR_INVALID, "it wrote more than %d MiB", MAX_BYTES >> 20);
    if (wait_status != 0)
        return describe_failure(self, wait_status, fault);
    return hostfile_parse_output(out, &self->output[0], self->default_slots, fault);
}

roundel_status discovery_finish(discovery *self, int wait_status, host_list *out,
                                roundel_fault *fault)
{
    roundel_status status = parse_output(self, wait_status, out, fault);
    int slots = 0;

    close_pipes(self);
    for (size_t i = 0; i < out->count; i++)
        slots = MIN(slots + out->items[i].slots, ROUNDEL_MAX_RANKS);
    if (status == ROUNDEL_OK && slots > 0)
        status = hosts_place_ranks(out, &slots, fault);
    self->next_run_at = clock_now() + INTERVAL_SECONDS;
    if (status != ROUNDEL_OK)
        return fail(fault, status, "--host-discovery-script %s: %s", quote(self->command).string,
                    fault->message);
    return ROUNDEL_OK;
}

void discovery_free(discovery *self)
{
    close_pipes(self);
    free(self->output[0].items);
    free(self->output[1].items);
}
