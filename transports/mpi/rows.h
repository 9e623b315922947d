/* A task's rows of pieces, addressed as if each lay in one buffer. Positions are in the tensors'
 * bytes. In a reduction, what MPI is given are partial values, which may be wider. */
#ifndef MPI_ROWS_H
#define MPI_ROWS_H

#include <roundel/transport.h>

typedef struct row {
    const roundel_task *task;
    const roundel_piece *pieces;
} row;

typedef struct range {
    int64_t start;
    int64_t bytes;
} range;

/* This is input_row() or output_row(). */
typedef row row_picker(const roundel_task *task, int member);

static inline row input_row(const roundel_task *task, int member)
{
    return (row){task, task->inputs + (size_t)member * task->width};
}

static inline row output_row(const roundel_task *task, int member)
{
    return (row){task, task->outputs + (size_t)member * task->width};
}

/* How many values that is for MPI, and the memory that they take. */
int64_t count_in(const roundel_task *task, int64_t bytes);
int64_t room_for(const roundel_task *task, int64_t bytes);

int64_t row_bytes(row self);

/* What the row has of `wanted`, which may be nothing. */
range row_clip(row self, range wanted);

/* The memory of a range, if MPI can use it as it lies. Otherwise NULL. */
char *row_find(row self, range part);

/* Each leaves alone what is already in place. */
void row_load(row self, range part, char *to);
void row_store(row self, range part, const char *from);

#endif
