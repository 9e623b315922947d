/* A column is one tensor: a piece of each row. A large column gets calls of its own, and all the
 * small ones of a round share one. */
#include "plan.h"

#include <stdlib.h>

#include "macros.h"

enum {
    /* Below this, packing and unpacking cost less than one more call in the group. */
    LARGE_BYTES = 512 << 10,
    /* NCCL is fastest on buffers that are aligned to this. */
    REGION_ALIGNMENT = 256
};

typedef struct planner {
    plan *plan;
    const roundel_task *task;
    int input_rows;
    int output_rows;
    char *scratch;
    size_t limit;
    /* How much more all members may pack in this round. */
    int64_t budget;
    bool failed;
} planner;

/* Slices that share a call. Packed, each row of them takes `stride` bytes. */
typedef struct bucket {
    const slice *slices;
    size_t count;
    int64_t stride;
    bool is_even;
    bool has_region;
    char *region;
} bucket;

static int rows_of(const planner *self)
{
    return MAX(self->input_rows, self->output_rows);
}

static roundel_piece cell(const planner *self, const roundel_piece *table, int row, slice part)
{
    roundel_piece whole = table[(size_t)row * self->task->width + part.column];
    int64_t offset = MIN(part.offset, whole.bytes);

    return (roundel_piece){whole.data != NULL ? (char *)whole.data + offset : NULL,
                           MIN(whole.bytes - offset, part.length)};
}

/* From the table that has a row for each member, if either does. */
static int64_t bytes_at(const planner *self, int row, slice part)
{
    return cell(self, self->output_rows > 1 ? self->task->outputs : self->task->inputs, row, part)
        .bytes;
}

/* Several tensors each begin on a vector. One alone is as it would be in its own memory. */
static int64_t slot_for(const planner *self, const bucket *group, int64_t bytes)
{
    const wire_format *how = &self->plan->wire_format;
    int64_t packed = bytes / how->element_bytes * how->wire_bytes;

    return group->count > 1 ? ROUND_UP(packed, VECTOR_BYTES) : packed;
}

static char *take_scratch(planner *self, int64_t bytes)
{
    size_t start = self->plan->scratch_used;

    self->plan->scratch_used += ROUND_UP((size_t)bytes, REGION_ALIGNMENT);
    return bytes > 0 && self->scratch != NULL ? self->scratch + start : NULL;
}

static void add_call(planner *self, roundel_collective collective, const void *from, void *to,
                     int64_t bytes, int member)
{
    call made = {collective, from, to, (size_t)(bytes / self->plan->wire_format.wire_bytes),
                 member};

    self->failed |= bytes > 0 && !array_push(&self->plan->calls, made);
}

/* `bytes` are the tensor's. */
static void add_move(planner *self, move_list *list, const char *from, char *to, int64_t bytes)
{
    const wire_format *how = &self->plan->wire_format;
    const conversion *way = list == &self->plan->packs ? &how->pack : &how->unpack;
    int64_t count = way->from == FORMAT_BYTES ? bytes : bytes / how->element_bytes;

    for (int64_t done = 0; to != NULL && done < count; done += MAX_MOVE_COUNT) {
        move made = {from != NULL ? from + done * format_bytes(way->from) : NULL,
                     to + done * format_bytes(way->to), (int32_t)MIN(count - done, MAX_MOVE_COUNT),
                     0};

        self->failed |= !array_push(list, made);
    }
}

static bucket measure(const planner *self, const slice *slices, size_t count)
{
    bucket group = {slices, count, .is_even = true};

    for (int row = 0; row < rows_of(self); row++) {
        int64_t bytes = 0;

        for (size_t i = 0; i < count; i++)
            bytes += slot_for(self, &group, bytes_at(self, row, slices[i]));
        group.is_even &= row == 0 || bytes == group.stride;
        group.stride = MAX(group.stride, bytes);
    }
    return group;
}

