/* A framework in miniature, whose only tensor is a list of doubles. Each function that can fail
 * returns NULL or a message. */
#ifndef LISTS_H
#define LISTS_H

#include <stdint.h>

typedef struct list {
    double *values;
    int64_t length;
} list;

/* Joins the job, unless another framework in this process has. */
const char *lists_start(int *rank);
const char *lists_stop(void);

/* Puts all ranks' lists end to end, in new memory that the caller frees. */
const char *lists_gather(const char *name, const list *own, list *all);

#endif
