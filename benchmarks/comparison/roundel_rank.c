/* A variant is a way to submit, from the list below. */
#include <err.h>
#include <roundel/roundel.h>

#include "rank.h"

enum {
    MOST_TENSORS = 1000
};

enum {
    ONE_BY_ONE,
    ORDERED,
    GROUPED
};

static roundel_group *group;

static void require(roundel_status status)
{
    if (status != ROUNDEL_OK)
        errx(1, "%s", roundel_last_error());
}

static roundel_op op_for(const work *work, const tensor *each, int variant)
{
    static const roundel_collective collectives[] = {ROUNDEL_ALLREDUCE, ROUNDEL_BROADCAST,
                                                     ROUNDEL_ALLGATHER, ROUNDEL_REDUCE_SCATTER,
                                                     ROUNDEL_ALLTOALL};
    static const roundel_dtype dtypes[] = {ROUNDEL_FLOAT32, ROUNDEL_FLOAT16, ROUNDEL_BFLOAT16};
    int64_t count = (int64_t)each->count;

    return (roundel_op){
        .struct_size = sizeof(roundel_op),
        .collective = collectives[work->collective],
        .name = each->name,
        .input = each->input,
        .output = each->output,
        .count = work->collective == ALLGATHER ? count / roundel_size(group) : count,
        .dtype = dtypes[work->dtype],
        .ordered = variant == ORDERED,
    };
}

static void perform(const work *work, int variant)
{
    static roundel_request *requests[MOST_TENSORS];
    static roundel_op ops[MOST_TENSORS];

    if (work->tensor_count == 1) {
        roundel_op op = op_for(work, work->tensors, variant);

        require(roundel_execute(group, &op));
        return;
    }
    if (work->tensor_count > MOST_TENSORS)
        errx(1, "a model has at most %d tensors", MOST_TENSORS);
    for (size_t i = 0; i < work->tensor_count; i++) {
        ops[i] = op_for(work, &work->tensors[i], variant);
        if (variant != GROUPED)
            require(roundel_submit(group, &ops[i], &requests[i]));
    }
    if (variant == GROUPED)
        require(roundel_submit_grouped(group, ops, (int)work->tensor_count, requests));
    for (size_t i = 0; i < work->tensor_count; i++)
        require(roundel_wait(requests[i]));
}

int main(void)
{
    require(roundel_init(NULL, &group));
    serve(roundel_rank(group), roundel_size(group), perform);
    return roundel_shutdown(group);
}
