/* The hosts that an elastic job may use, with the cooldown that each gets after a failure. A host
 * stays in the table once it has been listed, so its index never changes. */
#ifndef CLI_RUN_ELASTIC_HOST_TABLE_H
#define CLI_RUN_ELASTIC_HOST_TABLE_H

#include "endpoint.h"
#include "run/console.h"
#include "run/job_spec.h"

/* Its fields are private to host_table.c. */
typedef struct host_table {
    const job_spec *spec;
    console *out;
    ARRAY(struct host_entry) entries;
} host_table;

void host_table_init(host_table *self, const job_spec *spec, console *out);
void host_table_free(host_table *self);

/* These hosts replace the ones before, which are left with no slots. Returns false if memory ran
 * out. Pointers into the table do not survive it. */
bool host_table_update(host_table *self, const host *hosts, size_t count);

size_t host_table_count(const host_table *self);
const host *host_table_host(const host_table *self, size_t index);

/* Returns the host's slots, or 0 during its cooldown. */
int host_table_usable_slots(const host_table *self, size_t index);

/* Other hosts reach the host at this address, which is empty until it has been set. */
const char *host_table_address(const host_table *self, size_t index);
void host_table_set_address(host_table *self, size_t index, const endpoint_text *address);

/* Starts a cooldown, which doubles with each failure in a row. The failure of a worker that was
 * stable begins a new row. */
void host_table_note_failure(host_table *self, size_t index, bool was_stable);

#endif
