/* Puts slices in the order of their starts, whatever order the file had, by an external merge sort.
 * What does not fit in a few megabytes goes to a temporary file that has no name. */
#ifndef REPORT_SORTER_H
#define REPORT_SORTER_H

#include "fault.h"
#include "slice.h"

typedef struct sorter sorter;

/* Returns NULL if memory ran out. */
sorter *sorter_create(void);
/* NULL is ignored. */
void sorter_free(sorter *self);

roundel_status sorter_add(sorter *self, const slice *added, roundel_fault *fault);

typedef void slice_visitor(const slice *each, void *user);

/* Visits every slice in order. It may be called again, but nothing can be added after it. */
roundel_status sorter_visit(sorter *self, slice_visitor *visit, void *user, roundel_fault *fault);

#endif
