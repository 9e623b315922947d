/* All-gather and all-to-all. A first pass trades the numbers of rows, so that they need not travel
 * through the sequencer, and a second moves the rows. */
#include "collectives.h"
#include "moves.h"

/* Places the rows that each member brings in a request's result. `rows` and `table` have a stride
 * of `width` from one member to the next. */
static bool place_rows(batch *self, request *owner, const int64_t *rows, int64_t expected_rows,
                       piece *table, size_t width)
{
    size_t members = (size_t)self->team->size;
    int64_t row_bytes = signature_row_bytes(&owner->signature);
    result_form form = {.expected_rows = expected_rows,
                        .works_in_place = batch_params(self)->collective == ROUNDEL_ALLGATHER};

    for (size_t i = 0; i < members; i++) {
        if (i == (size_t)self->team->index)
            form.input_row = form.rows;
        form.rows += rows[i * width];
    }

    char *place;
    if (!batch_result(self, owner, form, &place))
        return false;
    for (size_t i = 0; i < members; i++) {
        table[i * width] = (piece){place, rows[i * width] * row_bytes};
        place = offset_by(place, table[i * width].bytes);
        if (owner->received_splits != NULL)
            owner->received_splits[i] = rows[i * width];
    }
    return true;
}

static bool gather_rows(batch *self, pass *out)
{
    const int64_t *rows = self->state;
    piece *table = pieces_new(self, self->length);
    piece *own = batch_allocate(self, (int64_t)self->length, sizeof *own);
    size_t column = 0;

    if (table == NULL || own == NULL)
        return false;
    EACH_REQUEST (self) {
        int64_t evenly = each->signature.shape[0] * self->team->size;

        if (!place_rows(self, each, rows + column, evenly, table + column, self->length))
            return false;
        own[column++] = (piece){(void *)each->input, request_bytes(each)};
    }
    return move_gather(self, out, own, table, self->length);
}

bool begin_allgather(batch *self, pass *out)
{
    size_t bytes = self->length * sizeof(int64_t);
    int64_t *rows = batch_allocate(self, self->team->size, bytes);

    if (rows == NULL)
        return false;
    self->state = rows;
    self->next = gather_rows;

    int64_t *own = rows + (size_t)self->team->index * self->length;
    EACH_REQUEST (self)
        *own++ = each->signature.shape[0];
    return move_gather_evenly(self, out, rows, bytes);
}

static bool exchange_rows(batch *self, pass *out)
{
    request *owner = self->requests.head;
    int64_t row_bytes = signature_row_bytes(&owner->signature);
    const int64_t *sent = self->state;
    piece *outgoing = pieces_new(self, 1);
    piece *incoming = pieces_new(self, 1);
    int64_t offset = 0;

    if (outgoing == NULL || incoming == NULL ||
        !place_rows(self, owner, sent + self->team->size, owner->signature.shape[0], incoming, 1))
        return false;
    for (int i = 0; i < self->team->size && owner->count > 0; i++) {
        outgoing[i] = (piece){offset_by(owner->input, offset), sent[i] * row_bytes};
        offset += outgoing[i].bytes;
    }
    return move_exchange(self, out, outgoing, incoming, 1);
}

bool begin_alltoall(batch *self, pass *out)
{
    const request *owner = self->requests.head;
    int members = self->team->size;
    int64_t *rows = batch_allocate(self, members, 2 * sizeof *rows);

    if (rows == NULL)
        return false;
    for (int i = 0; i < members; i++)
        rows[i] = owner->splits != NULL ? owner->splits[i] : owner->signature.shape[0] / members;
    self->state = rows;
    self->next = exchange_rows;
    return move_exchange_evenly(self, out, rows, rows + members, sizeof *rows);
}