/* The bucket's memory in a table, if NCCL can use it as it lies. Otherwise NULL. */
static char *find_in_place(const planner *self, const bucket *group, const roundel_piece *table,
                           int rows)
{
    const wire_format *how = &self->plan->wire_format;
    char *start = cell(self, table, 0, group->slices[0]).data;

    if (start == NULL || group->count > 1 || !group->is_even ||
        how->wire_bytes != how->element_bytes || (uintptr_t)start % (uintptr_t)how->wire_bytes != 0)
        return NULL;
    for (int row = 1; row < rows; row++) {
        if (cell(self, table, row, group->slices[0]).data != start + row * group->stride)
            return NULL;
    }
    return start;
}

/* Where a table's rows lie when packed. A single row has this member's place among all, which is
 * what NCCL calls working in place. NULL without scratch. */
static char *packed_place(planner *self, bucket *group, int rows)
{
    if (!group->has_region)
        group->region = take_scratch(self, group->stride * rows_of(self));
    group->has_region = true;
    return group->region != NULL && rows < rows_of(self)
               ? group->region + self->task->own * group->stride
               : group->region;
}

static void add_moves(planner *self, const bucket *group, move_list *list, char *packed)
{
    bool packs = list == &self->plan->packs;
    const roundel_piece *table = packs ? self->task->inputs : self->task->outputs;
    int rows = packs ? self->input_rows : self->output_rows;

    for (int row = 0; packed != NULL && row < rows; row++) {
        char *slot = packed + row * group->stride;

        for (size_t i = 0; i < group->count; i++) {
            roundel_piece piece = cell(self, table, row, group->slices[i]);

            add_move(self, list, packs ? piece.data : slot, packs ? slot : piece.data, piece.bytes);
            slot += slot_for(self, group, piece.bytes);
        }
    }
}

static bool gives(const roundel_task *task)
{
    return task->collective != ROUNDEL_RECEIVE &&
           (task->collective != ROUNDEL_BROADCAST || task->own == task->root);
}

static bool gets(const roundel_task *task)
{
    return task->collective != ROUNDEL_SEND &&
           (task->collective != ROUNDEL_REDUCE || task->own == task->root);
}

static void add_bucket(planner *self, bucket group)
{
    const roundel_task *task = self->task;
    const wire_format *how = &self->plan->wire_format;
    char *from = how->pack.from == FORMAT_BYTES
                     ? find_in_place(self, &group, task->inputs, self->input_rows)
                     : NULL;
    char *to = find_in_place(self, &group, task->outputs, self->output_rows);

    if (gives(task) && from == NULL) {
        /* An all-reduce can scale its input on the way to its output, and run there. */
        from = task->collective == ROUNDEL_ALLREDUCE && to != NULL
                   ? to
                   : packed_place(self, &group, self->input_rows);
        add_moves(self, &group, &self->plan->packs, from);
    }
    /* The sender of a pair keeps nothing, and a broadcast in place does not write on its root. */
    if (task->collective == ROUNDEL_BROADCAST && gives(task) && group.count == 1 &&
        cell(self, task->outputs, 0, group.slices[0]).data == NULL)
        to = from;
    if (gets(task) && (to == NULL || how->unpack.from != FORMAT_BYTES)) {
        to = to != NULL ? to : packed_place(self, &group, self->output_rows);
        add_moves(self, &group, &self->plan->unpacks, to);
    }
    add_call(self, task->collective, gives(task) ? from : to, gets(task) ? to : NULL, group.stride,
             task->root);
}

static void *memory_of(planner *self, roundel_piece output)
{
    return output.data != NULL ? output.data : take_scratch(self, output.bytes);
}

/* Padding every row to the longest could cost many times the data. */
static void gather_by_broadcasts(planner *self, slice whole)
{
    const void *own = cell(self, self->task->inputs, 0, whole).data;

    for (int row = 0; row < self->output_rows; row++) {
        roundel_piece output = cell(self, self->task->outputs, row, whole);
        void *to = memory_of(self, output);

        add_call(self, ROUNDEL_BROADCAST, row == self->task->own ? own : to, to, output.bytes, row);
    }
}

