/* A client for the store that torchrun's agent keeps at MASTER_ADDR and MASTER_PORT.
 *
 * A query is a byte for its kind, and then strings that each follow a 64-bit length. PyTorch 2.2
 * put VALIDATE before the other kinds, and wants that first on every connection.
 *
 * The restart count is not part of the key, since the agents of one job can disagree on it. */
#include <poll.h>
#include <string.h>

#include "blocking.h"
#include "clock.h"
#include "descriptor.h"
#include "macros.h"
#include "store.h"

typedef enum query {
    VALIDATE = 0,
    SET = 1,
    GET = 3,
    ADD = 4,
    CHECK = 5
} query;

enum {
    KEY_IS_READY = 0,
    /* An older store reads the greeting and the next query as the start of one long key. With a
     * name of this length in that query, the key is too long to allocate, so the store hangs up. */
    PROBE_NAME_BYTES = 256,
    DIAL_SECONDS = 5
};

static const uint32_t validation_word = 0x3c85f7ce;

/* The store can misread a query that arrives in pieces, so each is sent whole. */
typedef struct message {
    char bytes[sizeof(notice_text) + 128];
    size_t length;
} message;

static void put(message *out, const void *data, size_t bytes)
{
    memcpy(out->bytes + out->length, data, bytes);
    out->length += bytes;
}

static void put_query(message *out, const store *self, query kind)
{
    put(out, &(uint8_t){(uint8_t)(kind + self->agent.shift)}, 1);
}

static void put_number(message *out, uint64_t number)
{
    put(out, &number, sizeof number);
}

static void put_string(message *out, const char *string)
{
    put_number(out, strlen(string));
    put(out, string, strlen(string));
}

static bool get(const store *self, void *data, size_t bytes)
{
    return receive_all(self->agent.socket, data, bytes, clock_now() + self->agent.timeout);
}

static bool ask(const store *self, const message *query, void *answer, size_t bytes)
{
    return send_all(self->agent.socket, query->bytes, query->length,
                    clock_now() + self->agent.timeout) &&
           get(self, answer, bytes);
}

/* It goes behind what is in `out` already. */
static bool check(const store *self, message *out, bool *is_set)
{
    uint8_t answer = !KEY_IS_READY;

    put_query(out, self, CHECK);
    put_number(out, 1);
    put_string(out, STORE_KEY);

    bool has_answer = ask(self, out, &answer, 1);
    *is_set = answer == KEY_IS_READY;
    return has_answer;
}

static roundel_status lose(const store *self, roundel_fault *fault)
{
    return fail_errno(fault, "lost %s", self->name.string);
}

static roundel_status post(store *self, const notice_text *notice, roundel_fault *fault)
{
    message query = {0};
    bool is_set;

    put_query(&query, self, SET);
    put_string(&query, STORE_KEY);
    put_string(&query, notice->string);
    return check(self, &query, &is_set) ? ROUNDEL_OK : lose(self, fault);
}

static roundel_status fetch(store *self, notice_text *out, roundel_fault *fault)
{
    message query = {0};
    uint64_t length;
    bool is_set;

    *out = (notice_text){""};
    if (!check(self, &(message){0}, &is_set))
        return lose(self, fault);
    if (!is_set)
        return ROUNDEL_OK;

    put_query(&query, self, GET);
    put_string(&query, STORE_KEY);
    if (!ask(self, &query, &length, sizeof length))
        return lose(self, fault);
    errno = EPROTO;
    return length < sizeof out->string && get(self, out->string, length) ? ROUNDEL_OK
                                                                         : lose(self, fault);
}

static void hang_up(store *self)
{
    descriptor_close(&self->agent.socket);
}

static bool dial(store *self, const endpoint *point)
{
    hang_up(self);
    self->agent.socket = endpoint_dial(point);
    return self->agent.socket >= 0 &&
           wait_for_socket(self->agent.socket, POLLOUT,
                           clock_now() + MIN(self->agent.timeout, DIAL_SECONDS)) &&
           endpoint_is_connected(self->agent.socket) &&
           endpoint_of_socket(self->agent.socket, &self->route);
}

static bool greet(const store *self)
{
    char name[PROBE_NAME_BYTES + 1] = "";
    message query = {0};
    int64_t sum;

    memset(name, 'r', PROBE_NAME_BYTES);
    put_query(&query, self, VALIDATE);
    put(&query, &validation_word, sizeof validation_word);
    put_query(&query, self, ADD);
    put_string(&query, name);
    put_number(&query, 0);
    return ask(self, &query, &sum, sizeof sum);
}

static bool reach(store *self, const endpoint *point)
{
    bool ignored;

    self->agent.shift = 0;
    if (!dial(self, point))
        return false;
    if (greet(self))
        return true;
    self->agent.shift = -1;
    return errno != ETIMEDOUT && dial(self, point) && check(self, &(message){0}, &ignored);
}

roundel_status store_of_torchrun(store *out, const launch *launch, double timeout,
                                 roundel_fault *fault)
{
    endpoint_list points;

    *out = (store){post, fetch, hang_up, .agent = {.socket = -1, .timeout = timeout}};

    text name = TEXT_IN(out->name.string);
    text_add(&name, "torchrun's store at %s port %d", quote(launch->address).string,
             launch->ports.first);

    const char *trouble = endpoint_resolve(&points, launch->address, launch->ports.first);
    if (trouble != NULL)
        return fail(fault, ROUNDEL_ERROR_INVALID, "cannot find %s: %s", out->name.string, trouble);
    for (int i = 0; i < points.count; i++) {
        if (reach(out, &points.items[i]))
            return ROUNDEL_OK;
    }
    hang_up(out);
    return fail_errno(fault, "cannot reach %s (TORCHELASTIC_USE_AGENT_STORE)", out->name.string);
}
