/* What rounding to 8 bits has taken from this rank's tensors, kept for their next operations. Any
 * thread. */
#ifndef MODEL_RESIDUALS_H
#define MODEL_RESIDUALS_H

#include <pthread.h>

#include "array.h"
#include "request.h"

typedef struct residual residual;

typedef struct residual_table {
    pthread_mutex_t lock;
    /* By key. */
    ARRAY(residual *) entries;
} residual_table;

#define RESIDUAL_TABLE_EMPTY ((residual_table){.lock = PTHREAD_MUTEX_INITIALIZER})

/* No request may hold one. */
void residual_table_free(residual_table *self);

/* Gives the request its residual, which starts as zeros, if it has error feedback and lacks one.
 * False if memory ran out. */
bool residual_table_lend(residual_table *self, request *borrower);
void residual_give_back(request *borrower);

/* Those that are lent are freed when they come back. */
void residual_table_drop(residual_table *self, int64_t error_feedback);

/* It has the layout of the request's input. NULL if the request has none. */
char *residual_of(const request *borrower);

#endif