static void exchange(planner *self, slice whole)
{
    for (int row = 0; row < self->task->member_count; row++) {
        roundel_piece input = cell(self, self->task->inputs, row, whole);
        roundel_piece output = cell(self, self->task->outputs, row, whole);

        add_call(self, ROUNDEL_SEND, input.data, NULL, input.bytes, row);
        add_call(self, ROUNDEL_RECEIVE, NULL, memory_of(self, output), output.bytes, row);
    }
}

/* Whether even a member with sound buffers needs scratch for it. */
static bool must_be_packed(const planner *self, const bucket *alone)
{
    const wire_format *how = &self->plan->wire_format;

    return !alone->is_even || how->wire_bytes != how->element_bytes ||
           (how->pack.from != FORMAT_BYTES && self->task->collective != ROUNDEL_ALLREDUCE);
}

static bool spend(planner *self, int64_t bytes)
{
    if (bytes > self->budget)
        return false;
    self->budget -= bytes;
    return true;
}

/* Packs what is left of a large tensor, or as much as is worth a call. Returns whether that was
 * all, and otherwise moves `at` on. */
static bool add_packed(planner *self, bucket rest, plan_position *at)
{
    const wire_format *how = &self->plan->wire_format;

    if (spend(self, ROUND_UP(rest.stride * rows_of(self), REGION_ALIGNMENT))) {
        add_bucket(self, rest);
        return true;
    }
    if (self->budget < (int64_t)self->limit / 2)
        return false;

    int64_t stride = self->budget / rows_of(self) / REGION_ALIGNMENT * REGION_ALIGNMENT;
    slice part = {at->column, at->offset, stride / how->wire_bytes * how->element_bytes};
    add_bucket(self, measure(self, &part, 1));
    at->offset += part.length;
    return false;
}

/* False if the round is full before the column's end. */
static bool add_column(planner *self, plan_position *at)
{
    slice rest = {at->column, at->offset, INT64_MAX};
    bucket alone = measure(self, &rest, 1);

    if (self->task->collective == ROUNDEL_ALLTOALL) {
        exchange(self, rest);
    } else if (alone.stride * rows_of(self) < LARGE_BYTES) {
        if (!spend(self, ROUND_UP(alone.stride, VECTOR_BYTES) * rows_of(self)))
            return false;
        self->failed |= alone.stride > 0 && !array_push(&self->plan->small_slices, rest);
    } else if (self->task->collective == ROUNDEL_ALLGATHER && !alone.is_even) {
        gather_by_broadcasts(self, rest);
    } else if (at->offset > 0 || must_be_packed(self, &alone)) {
        return add_packed(self, alone, at);
    } else {
        add_bucket(self, alone);
    }
    return true;
}

bool plan_make(plan *self, const roundel_task *task, plan_position start, size_t limit,
               char *scratch)
{
    planner work = {
        .plan = self,
        .task = task,
        .input_rows = task->collective == ROUNDEL_REDUCE_SCATTER ? task->member_count : 1,
        .output_rows = task->collective == ROUNDEL_ALLGATHER ? task->member_count : 1,
        .scratch = scratch,
        .limit = limit,
        /* The small slices' region is rounded up. */
        .budget = (int64_t)limit - REGION_ALIGNMENT,
    };

    self->wire_format = wire_format_for(task);
    self->packs.count = self->calls.count = self->unpacks.count = self->small_slices.count = 0;
    self->scratch_used = 0;
    self->end = start;
    while (self->end.column < task->width && add_column(&work, &self->end))
        self->end = (plan_position){self->end.column + 1, 0};
    if (self->small_slices.count > 0)
        add_bucket(&work, measure(&work, self->small_slices.items, self->small_slices.count));
    return !work.failed;
}

void plan_free(plan *self)
{
    free(self->packs.items);
    free(self->calls.items);
    free(self->unpacks.items);
    free(self->small_slices.items);
}
