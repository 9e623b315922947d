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

static bool put(const store *self, const void *data, size_t bytes)
{
    return send_all(self->agent.socket, data, bytes, clock_now() + self->agent.timeout);
}

static bool get(const store *self, void *data, size_t bytes)
{
    return receive_all(self->agent.socket, data, bytes, clock_now() + self->agent.timeout);
}

static bool put_query(const store *self, query kind)
{
    return put(self, &(uint8_t){(uint8_t)(kind + self->agent.shift)}, 1);
}

static bool put_number(const store *self, uint64_t number)
{
    return put(self, &number, sizeof number);
}

static bool put_string(const store *self, const char *string)
{
    return put_number(self, strlen(string)) && put(self, string, strlen(string));
}

static bool check(const store *self, bool *is_set)
{
    uint8_t answer = !KEY_IS_READY;
    bool has_answer = put_query(self, CHECK) && put_number(self, 1) &&
                      put_string(self, STORE_KEY) && get(self, &answer, 1);

    *is_set = answer == KEY_IS_READY;
    return has_answer;
}

static roundel_status lose(const store *self, roundel_fault *fault)
{
    return fail_errno(fault, "lost %s", self->name.string);
}

static roundel_status post(store *self, const notice_text *notice, roundel_fault *fault)
{
    bool is_set;

    if (!put_query(self, SET) || !put_string(self, STORE_KEY) ||
        !put_string(self, notice->string) || !check(self, &is_set))
        return lose(self, fault);
    return ROUNDEL_OK;
}

static roundel_status fetch(store *self, notice_text *out, roundel_fault *fault)
{
    uint64_t length;
    bool is_set;

    *out = (notice_text){""};
    if (!check(self, &is_set))
        return lose(self, fault);
    if (!is_set)
        return ROUNDEL_OK;
    if (!put_query(self, GET) || !put_string(self, STORE_KEY) || !get(self, &length, sizeof length))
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
    int64_t sum;

    memset(name, 'r', PROBE_NAME_BYTES);
    return put_query(self, VALIDATE) && put(self, &validation_word, sizeof validation_word) &&
           put_query(self, ADD) && put_string(self, name) && put_number(self, 0) &&
           get(self, &sum, sizeof sum);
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
    return errno != ETIMEDOUT && dial(self, point) && check(self, &ignored);
}

roundel_status store_of_agent(store *out, const launch *launch, double timeout,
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
