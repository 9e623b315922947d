#include "arguments.h"

#include <inttypes.h>

#include "model/span.h"

#define unfit(why, ...) fail(why, ROUNDEL_ERROR_INVALID, __VA_ARGS__)

static roundel_status check_splits(const request *request, roundel_fault *why)
{
    int members = request->team->size;
    int64_t rows = request->signature.shape[0];
    int64_t dealt = 0;

    if (request->splits == NULL && rows % members != 0)
        return unfit(why,
                     "no splits, and %" PRId64 " rows, which do not divide evenly among %d ranks",
                     rows, members);
    if (request->splits == NULL)
        return ROUNDEL_OK;
    if (request->split_count != members)
        return unfit(why, "%d splits (split_count) for %d ranks", request->split_count, members);

    for (int i = 0; i < members; i++) {
        if (request->splits[i] < 0 || request->splits[i] > rows)
            return unfit(why, "splits[%d] = %" PRId64 " for a tensor of %" PRId64 " rows", i,
                         request->splits[i], rows);
        dealt += request->splits[i];
    }
    if (dealt != rows)
        return unfit(why, "splits that add up to %" PRId64 " for a tensor of %" PRId64 " rows",
                     dealt, rows);
    return ROUNDEL_OK;
}

static roundel_status check_indices(const request *request, roundel_fault *why)
{
    int64_t i = request->valid_indices;

    if (i == request->signature.shape[0])
        return ROUNDEL_OK;
    return unfit(why, "indices[%" PRId64 "] = %" PRId64 " for a table of %" PRId64 " rows", i,
                 request->indices[i], request->signature.table_rows);
}

/* For a collective that reshapes, into an output that the caller gave. */
static roundel_status check_output(const request *request, roundel_fault *why)
{
    const team *team = request->team;
    roundel_collective collective = request->signature.params.collective;
    uintptr_t input = (uintptr_t)request->input;
    uintptr_t output = (uintptr_t)request->output;
    uintptr_t input_bytes = (uintptr_t)request_bytes(request);
    uintptr_t output_bytes = input_bytes;
    bool in_place = false;

    if (collective == ROUNDEL_ALLGATHER) {
        output_bytes *= (uintptr_t)team->size;
        in_place = input == output + (uintptr_t)team->index * input_bytes;
    } else if (collective == ROUNDEL_REDUCE_SCATTER) {
        int64_t row_bytes = signature_row_bytes(&request->signature);
        span rows = share_of(request->signature.shape[0], team->size, team->index);

        output_bytes = (uintptr_t)(rows.count * row_bytes);
        in_place = output == input + (uintptr_t)(rows.start * row_bytes);
    }

    if (output_bytes > 0 && request->output == NULL)
        return unfit(why, "neither an output nor an allocator");
    if (output_bytes > 0 && !in_place && input < output + output_bytes &&
        output < input + input_bytes)
        return unfit(why, "an input and an output that overlap%s",
                     collective == ROUNDEL_ALLTOALL ? "" : " other than at its own rows");
    return ROUNDEL_OK;
}

roundel_status arguments_check(const request *request, roundel_fault *why)
{
    const op_params *params = &request->signature.params;
    const collective_traits *traits = traits_of(&request->signature);
    const team *team = request->team;

    if (traits->has_root && find_rank(team->members, team->size, params->root) < 0)
        return unfit(why, "root %d, which is not one of the %d ranks that take part", params->root,
                     team->size);
    if (params->collective == ROUNDEL_SPARSE_ALLREDUCE)
        return check_indices(request, why);
    if (params->collective == ROUNDEL_ALLTOALL && check_splits(request, why) != ROUNDEL_OK)
        return why->status;
    return traits->reshapes && request->allocate == NULL ? check_output(request, why) : ROUNDEL_OK;
}
