/* An all-reduce in place of tensors that all ranks have in the arena, which needs no copy. The
 * ranks tell each other where those are. Each then reduces its share of them, straight from and
 * into every rank's memory, and waits for the others to have done theirs. */
#include <string.h>

#include "collectives.h"
#include "moves.h"
#include "transfer/arena.h"

enum {
    /* It stays in the second-level cache, for the ranks beyond those that a reducer writes to. */
    BLOCK_BYTES = 64 << 10
};

typedef struct reduction {
    /* A row for each member, with a place for each request. */
    uint64_t *places;
    operand *operands;
    /* This rank's share of the batch's elements, and how far it has come. */
    span share;
    const request *current;
    size_t column;
    int64_t current_start;
    uint8_t is_done;
} reduction;

static void reduce_block(const batch *self, const reducer *reducer, span elements)
{
    const reduction *state = self->state;
    const team *team = self->team;
    size_t width = reducer->forms[FORM_RAW].bytes;
    size_t offset = (size_t)elements.start * width;
    sinks to = {.count = MIN(team->size, (int)COUNT_OF(to.cached))};

    for (int i = 0; i < team->size; i++) {
        uint64_t place = state->places[(size_t)i * self->length + state->column];
        char *data = i == team->index ? state->current->output
                                      : arena_locate(self->arena, team->members[i], place);

        state->operands[i] = (operand){data + offset, FORM_RAW};
        if (i < to.count)
            to.cached[i] = data + offset;
    }
    reducer_run(reducer, state->operands, team->size, FORM_FINAL, &to, (size_t)elements.count);
    for (int i = to.count; i < team->size; i++)
        memcpy((char *)state->operands[i].data, to.cached[0], (size_t)elements.count * width);
}

static bool reduce_slice(batch *self, pass *out, span items)
{
    reduction *state = self->state;
    int64_t most = BLOCK_BYTES / (int64_t)out->reducer.forms[FORM_RAW].bytes;
    int64_t end = state->share.start + items.start + items.count;

    for (int64_t at = end - items.count, count; at < end; at += count) {
        while (at >= state->current_start + state->current->count) {
            state->current_start += state->current->count;
            state->current = state->current->next;
            state->column++;
        }
        count = MIN(MIN(end, state->current_start + state->current->count) - at, most);
        reduce_block(self, &out->reducer, (span){at - state->current_start, count});
    }
    return true;
}

static bool await_the_others(batch *self, pass *out)
{
    reduction *state = self->state;

    return move_combine(self, out, &state->is_done, 1, ROUNDEL_UINT8, ROUNDEL_MAX);
}

static bool reach_the_others(const batch *self)
{
    const reduction *state = self->state;
    const uint64_t *place = state->places;

    for (int i = 0; i < self->team->size; i++) {
        uint64_t end = 0;

        EACH_REQUEST (self) {
            end = MAX(end, *place + (uint64_t)request_bytes(each));
            place++;
        }
        if (i != self->team->index && !arena_reach(self->arena, self->team->members[i], end))
            return false;
    }
    return true;
}

static bool reduce_share(batch *self, pass *out)
{
    reduction *state = self->state;
    int64_t elements = 0;

    EACH_REQUEST (self)
        elements += each->count;
    state->share = share_of(elements, self->team->size, self->team->index);
    state->current = self->requests.head;
    reducer_init(&out->reducer, self->kernels, batch_params(self), self->team);
    return reach_the_others(self) &&
           batch_loop(self, out,
                      (sliced_loop){reduce_slice, state->share.count,
                                    out->reducer.forms[FORM_RAW].bytes, .then = await_the_others});
}

bool begin_in_arena(batch *self, pass *out)
{
    const team *team = self->team;
    reduction *state = batch_allocate(self, 1, sizeof *state);

    if (state == NULL)
        return false;
    state->places = batch_allocate(self, team->size, self->length * sizeof *state->places);
    state->operands = batch_allocate(self, team->size, sizeof *state->operands);
    if (state->places == NULL || state->operands == NULL)
        return false;

    uint64_t *own = state->places + (size_t)team->index * self->length;
    EACH_REQUEST (self)
        *own++ = each->arena_place;
    self->state = state;
    self->next = reduce_share;
    return move_gather_evenly(self, out, state->places, self->length * sizeof *own);
}
