#include "piggyback.h"

#include <string.h>

#include "macros.h"

enum {
    /* What each rank receives, and what all of them do together. */
    MOST_BYTES = 8 << 10,
    MOST_BYTES_IN_ALL = 128 << 10
};

size_t piggyback_limit(int job_size)
{
    if (job_size < 2 || job_size > MAX_PIGGYBACK_RANKS)
        return 0;
    return (size_t)MIN(MOST_BYTES / job_size, MOST_BYTES_IN_ALL / job_size / job_size);
}

static void count_passed(passed_inputs *passed, const tree *tree, int neighbour)
{
    const int *hosts = tree->topology->hosts;

    passed->all++;
    passed->to_network += hosts[neighbour] != hosts[tree->everyone->rank];
}

passed_inputs piggyback_count_passed(const tree *tree)
{
    passed_inputs passed = {0};

    for (int rank = 0; rank < tree->topology->size; rank++) {
        int source = rank == tree->everyone->rank ? 0 : tree_child_towards(tree, rank);

        if (source >= 0 && tree->parent >= 0)
            count_passed(&passed, tree, tree->parent);
        for (int child = 1; child < tree->child_count; child++) {
            if (child != source)
                count_passed(&passed, tree, tree_child_rank(tree, child));
        }
    }
    return passed;
}

void put_input(buffer *out, int rank, blob bytes)
{
    put_number(out, (uint64_t)rank);
    put_blob(out, bytes);
}

bool get_inputs(blob inputs, size_t length, int job_size, const char *by_rank[])
{
    reader in = reader_of(inputs);

    memset(by_rank, 0, (size_t)job_size * sizeof *by_rank);
    for (int i = 0; i < job_size; i++) {
        uint64_t rank = get_number(&in, (uint64_t)job_size - 1);
        blob bytes = get_blob(&in, length);

        if (in.bad || bytes.length != length || by_rank[rank] != NULL)
            return false;
        by_rank[rank] = bytes.data;
    }
    return reader_is_at_end(&in);
}

/* Two that are for one operation are the same up to their inputs. */
static void put_operation(buffer *out, const key *key, blob ops, blob inputs)
{
    put_blob(out, (blob){key->name, key->length});
    put_number(out, key->ordinal);
    put_blob(out, ops);
    put_bytes(out, inputs);
}

/* Returns the inputs, and how many bytes come before them. */
static blob split_operation(const buffer *in, size_t *before)
{
    reader body = reader_of((blob){in->data, in->end});

    (void)get_blob(&body, in->end);
    (void)get_number(&body, UINT64_MAX);
    (void)get_blob(&body, in->end);

    blob inputs = get_rest(&body);
    *before = in->end - inputs.length;
    return inputs;
}

void put_offer(buffer *out, const key *key, blob ops, blob inputs)
{
    size_t mark = begin_message(out, MESSAGE_OFFER);

    put_operation(out, key, ops, inputs);
    end_message(out, mark);
}

void put_withdrawal(buffer *out)
{
    end_message(out, begin_message(out, MESSAGE_OFFER));
}

void offers_free(offers *self)
{
    buffer_free(&self->received);
    buffer_free(&self->announced);
    buffer_free(&self->answer);
}

void offers_note_announcement(offers *self, const name *name, blob ops, blob inputs)
{
    self->announced.end = 0;
    self->announced_id = name->id;
    put_operation(&self->announced, &name->key, ops, inputs);
}

void offers_note_response(offers *self, int type, reader body)
{
    if (self->announced.end > 0 &&
        (type == MESSAGE_TAKE || type == MESSAGE_REJECT || type == MESSAGE_INPUTS) &&
        get_number(&body, MAX_ID) == self->announced_id)
        self->announced.end = 0;
}

void offers_receive(offers *self, reader *body)
{
    self->received.end = 0;
    put_bytes(&self->received, get_rest(body));
}

bool offers_take_answer(offers *self, reader *out)
{
    size_t own_length;
    size_t offered_length;
    int type;

    if (self->received.end == 0 || self->announced.end == 0 || offers_are_out_of_memory(self))
        return false;

    blob own = split_operation(&self->announced, &own_length);
    blob offered = split_operation(&self->received, &offered_length);
    if (own_length != offered_length ||
        memcmp(self->announced.data, self->received.data, own_length) != 0)
        return false;

    size_t mark =
        begin_inputs(&self->answer, self->announced_id, (ready_timing){.came_last = true});
    put_bytes(&self->answer, offered);
    put_bytes(&self->answer, own);
    end_message(&self->answer, mark);
    self->received.end = self->announced.end = 0;
    return !self->answer.failed && next_message(&self->answer, &type, out);
}
