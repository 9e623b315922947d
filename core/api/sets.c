/* Adding and removing process sets. Each is an operation of all ranks, so it is ordered among the
 * others, and ranks that ask for different things get a mismatch. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "error.h"
#include "hash.h"
#include "negotiation/op_group.h"
#include "submit.h"

typedef struct set_change {
    request request;
    char subject[MAX_SUBJECT_BYTES + 1];
} set_change;

static text begin_change(set_change *self, roundel_collective collective, int count)
{
    static const int64_t no_shape[1];

    self->request = (request){
        .key = {.name = "", .ordinal = ORDINAL_OF_SET_CHANGE},
        .signature = {{collective, ROUNDEL_UINT8, .prescale = 1, .postscale = 1},
                      .shape = no_shape,
                      .subject = self->subject},
        .count = count,
    };
    return TEXT_IN(self->subject);
}

static roundel_status execute_change(set_change *self, roundel_group *group)
{
    self->request.signature.subject_length = strlen(self->subject);
    return submit_and_wait(group, &self->request);
}

static int compare_ranks(const void *left, const void *right)
{
    int a = *(const int *)left;
    int b = *(const int *)right;

    return (a > b) - (a < b);
}

/* Writes the ranks in ascending order. The message says what this rank gave. */
static roundel_status sort_ranks(int *sorted, const int *ranks, int count, int size,
                                 roundel_fault *why)
{
    if (ranks == NULL || count < 1 || count > size)
        return fail(why, ROUNDEL_ERROR_INVALID, "%d ranks for a set, which needs from 1 to %d",
                    ranks != NULL ? count : 0, size);

    memcpy(sorted, ranks, (size_t)count * sizeof *sorted);
    qsort(sorted, (size_t)count, sizeof *sorted, compare_ranks);
    for (int i = 0; i < count; i++) {
        if (sorted[i] < 0 || sorted[i] >= size)
            return fail(why, ROUNDEL_ERROR_INVALID, "a set with rank %d, but the ranks are 0 to %d",
                        sorted[i], size - 1);
        if (i > 0 && sorted[i] == sorted[i - 1])
            return fail(why, ROUNDEL_ERROR_INVALID, "a set that has rank %d twice", sorted[i]);
    }
    return ROUNDEL_OK;
}

/* Ranks compare these words, so a set that is too long to spell out ends in a hash. */
static void describe_set(text *out, const int *sorted, int count)
{
    enum {
        SHOWN = 24
    };

    for (int i = 0; i < count && i < SHOWN; i++)
        text_add(out, "%s%d", i == 0 ? "{" : ", ", sorted[i]);
    if (count > SHOWN)
        text_add(out, " and %d more, hash %016" PRIx64, count - SHOWN,
                 hash_bytes(0, sorted, (size_t)count * sizeof *sorted));
    text_add(out, "}");
}

roundel_status roundel_add_process_set(roundel_group *group, const int *ranks, int count, int *id)
{
    set_change change;
    text subject = begin_change(&change, COLLECTIVE_ADD_SET, count);
    roundel_fault why;

    if (group == NULL || id == NULL)
        return refuse("roundel_add_process_set: %s is NULL", group == NULL ? "group" : "id");

    int *sorted = calloc((size_t)group->job.topology.size, sizeof *sorted);
    if (sorted == NULL) {
        request_fail(&change.request, ROUNDEL_ERROR_NO_MEMORY, "out of memory");
    } else if (sort_ranks(sorted, ranks, count, group->job.topology.size, &why) == ROUNDEL_OK) {
        describe_set(&subject, sorted, count);
    } else {
        fault_set(&why, why.status, "%s gave %s",
                  topology_label(&group->job.topology, group->rank).string, why.message);
        request_fail(&change.request, why.status, why.message);
    }

    /* One that has failed is submitted all the same, so that the other ranks hear why. */
    change.request.input = sorted;
    change.request.output = id;
    roundel_status status = execute_change(&change, group);
    free(sorted);
    return status;
}

roundel_status roundel_remove_process_set(roundel_group *group, int id)
{
    set_change change;
    text subject = begin_change(&change, COLLECTIVE_REMOVE_SET, id);

    if (group == NULL)
        return refuse("roundel_remove_process_set: group is NULL");
    text_add(&subject, "%d", id);
    return execute_change(&change, group);
}
