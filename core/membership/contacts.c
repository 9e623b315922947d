#include "contacts.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "clock.h"
#include "launch/variables.h"
#include "thread.h"

static const double lookup_seconds = 1;

/* The thread and the owner each give it up once, and the second to do so frees it. */
typedef struct lookup {
    contacts result;
    atomic_bool is_given_up;
} lookup;

static const char *add_host(contacts *self, const char *typed, size_t length)
{
    char host[ADDRESS_BYTES];
    endpoint_list found = {0};
    endpoint literal;

    if (!launch_read_address(host, typed, length))
        return "it is too long";
    if (host[0] == '\0')
        return NULL;
    self->has_names |= !endpoint_parse(&literal, host, 0);

    const char *trouble = endpoint_resolve(&found, host, self->port);
    for (int i = 0; i < found.count; i++)
        endpoint_list_add(&self->found, &found.items[i]);
    return trouble;
}

/* Returns NULL, or why some host gave no address. */
static const char *add_hosts(contacts *self)
{
    const char *last_trouble = NULL;

    for (const char *at = self->hosts; *at != '\0'; at += *at == ',') {
        size_t length = strcspn(at, ",");
        const char *trouble = add_host(self, at, length);

        last_trouble = trouble != NULL ? trouble : last_trouble;
        at += length;
    }
    return last_trouble;
}

roundel_status contacts_find(contacts *self, const char *source, const char *hosts, int port,
                             roundel_fault *fault)
{
    *self = (contacts){.port = port, .next_lookup = clock_now() + lookup_seconds};
    strncpy(self->hosts, hosts, sizeof self->hosts - 1);

    const char *trouble = add_hosts(self);
    if (self->found.count > 0)
        return ROUNDEL_OK;
    if (trouble == NULL)
        return fail(fault, ROUNDEL_ERROR_INVALID, "%s names no host", source);
    return fail(fault, ROUNDEL_ERROR_INVALID, "%s gives %s: %s", source, quote(hosts).string,
                trouble);
}

static void give_up(lookup *self)
{
    if (atomic_exchange(&self->is_given_up, true))
        free(self);
}

static void *look_up(void *argument)
{
    lookup *self = argument;

    (void)add_hosts(&self->result);
    give_up(self);
    return NULL;
}

/* What there are no means for now is tried again later. */
static void start_lookup(contacts *self)
{
    lookup *started = calloc(1, sizeof *started);
    pthread_t thread;

    if (started == NULL)
        return;
    memcpy(started->result.hosts, self->hosts, sizeof self->hosts);
    started->result.port = self->port;
    if (!thread_start(&thread, look_up, started)) {
        free(started);
        return;
    }
    pthread_detach(thread);
    self->pending = started;
}

void contacts_refresh(contacts *self)
{
    if (self->pending != NULL && atomic_load(&self->pending->is_given_up)) {
        if (self->pending->result.found.count > 0)
            self->found = self->pending->result.found;
        contacts_close(self);
    }
    if (self->has_names && self->pending == NULL && clock_now() >= self->next_lookup) {
        self->next_lookup = clock_now() + lookup_seconds;
        start_lookup(self);
    }
}

void contacts_close(contacts *self)
{
    if (self->pending != NULL)
        give_up(self->pending);
    self->pending = NULL;
}
