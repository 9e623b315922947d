#include "host_table.h"

#include <math.h>
#include <stdlib.h>
#include <strings.h>

#include "clock.h"
#include "macros.h"

enum {
    /* No cooldown needs more doublings than this to reach its limit. */
    MAX_DOUBLINGS = 64
};

typedef struct host_entry {
    host host;
    endpoint_text address;
    int failures_in_a_row;
    double cooldown_until;
} host_entry;

void host_table_init(host_table *self, const job_spec *spec, console *out)
{
    *self = (host_table){.spec = spec, .out = out};
}

void host_table_free(host_table *self)
{
    free(self->entries.items);
}

/* This host is one entry, whichever of its names a list uses. */
static host_entry *find(const host_table *self, const host *wanted)
{
    for (size_t i = 0; i < self->entries.count; i++) {
        host_entry *each = &self->entries.items[i];

        if (wanted->is_local ? each->host.is_local : strcasecmp(each->host.name, wanted->name) == 0)
            return each;
    }
    return NULL;
}

bool host_table_update(host_table *self, const host *hosts, size_t count)
{
    for (size_t i = 0; i < self->entries.count; i++)
        self->entries.items[i].host.slots = 0;
    for (size_t i = 0; i < count; i++) {
        host_entry *known = find(self, &hosts[i]);

        if (known)
            known->host.slots = hosts[i].slots;
        else if (!array_push(&self->entries, (host_entry){.host = hosts[i]}))
            return false;
    }
    return true;
}

size_t host_table_count(const host_table *self)
{
    return self->entries.count;
}

const host *host_table_host(const host_table *self, size_t index)
{
    return &self->entries.items[index].host;
}

int host_table_usable_slots(const host_table *self, size_t index)
{
    const host_entry *entry = &self->entries.items[index];

    return clock_now() >= entry->cooldown_until ? entry->host.slots : 0;
}

const char *host_table_address(const host_table *self, size_t index)
{
    return self->entries.items[index].address.string;
}

void host_table_set_address(host_table *self, size_t index, const endpoint_text *address)
{
    self->entries.items[index].address = *address;
}

void host_table_note_failure(host_table *self, size_t index, bool was_stable)
{
    const double *range = self->spec->cooldown;
    host_entry *entry = &self->entries.items[index];
    double now = clock_now();

    /* Workers that fail together are one failure of their host. */
    if (now < entry->cooldown_until)
        return;
    if (was_stable)
        entry->failures_in_a_row = 0;

    double seconds = MIN(ldexp(range[0], MIN(entry->failures_in_a_row, MAX_DOUBLINGS)), range[1]);
    entry->cooldown_until = now + seconds;
    entry->failures_in_a_row++;
    if (entry->failures_in_a_row > 1 && seconds >= 1)
        console_log(self->out, "%s has failed %d times in a row, and gets no new worker for %g s",
                    entry->host.name, entry->failures_in_a_row, seconds);
}
