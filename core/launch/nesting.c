/* Launchers run inside each other in any order, and a process inherits the variables of all. Each
 * launcher's appear at one step in the line of ancestors, so the nearest such step tells. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "file.h"
#include "launchers.h"
#include "macros.h"
#include "process_stat.h"
#include "text.h"

enum {
    MAX_ANCESTORS = 64,
    LARGEST_ENVIRONMENT = 16 << 20
};

typedef struct ancestor {
    process_stat stat;
    /* As it was started. Empty if that cannot be read, as for another user's process. */
    file_content environment;
} ancestor;

static void look_at(ancestor *self, pid_t id)
{
    char path[64];
    text file = TEXT_IN(path);

    (void)process_stat_read(id, &self->stat);
    text_add(&file, "/proc/%d/environ", id);
    if (!file_load(path, LARGEST_ENVIRONMENT, &self->environment))
        self->environment.count = 0;
}

static const char *value_in(const ancestor *self, const char *name)
{
    const file_content *all = &self->environment;

    for (size_t at = 0; at < all->count; at += strlen(all->items + at) + 1) {
        const char *entry = all->items + at;

        if (strncmp(entry, name, strlen(name)) == 0 && entry[strlen(name)] == '=')
            return entry + strlen(name) + 1;
    }
    return NULL;
}

static bool has_our_value(const ancestor *self, const char *name)
{
    const char *ours = launch_variable(name);
    const char *theirs = ours != NULL ? value_in(self, name) : NULL;

    return ours == NULL || (theirs != NULL && strcmp(theirs, ours) == 0);
}

bool was_started_with(const char *name)
{
    ancestor self = {0};

    look_at(&self, getpid());

    bool was = value_in(&self, name) != NULL;
    free(self.environment.items);
    return was;
}

static bool is_within(const ancestor *self, const launcher *launcher)
{
    bool has_all = has_our_value(self, launcher->rank) && has_our_value(self, launcher->size);

    for (size_t i = 0; i < COUNT_OF(launcher->job); i++)
        has_all &= has_our_value(self, launcher->job[i]);
    return has_all;
}

/* The launcher whose variables this ancestor lacks, or NULL if it has everyone's. */
static const launcher *started_by(const ancestor *self, const launcher *const *present,
                                  size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (present[i]->daemon != NULL && strcmp(self->stat.name, present[i]->daemon) == 0)
            return present[i];
    }
    for (size_t i = 0; i < count; i++) {
        if (!is_within(self, present[i]))
            return present[i];
    }
    return NULL;
}

const launcher *innermost_of(const launcher *const *present, size_t count)
{
    const launcher *found = NULL;
    ancestor next = {.stat.parent = getpid()};

    if (count == 1)
        return present[0];
    for (int step = 0; found == NULL && step < MAX_ANCESTORS && next.stat.parent > 0; step++) {
        look_at(&next, next.stat.parent);
        found = started_by(&next, present, count);
    }
    free(next.environment.items);
    return found != NULL ? found : present[0];
}
