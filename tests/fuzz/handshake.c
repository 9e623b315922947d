/* One end of a handshake hears bytes from someone without the key, and must never be convinced.
 *
 * An input is a byte of flags, the size of the pieces in which the rest arrives, and the rest. The
 * seeds are recordings of handshakes with the right key, so each is also a replay. */
#include "handshake.h"

#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "fuzz.h"

enum {
    AS_CALLEE = 1,
    /* After each piece, the other end sends back whatever it has been sent. */
    ECHOES = 2,
    HANGS_UP = 4,
    ALL_FLAGS = 7
};

enum {
    WHOLE_BYTES = sizeof(greeting) + sizeof(credential)
};

static const job_key key = {{1, 2, 3}};

static void open_pair(int ends[2])
{
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
}

static void close_pair(const int ends[2])
{
    REQUIRE(close(ends[0]) == 0 && close(ends[1]) == 0);
}

static void begin(handshake *self, int socket, role role)
{
    *self = handshake_make(role, &key, 0, (claims){1, 2, {0}});
    REQUIRE(handshake_begin(self, socket));
}

static void say(int socket, blob bytes)
{
    REQUIRE(send(socket, bytes.data, bytes.length, MSG_NOSIGNAL) == (ssize_t)bytes.length);
}

static void echo(int socket)
{
    char heard[WHOLE_BYTES];
    ssize_t got = recv(socket, heard, sizeof heard, 0);

    if (got > 0)
        say(socket, (blob){heard, (size_t)got});
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    reader in = reader_of((blob){data, size});
    unsigned flags = take_byte(&in);
    size_t piece = take_byte(&in) + 1;
    handshake_result result = HANDSHAKE_PENDING;
    handshake tested;
    int ends[2];

    open_pair(ends);
    begin(&tested, ends[0], flags & AS_CALLEE ? CALLEE : CALLER);
    while (result == HANDSHAKE_PENDING && reader_has_more(&in)) {
        say(ends[1], take_bytes(&in, piece));
        if (flags & ECHOES)
            echo(ends[1]);
        result = handshake_advance(&tested, ends[0]);
    }
    if (result == HANDSHAKE_PENDING && flags & HANGS_UP) {
        REQUIRE(shutdown(ends[1], SHUT_WR) == 0);
        result = handshake_advance(&tested, ends[0]);
        REQUIRE(result != HANDSHAKE_PENDING);
    }
    REQUIRE(result != HANDSHAKE_PROVEN);
    REQUIRE(tested.heard_bytes + (result == HANDSHAKE_PENDING) <= WHOLE_BYTES);
    close_pair(ends);
    return 0;
}

static void save_what_was_heard(const handshake *self, unsigned char flags)
{
    unsigned char seed[2 + WHOLE_BYTES] = {flags, sizeof(greeting) - 1};

    memcpy(seed + 2, &self->greeting, sizeof(greeting));
    memcpy(seed + 2 + sizeof(greeting), &self->heard, sizeof(credential));
    save_seed((blob){seed, sizeof seed});
}

void make_seeds(void)
{
    handshake caller;
    handshake callee;
    int ends[2];

    open_pair(ends);
    begin(&caller, ends[0], CALLER);
    begin(&callee, ends[1], CALLEE);
    REQUIRE(handshake_advance(&caller, ends[0]) == HANDSHAKE_PENDING);
    REQUIRE(handshake_advance(&callee, ends[1]) == HANDSHAKE_PROVEN);
    REQUIRE(handshake_answer(&callee, ends[1], (claims){0, 3, {0}}));
    REQUIRE(handshake_advance(&caller, ends[0]) == HANDSHAKE_PROVEN);
    close_pair(ends);
    for (int flags = 0; flags <= ALL_FLAGS; flags++)
        save_what_was_heard(flags & AS_CALLEE ? &callee : &caller, (unsigned char)flags);
}
