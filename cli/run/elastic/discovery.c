#include "discovery.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#include "clock.h"
#include "descriptor.h"
#include "macros.h"
#include "run/signals.h"
#include "text.h"

enum {
    READ_BYTES = 64 << 10,
    MOST_BYTES = 1 << 20,
    LONGEST_SECONDS = 60,
    SHOWN_BYTES = 200
};

/* False if it has said too much, or memory ran out. */
static bool listen_to(discovery *self)
{
    for (int i = 0; i < 2; i++) {
        file_content *said = &self->said[i];
        ssize_t length;

        do {
            if (said->count > MOST_BYTES || !array_reserve(said, said->count + READ_BYTES + 1))
                return false;
            length = read(self->pipes[i], said->items + said->count, READ_BYTES);
            said->count += length > 0 ? (size_t)length : 0;
            said->items[said->count] = '\0';
        } while (length > 0);
    }
    return true;
}

roundel_status discovery_poll(discovery *self, struct rlimit file_limit, roundel_fault *fault)
{
    char *words[] = {"/bin/sh", "-c", (char *)self->command, NULL};
    child process;

    if (self->id != 0) {
        if (!listen_to(self) || clock_now() > self->began + LONGEST_SECONDS)
            (void)kill(-self->id, SIGKILL);
        return ROUNDEL_OK;
    }
    if (child_start(&(child_plan){words, INPUT_NONE, .file_limit = file_limit}, &process, fault) !=
        0)
        return ROUNDEL_ERROR_SYSTEM;
    self->id = process.id;
    self->began = clock_now();
    self->pipes[0] = process.stdout_pipe;
    self->pipes[1] = process.stderr_pipe;
    for (int i = 0; i < 2; i++) {
        self->said[i].count = 0;
        (void)fcntl(self->pipes[i], F_SETFL, O_NONBLOCK);
    }
    return ROUNDEL_OK;
}

static roundel_status explain(const discovery *self, int wait_status, roundel_fault *fault)
{
    const file_content *errors = &self->said[1];
    text out = TEXT_IN(fault->message);

    if (clock_now() > self->began + LONGEST_SECONDS)
        text_add(&out, "it took more than %d s", LONGEST_SECONDS);
    else
        text_add(&out, "it %s", ending_describe(wait_status).string);
    if (errors->count > 1) {
        const char *end =
            errors->items + errors->count - (errors->items[errors->count - 1] == '\n');

        text_add(&out, ": ");
        text_add_escaped(&out, errors->count > SHOWN_BYTES ? end - SHOWN_BYTES + 1 : errors->items,
                         end);
    }
    return fault->status = ROUNDEL_ERROR_INVALID;
}

static void close_pipes(discovery *self)
{
    for (int i = 0; i < 2 && self->id != 0; i++)
        descriptor_close(&self->pipes[i]);
    self->id = 0;
}

roundel_status discovery_conclude(discovery *self, int wait_status, host_list *out,
                                  roundel_fault *fault)
{
    bool is_whole = listen_to(self);
    int slots = 0;

    close_pipes(self);

    roundel_status status =
        !is_whole
            ? fail(fault, ROUNDEL_ERROR_INVALID, "it wrote more than %d MiB", MOST_BYTES >> 20)
        : wait_status != 0 ? explain(self, wait_status, fault)
                           : hosts_read_text(out, &self->said[0], self->usual_slots, fault);
    for (size_t i = 0; i < out->count; i++)
        slots = MIN(slots + out->items[i].slots, ROUNDEL_MAX_RANKS);
    if (status == ROUNDEL_OK && slots > 0)
        status = hosts_place_ranks(out, &slots, fault);
    if (status != ROUNDEL_OK)
        return fail(fault, status, "--host-discovery-script %s: %s", quote(self->command).string,
                    fault->message);
    return ROUNDEL_OK;
}

void discovery_free(discovery *self)
{
    close_pipes(self);
    free(self->said[0].items);
    free(self->said[1].items);
}
