/* A copy of what a pass overwrites, made a chunk ahead of it, so that the pass can be run again. */
#ifndef TRANSFER_BACKUP_H
#define TRANSFER_BACKUP_H

#include "model/span.h"
#include "view.h"

/* All zeros is empty. */
typedef struct backup {
    /* The inputs that are also outputs, and the residuals. */
    view saved[2];
    /* The bytes of the views that the copy is of. */
    span window;
    ARRAY(char) memory;
} backup;

void backup_free(backup *self);

/* Chooses what to save of a pass's views, and then which window of that. False if memory ran out.
 */
bool backup_choose(backup *self, const view *input, view *output, const view *residual);
bool backup_set_window(backup *self, span bytes);

/* Both take bytes within the window. */
void backup_save(backup *self, span bytes);
void backup_restore(backup *self, span bytes);

#endif
