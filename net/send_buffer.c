#include "send_buffer.h"

#include <stdalign.h>
#include <stdlib.h>

#include "macros.h"
#include "record.h"

enum {
    /* What a busy connection frees between two looks at it. */
    MAX_SPARES = 16
};

typedef struct send_block {
    struct send_block *next;
    /* The positions of its bytes. */
    uint64_t start;
    uint64_t end;
    alignas(CACHE_LINE) unsigned char bytes[RECORD_BYTES];
} send_block;

static void free_list(send_block *first)
{
    while (first != NULL) {
        send_block *next = first->next;

        free(first);
        first = next;
    }
}

void send_buffer_free(send_buffer *self)
{
    free_list(self->oldest);
    free_list(self->spares);
    *self = (send_buffer){.sent = self->end, .end = self->end};
}

bool send_buffer_would_grow(const send_buffer *self, size_t bytes)
{
    return self->newest == NULL || self->end - self->newest->start + bytes > RECORD_BYTES;
}

static bool add_block(send_buffer *self)
{
    send_block *added =
        self->spares != NULL ? self->spares : aligned_alloc(CACHE_LINE, sizeof *added);

    if (added == NULL)
        return false;
    if (added == self->spares) {
        self->spares = added->next;
        self->spare_count--;
    }
    added->next = NULL;
    added->start = self->end;
    if (self->newest != NULL)
        self->newest->next = added;
    else
        self->oldest = self->sending = added;
    self->newest = added;
    return true;
}

unsigned char *send_buffer_append(send_buffer *self, size_t bytes)
{
    if (send_buffer_would_grow(self, bytes) && !add_block(self))
        return NULL;

    unsigned char *room = self->newest->bytes + (self->end - self->newest->start);
    self->newest->end = self->end += bytes;
    return room;
}

int send_buffer_peek(const send_buffer *self, struct iovec *parts, int most)
{
    int count = 0;

    for (send_block *each = self->sending; each != NULL && count < most; each = each->next) {
        uint64_t from = MAX(self->sent, each->start);

        if (from < each->end)
            parts[count++] = (struct iovec){each->bytes + (from - each->start), each->end - from};
    }
    return count;
}

void send_buffer_note_sent(send_buffer *self, size_t bytes)
{
    self->sent += bytes;
    while (self->sending != self->newest && self->sending->end <= self->sent)
        self->sending = self->sending->next;
}

void send_buffer_release(send_buffer *self, uint64_t position)
{
    while (self->oldest != NULL && self->oldest->end <= MIN(position, self->sent)) {
        send_block *released = self->oldest;

        self->oldest = released->next;
        if (self->sending == released)
            self->sending = released->next;
        if (self->newest == released)
            self->newest = NULL;
        if (self->spare_count == MAX_SPARES) {
            free(released);
            continue;
        }
        released->next = self->spares;
        self->spares = released;
        self->spare_count++;
    }
}

bool send_buffer_rewind(send_buffer *self, uint64_t position)
{
    if (position > self->sent ||
        position < (self->oldest != NULL ? self->oldest->start : self->end))
        return false;
    self->sent = position;
    self->sending = self->oldest;
    send_buffer_release(self, position);
    return true;
}
