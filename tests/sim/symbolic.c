#include "symbolic.h"

#include <inttypes.h>
#include <string.h>

#include "check.h"
#include "hash.h"
#include "heap.h"
#include "macros.h"

typedef struct message {
    struct message *next;
    int64_t tick;
    int64_t count;
    form form;
    term terms[];
} message;

typedef struct mailbox {
    message *head;
    message *tail;
} mailbox;

typedef struct runner {
    int rank;
    const schedule *schedule;
    int64_t tick;
    size_t position;
    term *input;
    term *output;
    /* Each step's results for even and odd chunks, as the lane keeps them. */
    term **held;
    /* One for each sender. */
    mailbox *mailboxes;
} runner;

typedef struct machine {
    int64_t cell;
    int64_t elements;
    runner *runners;
    /* The current step's sources, and one cell of each. */
    const term **sources;
    term *operands;
} machine;

term term_of_input(int rank, int64_t position)
{
    uint64_t hash = hash_word(hash_word(1, ~(uint64_t)rank), (uint64_t)position);

    return (term){hash, hash, FORM_RAW};
}

term term_combine(term left, term right)
{
    return (term){hash_word(hash_word(2, left.tree), right.tree), left.inputs + right.inputs,
                  FORM_RAW};
}

term term_convert(term value, form to)
{
    /* These two hold the value exactly, and the output holds the packed result exactly. */
    if (to == FORM_RAW || to == FORM_PARTIAL || to == value.converted ||
        (to == FORM_FINAL && value.converted == FORM_PACKED_FINAL))
        return value;
    return (term){hash_word(hash_word(3, value.tree), to), value.inputs, to};
}

/* What reducer.h says of a step with several sources. It overwrites them. */
static term reduce_pairwise(term *operands, int count)
{
    for (int width = 1; width < count; width *= 2) {
        for (int i = 0; i + width < count; i += 2 * width)
            operands[i] = term_combine(operands[i], operands[i + width]);
    }
    return operands[0];
}

static const term *find_held(const machine *self, const runner *at, const step *user, source from)
{
    const step *holder = &at->schedule->steps.items[from.index];
    int64_t chunk = at->tick - user->lag;
    span has = stripe_at(&holder->stripe, chunk);
    span wanted = stripe_at(&user->stripe, chunk);
    const term *terms = at->held[2 * (int64_t)from.index + chunk % 2];

    require(terms != NULL && user->lag >= holder->lag && user->lag <= holder->lag + 1 &&
                from.form == holder->result && wanted.start >= has.start &&
                wanted.start + wanted.count <= has.start + has.count,
            "rules", "rank %d uses a result that step %d does not hold", at->rank, from.index);
    return terms + (wanted.start - has.start) / self->cell;
}

/* NULL if it is a message that has not been sent yet. */
static const term *find_source(const machine *self, const runner *at, const step *user, source from)
{
    span wanted = stripe_at(&user->stripe, at->tick - user->lag);

    if (from.origin == FROM_STEP)
        return find_held(self, at, user, from);
    if (from.origin != FROM_PEER)
        return (from.origin == FROM_INPUT ? at->input : at->output) + wanted.start / self->cell;

    const message *first = at->mailboxes[from.index].head;
    if (first == NULL)
        return NULL;
    require(first->count == wanted.count && first->form == from.form, "rules",
            "rank %d expects another message than rank %d sent", at->rank, from.index);
    require(at->tick == first->tick || at->tick == first->tick + 1, "rules",
            "rank %d receives in tick %" PRId64 " what rank %d sent in tick %" PRId64, at->rank,
            at->tick, from.index, first->tick);
    return first->terms;
}

static void send_message(mailbox *to, const message *header, const term *terms, size_t cells)
{
    message *sent = heap_take(1, sizeof *sent + cells * sizeof(term));

    *sent = *header;
    memcpy(sent->terms, terms, cells * sizeof(term));
    if (to->head != NULL)
        to->tail->next = sent;
    else
        to->head = sent;
    to->tail = sent;
}

static void drop_message(mailbox *from)
{
    message *first = from->head;

    from->head = first->next;
    heap_return(first);
}

static term *compute(const machine *self, const step *step, const source *sources, size_t cells)
{
    term *result = heap_take(cells, sizeof *result);
    bool forwards = step->source_count == 1 && sources[0].form == step->result;

    for (size_t cell = 0; cell < cells; cell++) {
        for (int i = 0; i < step->source_count; i++)
            self->operands[i] = self->sources[i][cell];
        result[cell] = reduce_pairwise(self->operands, step->source_count);
        if (!forwards)
            result[cell] = term_convert(result[cell], step->result);
    }
    return result;
}

