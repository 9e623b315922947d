#include "scale_down.h"

static bool is_staying(const worker *self)
{
    return !self->has_ended && !self->is_leaving;
}

static bool has_slot(const worker *self, const host_table *hosts)
{
    return self->place.local_rank < host_table_host(hosts, self->host_index)->slots;
}

static bool has_state(const worker *self)
{
    return self->is_joiner ? worker_is_stable(self) : self->is_started;
}

void scale_down(worker_table *workers, const host_table *hosts, console *out)
{
    bool is_state_safe = false;
    const worker *each;

    for (size_t i = 0; (each = worker_table_at(workers, i)); i++)
        if (is_staying(each) && has_slot(each, hosts) && has_state(each))
            is_state_safe = true;
    for (size_t i = 0; (each = worker_table_at(workers, i)); i++) {
        if (!is_staying(each))
            continue;
        if (!has_slot(each, hosts) && (is_state_safe || !each->is_started)) {
            console_log(out, "asking worker %d to leave, since %s no longer has its slot",
                        each->place.rank, each->host.name);
            worker_table_ask_to_leave(workers, each);
        }
        /* The oldest started worker has been kept if it had to be, so younger ones may go. */
        if (each->is_started)
            is_state_safe = true;
    }
}
