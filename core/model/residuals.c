#include "residuals.h"

#include <stdlib.h>
#include <string.h>

#include "hash.h"

struct residual {
    /* The table's, and a request's. */
    atomic_int references;
    /* A hash of what tells one tensor from another. */
    uint64_t key;
    int64_t error_feedback;
    int64_t count;
    float values[];
};

static void release(residual *self)
{
    if (atomic_fetch_sub(&self->references, 1) == 1)
        free(self);
}

void residual_table_free(residual_table *self)
{
    for (size_t i = 0; i < self->entries.count; i++)
        release(self->entries.items[i]);
    free(self->entries.items);
}

/* Where the key is, or belongs. */
static size_t search(const residual_table *self, uint64_t key)
{
    size_t low = 0;

    for (size_t high = self->entries.count; low < high;) {
        size_t middle = low + (high - low) / 2;

        if (self->entries.items[middle]->key < key)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static residual *find_or_add(residual_table *self, const request *owner)
{
    uint64_t key = hash_bytes(hash_word((uint64_t)owner->error_feedback, owner->key.scope << 32),
                              owner->key.name, owner->key.length);
    size_t at = search(self, key);
    bool is_known = at < self->entries.count && self->entries.items[at]->key == key;

    if (is_known && self->entries.items[at]->count == owner->count)
        return self->entries.items[at];

    residual *added = calloc(1, sizeof *added + (size_t)request_bytes(owner));
    if (added == NULL || !array_reserve(&self->entries, self->entries.count + 1)) {
        free(added);
        return NULL;
    }

    residual **slot = &self->entries.items[at];
    if (is_known)
        release(*slot);
    else
        memmove(slot + 1, slot, (self->entries.count++ - at) * sizeof(residual *));
    *added = (residual){1, key, owner->error_feedback, owner->count};
    return *slot = added;
}

bool residual_table_lend(residual_table *self, request *borrower)
{
    if (borrower->error_feedback == 0 || borrower->residual != NULL)
        return true;

    pthread_mutex_lock(&self->lock);
    borrower->residual = find_or_add(self, borrower);
    if (borrower->residual != NULL)
        atomic_fetch_add(&borrower->residual->references, 1);
    pthread_mutex_unlock(&self->lock);
    return borrower->residual != NULL;
}

void residual_give_back(request *borrower)
{
    if (borrower->residual != NULL)
        release(borrower->residual);
    borrower->residual = NULL;
}

void residual_table_drop(residual_table *self, int64_t error_feedback)
{
    size_t kept = 0;

    pthread_mutex_lock(&self->lock);
    for (size_t i = 0; i < self->entries.count; i++) {
        residual *each = self->entries.items[i];

        if (each->error_feedback == error_feedback)
            release(each);
        else
            self->entries.items[kept++] = each;
    }
    self->entries.count = kept;
    pthread_mutex_unlock(&self->lock);
}

char *residual_of(const request *borrower)
{
    return borrower->residual != NULL ? (char *)borrower->residual->values : NULL;
}