/* False if it has to wait. */
static bool run_step(const machine *self, runner *at, int index)
{
    const step *step = &at->schedule->steps.items[index];
    const source *sources = &at->schedule->sources.items[step->first_source];
    span span = stripe_at(&step->stripe, at->tick - step->lag);
    size_t cells = (size_t)(span.count / self->cell);

    if (span.count == 0)
        return true;
    require(span.start >= 0 && span.start + span.count <= self->elements, "rules",
            "rank %d's step %d goes beyond the batch", at->rank, index);
    for (int i = 0; i < step->source_count; i++) {
        if ((self->sources[i] = find_source(self, at, step, sources[i])) == NULL)
            return false;
    }

    term *result = compute(self, step, sources, cells);
    for (int i = 0; i < step->source_count; i++) {
        if (sources[i].origin == FROM_PEER)
            drop_message(&at->mailboxes[sources[i].index]);
    }
    for (int i = 0; i < step->target_count; i++) {
        const runner *to = &self->runners[at->schedule->targets.items[step->first_target + i]];

        send_message(&to->mailboxes[at->rank],
                     &(message){.tick = at->tick, .count = span.count, .form = step->result},
                     result, cells);
    }
    if (step->to_output)
        memcpy(at->output + span.start / self->cell, result, cells * sizeof *result);

    term **slot = &at->held[2 * (int64_t)index + (at->tick - step->lag) % 2];
    heap_return(*slot);
    *slot = result;
    return true;
}

/* Returns whether it got any further. */
static bool run_until_blocked(const machine *self, runner *at)
{
    bool moved = false;

    for (; at->tick < at->schedule->ticks; at->tick++, at->position = 0) {
        for (; at->position < at->schedule->order.count; at->position++, moved = true) {
            if (!run_step(self, at, at->schedule->order.items[at->position]))
                return moved;
        }
    }
    return moved;
}

static int64_t common_divisor(int64_t a, int64_t b)
{
    return b == 0 ? a : common_divisor(b, a % b);
}

static int64_t narrow_cell(int64_t cell, const schedule *schedule)
{
    for (size_t i = 0; i < schedule->steps.count; i++) {
        stripe cuts = schedule->steps.items[i].stripe;

        cell = common_divisor(common_divisor(cuts.first.start, cuts.first.count), cell);
        cell = common_divisor(common_divisor(cuts.stride, cuts.limit), cell);
    }
    return cell;
}

static runner new_runner(const schedule *schedule, int rank, int size, outputs all, bool in_place)
{
    runner self = {.rank = rank,
                   .schedule = schedule,
                   .output = all.terms + rank * all.cells,
                   .held = heap_take(2 * schedule->steps.count, sizeof(term *)),
                   .mailboxes = heap_take((size_t)size, sizeof(mailbox))};

    self.input = in_place ? self.output : heap_take((size_t)all.cells, sizeof(term));
    for (int64_t i = 0; i < all.cells; i++)
        self.input[i] = term_of_input(rank, i * all.cell);
    return self;
}

static void end_runner(runner *self, int size)
{
    require(self->tick == self->schedule->ticks, "rules", "rank %d is stuck in tick %" PRId64,
            self->rank, self->tick);
    for (int sender = 0; sender < size; sender++) {
        require(self->mailboxes[sender].head == NULL, "rules",
                "rank %d never receives a message from rank %d", self->rank, sender);
    }
    for (size_t i = 0; i < 2 * self->schedule->steps.count; i++)
        heap_return(self->held[i]);
    if (self->input != self->output)
        heap_return(self->input);
    heap_return(self->held);
    heap_return(self->mailboxes);
}

outputs run_symbolically(const schedule *schedules, int size, int64_t elements, int64_t cell,
                         bool in_place)
{
    for (int rank = 0; rank < size; rank++)
        cell = narrow_cell(cell, &schedules[rank]);

    outputs all = {cell, elements / cell,
                   heap_take((size_t)(size * elements / cell), sizeof(term))};
    machine self = {.cell = cell,
                    .elements = elements,
                    .runners = heap_take((size_t)size, sizeof(runner)),
                    .sources = heap_take((size_t)size, sizeof(term *)),
                    .operands = heap_take((size_t)size, sizeof(term))};

    for (int rank = 0; rank < size; rank++)
        self.runners[rank] = new_runner(&schedules[rank], rank, size, all, in_place);
    for (bool moved = true; moved;) {
        moved = false;
        for (int rank = 0; rank < size; rank++)
            moved |= run_until_blocked(&self, &self.runners[rank]);
    }
    for (int rank = 0; rank < size; rank++)
        end_runner(&self.runners[rank], size);
    heap_return(self.runners);
    heap_return(self.sources);
    heap_return(self.operands);
    return all;
}
