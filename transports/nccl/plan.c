/* A column is one tensor: a piece of each row. A large column gets a call of its own, and all the
 * small ones share one. */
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
    size_t scratch_bytes;
    bool failed;
} planner;

/* Columns that share a call. Packed, each row of them takes `stride` bytes. */
typedef struct bucket {
    const size_t *columns;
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

static const roundel_piece *cell(const planner *self, const roundel_piece *table, int row,
                                 size_t column)
{
    return &table[(size_t)row * self->task->width + column];
}

/* From the table that has a row for each member, if either does. */
static int64_t bytes_at(const planner *self, int row, size_t column)
{
    return cell(self, self->output_rows > 1 ? self->task->outputs : self->task->inputs, row, column)
        ->bytes;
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
    return bytes > 0 && self->plan->scratch_used <= self->scratch_bytes ? self->scratch + start
                                                                        : NULL;
}

static void add_call(planner *self, roundel_collective collective, const void *from, void *to,
                     int64_t bytes, int member)
{
    call made = {collective, from, to, (size_t)(bytes / self->plan->wire_format.wire_bytes),
                 member};

    self->failed |= bytes > 0 && !array_push(&self->plan->calls, made);
}

/* `bytes` are the tensor's. */
static void add_move(planner *self, move_list *list, const void *from, void *to, int64_t bytes)
{
    const wire_format *how = &self->plan->wire_format;
    const conversion *way = list == &self->plan->packs ? &how->pack : &how->unpack;
    move made = {from, to, way->from == FORMAT_BYTES ? bytes : bytes / how->element_bytes, 0};

    self->failed |= to != NULL && bytes > 0 && !array_push(list, made);
}

static bucket measure(const planner *self, const size_t *columns, size_t count)
{
    bucket group = {columns, count, .is_even = true};

    for (int row = 0; row < rows_of(self); row++) {
        int64_t bytes = 0;

        for (size_t i = 0; i < count; i++)
            bytes += slot_for(self, &group, bytes_at(self, row, columns[i]));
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
    char *start = cell(self, table, 0, group->columns[0])->data;

    if (start == NULL || group->count > 1 || !group->is_even ||
        how->wire_bytes != how->element_bytes || (uintptr_t)start % (uintptr_t)how->wire_bytes != 0)
        return NULL;
    for (int row = 1; row < rows; row++) {
        if (cell(self, table, row, group->columns[0])->data != start + row * group->stride)
            return NULL;
    }
    return start;
}

/* Where a table's rows lie when packed. A single row has this member's place among all, which is
 * what NCCL calls working in place. NULL while the scratch is too small. */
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

    for (int row = 0; packed != NULL && row < (packs ? self->input_rows : self->output_rows);
         row++) {
        char *slot = packed + row * group->stride;

        for (size_t i = 0; i < group->count; i++) {
            const roundel_piece *piece = cell(
                self, packs ? self->task->inputs : self->task->outputs, row, group->columns[i]);

            add_move(self, list, packs ? piece->data : slot, packs ? slot : piece->data,
                     piece->bytes);
            slot += slot_for(self, group, piece->bytes);
        }
    }
}

static void add_bucket(planner *self, bucket group)
{
    const roundel_task *task = self->task;
    const wire_format *how = &self->plan->wire_format;
    bool gives = task->collective != ROUNDEL_BROADCAST || task->own == task->root;
    bool gets = task->collective != ROUNDEL_REDUCE || task->own == task->root;
    char *from = how->pack.from == FORMAT_BYTES
                     ? find_in_place(self, &group, task->inputs, self->input_rows)
                     : NULL;
    char *to = find_in_place(self, &group, task->outputs, self->output_rows);

    if (gives && from == NULL) {
        from = packed_place(self, &group, self->input_rows);
        add_moves(self, &group, &self->plan->packs, from);
    }
    /* The sender of a pair keeps nothing, and a broadcast in place does not write on its root. */
    if (task->collective == ROUNDEL_BROADCAST && gives && group.count == 1 &&
        task->outputs[group.columns[0]].data == NULL)
        to = from;
    if (gets && (to == NULL || how->unpack.from != FORMAT_BYTES)) {
        to = to != NULL ? to : packed_place(self, &group, self->output_rows);
        add_moves(self, &group, &self->plan->unpacks, to);
    }
    add_call(self, task->collective, gives ? from : to, gets ? to : NULL, group.stride, task->root);
}

static void *memory_of(planner *self, const roundel_piece *output)
{
    return output->data != NULL ? output->data : take_scratch(self, output->bytes);
}

/* Padding every row to the longest could cost many times the data. */
static void gather_by_broadcasts(planner *self, size_t column)
{
    for (int row = 0; row < self->output_rows; row++) {
        const roundel_piece *output = cell(self, self->task->outputs, row, column);
        void *to = memory_of(self, output);

        add_call(self, ROUNDEL_BROADCAST,
                 row == self->task->own ? self->task->inputs[column].data : to, to, output->bytes,
                 row);
    }
}

static void exchange(planner *self, size_t column)
{
    for (int row = 0; row < self->task->member_count; row++) {
        const roundel_piece *input = cell(self, self->task->inputs, row, column);
        const roundel_piece *output = cell(self, self->task->outputs, row, column);

        add_call(self, ROUNDEL_SEND, input->data, NULL, input->bytes, row);
        add_call(self, ROUNDEL_RECEIVE, NULL, memory_of(self, output), output->bytes, row);
    }
}

static void add_column(planner *self, size_t column)
{
    bucket alone = measure(self, &column, 1);

    if (alone.stride == 0)
        return;
    if (alone.stride * rows_of(self) < LARGE_BYTES)
        self->failed |= !array_push(&self->plan->small_columns, column);
    else if (self->task->collective == ROUNDEL_ALLGATHER && !alone.is_even)
        gather_by_broadcasts(self, column);
    else
        add_bucket(self, alone);
}

bool plan_make(plan *self, const roundel_task *task, char *scratch, size_t scratch_bytes)
{
    planner work = {
        .plan = self,
        .task = task,
        .input_rows = task->collective == ROUNDEL_REDUCE_SCATTER ? task->member_count : 1,
        .output_rows = task->collective == ROUNDEL_ALLGATHER ? task->member_count : 1,
        .scratch = scratch,
        .scratch_bytes = scratch_bytes,
    };

    self->wire_format = wire_format_for(task);
    self->packs.count = self->calls.count = self->unpacks.count = self->small_columns.count = 0;
    self->scratch_used = 0;
    for (size_t column = 0; column < task->width; column++) {
        if (task->collective == ROUNDEL_ALLTOALL)
            exchange(&work, column);
        else
            add_column(&work, column);
    }
    if (self->small_columns.count > 0)
        add_bucket(&work, measure(&work, self->small_columns.items, self->small_columns.count));
    return !work.failed;
}

void plan_free(plan *self)
{
    free(self->packs.items);
    free(self->calls.items);
    free(self->unpacks.items);
    free(self->small_columns.items);
}
