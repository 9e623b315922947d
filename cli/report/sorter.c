#include "sorter.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "descriptor.h"
#include "macros.h"
#include "text.h"

enum {
    /* These take 4 MB. The merge shares them among the runs, so it can serve as many runs, which
     * are a billion slices. */
    RUN_SLICES = 1 << 15
};

struct sorter {
    slice *buffer;
    size_t buffered;
    /* The file holds sorted runs of RUN_SLICES each, but for the last. It is -1 until needed. */
    int file;
    uint64_t written;
};

/* One run during a merge. It has a part of the buffer, and the rest of it is in the file. */
typedef struct run {
    slice *part;
    size_t at;
    size_t count;
    uint64_t next_in_file;
    uint64_t end_in_file;
} run;

sorter *sorter_create(void)
{
    sorter *self = malloc(sizeof *self);

    if (self == NULL)
        return NULL;
    *self = (sorter){.buffer = calloc(RUN_SLICES, sizeof *self->buffer), .file = -1};
    if (self->buffer != NULL)
        return self;
    free(self);
    return NULL;
}

void sorter_free(sorter *self)
{
    if (self == NULL)
        return;
    descriptor_close(&self->file);
    free(self->buffer);
    free(self);
}

/* Ties are broken by content, so that no trace of the file's order is left. */
static int compare(const void *first, const void *second)
{
    const slice *a = first;
    const slice *b = second;

    if (a->start != b->start)
        return a->start < b->start ? -1 : 1;
    if (a->kind != b->kind)
        return a->kind < b->kind ? -1 : 1;
    if (a->rank != b->rank)
        return a->rank < b->rank ? -1 : 1;
    if (a->length != b->length)
        return a->length > b->length ? -1 : 1;
    if (a->name_hash != b->name_hash)
        return a->name_hash < b->name_hash ? -1 : 1;
    return (a->bytes > b->bytes) - (a->bytes < b->bytes);
}

/* The file */

static const char *temporary_folder(void)
{
    const char *folder = getenv("TMPDIR");

    return folder != NULL && folder[0] != '\0' ? folder : "/tmp";
}

static roundel_status fail_file(roundel_fault *fault)
{
    int error = errno;
    quoted folder = quote(temporary_folder());

    errno = error;
    return fail_errno(fault, "cannot sort the trace in %s (TMPDIR names another folder)",
                      folder.string);
}

static int create_file(void)
{
    char path[PATH_MAX];
    text out = TEXT_IN(path);

    text_add(&out, "%s/roundel-report-XXXXXX", temporary_folder());

    int file = mkstemp(path);
    if (file >= 0 && unlink(path) != 0)
        descriptor_close(&file);
    return file;
}

static roundel_status write_run(sorter *self, roundel_fault *fault)
{
    const char *bytes = (const char *)self->buffer;
    size_t left = self->buffered * sizeof *self->buffer;

    if (self->written / RUN_SLICES == RUN_SLICES)
        return fail(fault, ROUNDEL_ERROR_INVALID,
                    "the trace has more than a billion events; record a part of the run");
    if (self->file < 0)
        self->file = create_file();
    if (self->file < 0)
        return fail_file(fault);
    qsort(self->buffer, self->buffered, sizeof *self->buffer, compare);
    while (left > 0) {
        ssize_t done = write(self->file, bytes, left);

        if (done < 0)
            return fail_file(fault);
        bytes += done;
        left -= (size_t)done;
    }
    self->written += self->buffered;
    self->buffered = 0;
    return ROUNDEL_OK;
}

roundel_status sorter_add(sorter *self, const slice *added, roundel_fault *fault)
{
    self->buffer[self->buffered++] = *added;
    return self->buffered == RUN_SLICES ? write_run(self, fault) : ROUNDEL_OK;
}

/* The merge */

/* Leaves `count` at 0 once the run has ended. Returns false, with errno, if the read fails. */
static bool refill(const sorter *self, run *from, size_t capacity)
{
    from->at = 0;
    from->count = (size_t)MIN(from->end_in_file - from->next_in_file, capacity);

    size_t bytes = from->count * sizeof(slice);
    ssize_t got = pread(self->file, from->part, bytes, (off_t)(from->next_in_file * sizeof(slice)));
    from->next_in_file += from->count;
    if (got >= 0 && (size_t)got != bytes)
        errno = EIO;
    return got >= 0 && (size_t)got == bytes;
}

static bool is_earlier(const run *one, const run *other)
{
    return compare(&one->part[one->at], &other->part[other->at]) < 0;
}

static void sift_down(run *heap, size_t count, size_t place)
{
    for (size_t child = 2 * place + 1; child < count; child = 2 * place + 1) {
        if (child + 1 < count && is_earlier(&heap[child + 1], &heap[child]))
            child++;
        if (!is_earlier(&heap[child], &heap[place]))
            return;

        run moved = heap[place];
        heap[place] = heap[child];
        heap[child] = moved;
        place = child;
    }
}

static bool merge(const sorter *self, run *heap, size_t count, slice_visitor *visit, void *user)
{
    size_t capacity = RUN_SLICES / count;

    for (size_t i = 0; i < count; i++) {
        heap[i] = (run){.part = self->buffer + i * capacity,
                        .next_in_file = (uint64_t)i * RUN_SLICES,
                        .end_in_file = MIN((uint64_t)(i + 1) * RUN_SLICES, self->written)};
        if (!refill(self, &heap[i], capacity))
            return false;
    }
    for (size_t i = count / 2; i > 0; i--)
        sift_down(heap, count, i - 1);
    while (count > 0) {
        visit(&heap->part[heap->at++], user);
        if (heap->at == heap->count && !refill(self, heap, capacity))
            return false;
        if (heap->count == 0)
            *heap = heap[--count];
        sift_down(heap, count, 0);
    }
    return true;
}

roundel_status sorter_visit(sorter *self, slice_visitor *visit, void *user, roundel_fault *fault)
{
    if (self->written == 0) {
        qsort(self->buffer, self->buffered, sizeof *self->buffer, compare);
        for (size_t i = 0; i < self->buffered; i++)
            visit(&self->buffer[i], user);
        return ROUNDEL_OK;
    }

    roundel_status status = self->buffered > 0 ? write_run(self, fault) : ROUNDEL_OK;
    if (status != ROUNDEL_OK)
        return status;

    size_t count = (size_t)DIVIDE_UP(self->written, RUN_SLICES);
    run *heap = calloc(count, sizeof *heap);
    if (heap == NULL)
        return fail_no_memory(fault);
    status = merge(self, heap, count, visit, user) ? ROUNDEL_OK : fail_file(fault);
    free(heap);
    return status;
}
