#include "status_server.h"

#include <inttypes.h>
#include <sys/mman.h>
#include <sys/resource.h>

#include "descriptor.h"
#include "endpoint.h"
#include "status.h"

static void on_client(void *user, incoming *client)
{
    status_server *self = user;

    if (self->client_count < MAX_STATUS_CLIENTS)
        self->clients[self->client_count++] = net_stream_take(&client->stream);
}

void status_server_open(status_server *self, const options *options, uint32_t *job)
{
    char name[40];
    text out = TEXT_IN(name);
    uint32_t number = 0;
    roundel_fault why;

    if (*job == 0)
        (void)fill_randomly(job, sizeof *job);
    (void)fill_randomly(&number, sizeof number);
    text_add(&out, STATUS_SOCKET_PREFIX "%d-%0*" PRIx32 "%08" PRIx32, (int)getpid(),
             STATUS_JOB_ID_DIGITS, *job, number);

    endpoint address = endpoint_local(name);
    self->acceptor = acceptor_new(&(acceptor_config){.on_incoming = on_client, .user = self});
    if (self->acceptor != NULL && acceptor_listen(self->acceptor, endpoint_listen(&address)))
        return;
    fault_set_from_errno(&why, "`roundel status` will not find this job");
    log_line(options, LOG_INFO, "%s", why.message);
    status_server_close(self);
}

static void close_clients(status_server *self)
{
    while (self->client_count > 0)
        net_stream_close(&self->clients[--self->client_count]);
}

void status_server_close(status_server *self)
{
    close_clients(self);
    acceptor_free(self->acceptor);
    self->acceptor = NULL;
}

/* A file has room for any job's report, so the coordinator never waits for a reader. */
static void answer_clients(const status_server *self, const buffer *status)
{
    size_t bytes = buffer_length(status);
    struct rlimit limit;

    /* The kernel would answer with a signal that ends the process. */
    if (status->failed || getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur < bytes)
        return;

    int file = memfd_create("roundel-status", MFD_CLOEXEC);
    bool is_written = file >= 0 && write(file, status->data, bytes) == (ssize_t)bytes;
    for (int i = 0; is_written && i < self->client_count; i++)
        (void)descriptor_send(self->clients[i].socket, file);
    descriptor_close(&file);
}

void status_server_serve(status_server *self, stall_inspector *inspector)
{
    if (self->acceptor == NULL)
        return;
    if (self->client_count > 0 && !inspector->wants_status) {
        answer_clients(self, &inspector->status);
        close_clients(self);
        buffer_free(&inspector->status);
        inspector->status = (buffer){0};
    }
    /* A client that cannot be accepted now is tried again at the next tick. */
    (void)acceptor_serve(self->acceptor);
    inspector->wants_status = self->client_count > 0;
}
