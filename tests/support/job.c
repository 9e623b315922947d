/* A rank's job, and the process sets in it. */
#include <stdlib.h>
#include <string.h>

#include "trial.h"

job job_join(void)
{
    const char *algorithm = getenv("ROUNDEL_ALGORITHM");
    char *hosts = getenv("TEST_HOSTS");
    job self = {.placement = &device_placement};

    if (self.placement != NULL ||
        (algorithm != NULL && (strcmp(algorithm, "ring") == 0 || strcmp(algorithm, "native") == 0)))
        self.value_kind = EXACT;
    EXPECT_OK(roundel_init(NULL, &self.group));
    self.rank = roundel_rank(self.group);
    self.size = roundel_size(self.group);
    if (hosts != NULL) {
        self.hosts = allocate((size_t)self.size * sizeof(int));
        for (int rank = 0; rank < self.size; rank++)
            self.hosts[rank] = (int)strtol(hosts + (rank > 0), &hosts, 10);
    }
    return self;
}

void job_leave(job *self)
{
    EXPECT_OK(roundel_shutdown(self->group));
    if (self->placement != NULL)
        self->placement->leave();
    free(self->hosts);
}

static member_set member_set_with_room(int count)
{
    return (member_set){.ranks = allocate((size_t)count * sizeof(int)),
                        .hosts = allocate((size_t)count * sizeof(int)),
                        .joined = allocate((size_t)count * sizeof(bool))};
}

static void admit(member_set *self, const job *job, int rank)
{
    self->hosts[self->count] = job->hosts != NULL ? job->hosts[rank] : 0;
    self->ranks[self->count++] = rank;
}

member_set member_set_of_all(const job *job)
{
    member_set self = member_set_with_room(job->size);

    for (int rank = 0; rank < job->size; rank++)
        admit(&self, job, rank);
    return self;
}

member_set member_set_add(const job *job, const int *ranks, int count)
{
    member_set self = member_set_with_room(count);

    EXPECT_OK(roundel_add_process_set(job->group, ranks, count, &self.process_set));
    for (int rank = 0; rank < job->size; rank++) {
        for (int i = 0; i < count; i++) {
            if (ranks[i] == rank)
                admit(&self, job, rank);
        }
    }
    return self;
}

void member_set_remove(member_set *self, const job *job)
{
    EXPECT_OK(roundel_remove_process_set(job->group, self->process_set));
    member_set_free(self);
}

void member_set_free(member_set *self)
{
    free(self->ranks);
    free(self->hosts);
    free(self->joined);
}

int member_set_place(const member_set *self, int rank)
{
    for (int place = 0; place < self->count; place++) {
        if (self->ranks[place] == rank)
            return place;
    }
    return -1;
}
