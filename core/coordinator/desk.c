#include "desk.h"

#include <inttypes.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "descriptor.h"
#include "endpoint.h"
#include "handshake.h"
#include "status.h"

void desk_open(desk *self, const options *options)
{
    char name[40];
    text out = TEXT_IN(name);
    uint32_t number = 0;
    roundel_fault why;

    (void)fill_randomly(&number, sizeof number);
    text_add(&out, STATUS_SOCKET_PREFIX "%d-%08" PRIx32, (int)getpid(), number);

    endpoint place = endpoint_local(name);
    *self = (desk){.listener = endpoint_listen(&place)};
    if (self->listener < 0) {
        fault_set_from_errno(&why, "`roundel status` will not find this job");
        log_line(options, LOG_INFO, "%s", why.message);
    }
}

static void dismiss_callers(desk *self)
{
    while (self->caller_count > 0)
        descriptor_close(&self->callers[--self->caller_count]);
}

void desk_close(desk *self)
{
    dismiss_callers(self);
    descriptor_close(&self->listener);
}

/* A file has room for any job's report, so the coordinator never waits for a reader. */
static void answer_callers(const desk *self, const buffer *status)
{
    size_t bytes = buffer_length(status);
    struct rlimit limit;

    /* The kernel would answer with a signal that ends the process. */
    if (status->failed || getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur < bytes)
        return;

    int file = memfd_create("roundel-status", MFD_CLOEXEC);
    bool is_written = file >= 0 && write(file, status->data, bytes) == (ssize_t)bytes;
    for (int i = 0; is_written && i < self->caller_count; i++)
        (void)descriptor_send(self->callers[i], file);
    descriptor_close(&file);
}

void desk_serve(desk *self, stall_inspector *inspector)
{
    if (self->listener < 0)
        return;
    if (self->caller_count > 0 && !inspector->wants_status) {
        answer_callers(self, &inspector->status);
        dismiss_callers(self);
        buffer_free(&inspector->status);
        inspector->status = (buffer){0};
    }

    for (int tries = self->caller_count; tries < DESK_SEATS; tries++) {
        int caller = endpoint_accept(self->listener);

        if (caller < 0)
            break;
        if (endpoint_user_at(caller) == geteuid() || endpoint_user_at(caller) == 0)
            self->callers[self->caller_count++] = caller;
        else
            descriptor_close(&caller);
    }
    inspector->wants_status = self->caller_count > 0;
}
