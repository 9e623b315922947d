/* A client for the PMI-1 server of an MPI launcher, which needs no MPI library.
 *
 * Rank 0 puts the notice, all ranks pass a barrier, and the others get it. The launcher carries it
 * between hosts in the clear, so it holds no secret.
 *
 * A process has one session with the server, which it shares with the program's own MPI. After
 * "finalize" nobody can use it, and without that Hydra takes an exit for a crash and kills the job.
 * So the session lasts until the process exits, and MPI ends it if MPI has been started. */
#include <poll.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "blocking.h"
#include "clock.h"
#include "descriptor.h"
#include "macros.h"
#include "pmi_socket.h"
#include "pmi_wire.h"
#include "program_mpi.h"
#include "store.h"

enum {
    /* Long enough for an ordinary start, and short enough that nobody wonders what is going on. */
    REMINDER_SECONDS = 20,
    /* Hydra answers at once. MVAPICH's server waits for all ranks, which an exit must not. */
    FINALIZE_SECONDS = 5,
    /* What Hydra and Slurm allow for the name of a job's keys. */
    LONGEST_SPACE_NAME = 256,
    /* What a line has left for the notice, beside that name and the other words of a put. */
    LONGEST_VALUE = PMI_LINE_BYTES - LONGEST_SPACE_NAME - 64,
    /* Every server allows that much. */
    SHORTEST_VALUE_LIMIT = 256
};

static struct {
    pthread_mutex_t mutex;
    /* The process that has connected, or 0. */
    _Atomic pid_t owner;
    pmi_wire wire;
    /* The socket is a duplicate of the one that the program's MPI opened. */
    bool is_borrowed;
    /* What PMI_PORT's handshake gave, or 0. */
    int size;
    /* The name of the job's keys. Empty until the greeting is complete. */
    pmi_line space;
    size_t value_bytes;
    /* A key can be put only once, so each meeting has its own. */
    int meetings;
    /* The other ranks wait for this one at the barrier, or will. */
    bool is_awaited;
} session = {PTHREAD_MUTEX_INITIALIZER, .wire = {.socket = -1}};

static roundel_status ask(const char *command, const char *expected, pmi_line *reply,
                          roundel_fault *fault)
{
    if (pmi_wire_send(&session.wire, command, fault) != ROUNDEL_OK)
        return fault->status;
    return pmi_wire_receive(&session.wire, expected, reply, fault);
}

static roundel_status read_number(const pmi_line *reply, const char *name, int min, int max,
                                  int64_t *out, roundel_fault *fault)
{
    if (parse_integer(pmi_line_value(reply, name).string, min, max, out))
        return ROUNDEL_OK;
    session.wire.is_out_of_step = true;
    return fail(fault, ROUNDEL_ERROR_PROTOCOL, "%s sent %s; expected a %s from %d to %d",
                session.wire.name.string, quote(reply->string).string, name, min, max);
}

/* The session */

static bool is_idle(void)
{
    return session.space.string[0] != '\0' && !session.is_awaited && !session.wire.is_out_of_step;
}

/* If others would wait for this rank, it is better that the launcher ends the job. */
static void finalize(void)
{
    roundel_fault ignored;
    pmi_line reply;

    if (session.owner != getpid() || pthread_mutex_trylock(&session.mutex) != 0)
        return;
    session.wire.timeout = FINALIZE_SECONDS;
    if (is_idle() && !session.is_borrowed && program_mpi_phase() == MPI_HAS_NOT_STARTED)
        (void)ask("cmd=finalize", "finalize_ack", &reply, &ignored);
    pthread_mutex_unlock(&session.mutex);
}

/* The reply is followed by three lines, which set the size, the rank and a level of debugging. */
static roundel_status introduce(int rank, roundel_fault *fault)
{
    pmi_line line;
    text command = TEXT_IN(line.string);
    int64_t size;
    int64_t same_rank;

    text_add(&command, "cmd=initack pmiid=%d", rank);
    if (ask(line.string, "initack", &line, fault) != ROUNDEL_OK ||
        pmi_wire_receive(&session.wire, "set", &line, fault) != ROUNDEL_OK ||
        read_number(&line, "size", rank + 1, ROUNDEL_MAX_RANKS, &size, fault) != ROUNDEL_OK ||
        pmi_wire_receive(&session.wire, "set", &line, fault) != ROUNDEL_OK ||
        read_number(&line, "rank", rank, rank, &same_rank, fault) != ROUNDEL_OK ||
        pmi_wire_receive(&session.wire, "set", &line, fault) != ROUNDEL_OK)
        return fault->status;
    session.size = (int)size;
    return ROUNDEL_OK;
}

static roundel_status greet(const launch *launch, roundel_fault *fault)
{
    pmi_line reply;
    int64_t limit;

    if (launch->pmi == PMI_AT_PORT && introduce(launch->rank, fault) != ROUNDEL_OK)
        return fault->status;
    if (ask("cmd=init pmi_version=1 pmi_subversion=1", "response_to_init", &reply, fault) !=
            ROUNDEL_OK ||
        ask("cmd=get_maxes", "maxes", &reply, fault) != ROUNDEL_OK ||
        read_number(&reply, "vallen_max", SHORTEST_VALUE_LIMIT, INT_MAX, &limit, fault) !=
            ROUNDEL_OK ||
        ask("cmd=get_my_kvsname", "my_kvsname", &reply, fault) != ROUNDEL_OK)
        return fault->status;

    pmi_line space = pmi_line_value(&reply, "kvsname");
    if (space.string[0] == '\0' || strlen(space.string) > LONGEST_SPACE_NAME)
        return fail(fault, ROUNDEL_ERROR_PROTOCOL, "%s sent %s; expected a kvsname",
                    session.wire.name.string, quote(reply.string).string);
    session.space = space;
    session.value_bytes = (size_t)MIN(limit - 1, LONGEST_VALUE);
    return ROUNDEL_OK;
}

/* The server talks to a rank only on its latest connection, so MPI's must stay the latest. */
static void prefer_connection_of_mpi(void)
{
    int theirs = session.is_borrowed ? -1 : pmi_socket_borrow(session.wire.socket);

    /* An earlier socket stays open: Hydra 4.0 spins on one that closes without a rank. */
    if (theirs >= 0) {
        session.wire.socket = theirs;
        session.is_borrowed = true;
    }
}

static roundel_status find_socket(const launch *launch, mpi_phase mpi, roundel_fault *fault)
{
    if (launch->pmi == PMI_AT_PORT)
        prefer_connection_of_mpi();
    if (session.wire.socket >= 0)
        return ROUNDEL_OK;
    return launch->pmi == PMI_AT_PORT
               ? pmi_socket_dial(session.wire.timeout, &session.wire.socket, fault)
               : pmi_socket_inherit(mpi == MPI_HAS_NOT_STARTED, &session.wire.socket, fault);
}

static roundel_status check_usable(const launch *launch, mpi_phase mpi, roundel_fault *fault)
{
    const char *name = session.wire.name.string;

    if (mpi == MPI_HAS_ENDED)
        return fail(fault, ROUNDEL_ERROR_INVALID, "MPI_Finalize has ended the session with %s",
                    name);
    if (mpi == MPI_IS_RUNNING && launch->pmi == PMI_OF_SLURM)
        return fail(fault, ROUNDEL_ERROR_INVALID,
                    "%s serves one client a task, and that is the program's MPI", name);
    if (session.wire.is_out_of_step)
        return fail(fault, ROUNDEL_ERROR_INVALID, "%s has not answered an earlier init", name);
    return ROUNDEL_OK;
}

static roundel_status join_session(const launch *launch, double timeout, roundel_fault *fault)
{
    const char *variable = launch->pmi == PMI_AT_PORT ? "PMI_PORT" : "PMI_FD";
    text name = TEXT_IN(session.wire.name.string);
    mpi_phase mpi = program_mpi_phase();

    text_add(&name, "the launcher's PMI server (%s)", variable);
    session.wire.timeout = timeout;
    if (check_usable(launch, mpi, fault) != ROUNDEL_OK ||
        find_socket(launch, mpi, fault) != ROUNDEL_OK)
        return fault->status;
    if (session.owner == 0 && atexit(finalize) != 0)
        return fail_no_memory(fault);
    session.owner = getpid();
    return session.space.string[0] == '\0' ? greet(launch, fault) : ROUNDEL_OK;
}

/* On success the caller holds the mutex. A forked child may have got that locked. */
static roundel_status enter(const launch *launch, double timeout, roundel_fault *fault)
{
    pid_t owner = session.owner;

    if (owner != 0 && owner != getpid())
        return fail(fault, ROUNDEL_ERROR_INVALID,
                    "this process was forked from a rank, which keeps the launcher's PMI server");
    pthread_mutex_lock(&session.mutex);

    roundel_status status = join_session(launch, timeout, fault);
    if (status != ROUNDEL_OK)
        pthread_mutex_unlock(&session.mutex);
    return status;
}

static void leave(store *self)
{
    (void)self;
    pthread_mutex_unlock(&session.mutex);
}

roundel_status pmi_ask_size(const launch *launch, const options *options, int *out,
                            roundel_fault *fault)
{
    if (enter(launch, options->start_timeout, fault) != ROUNDEL_OK)
        return fault->status;
    *out = session.size;
    leave(NULL);
    return ROUNDEL_OK;
}

/* The store */

/* The server does not tell who is missing. */
static roundel_status pass_barrier(const store *self, roundel_fault *fault)
{
    const options *options = self->pmi.options;
    pmi_wire *wire = &session.wire;
    double deadline = clock_now() + wire->timeout;
    pmi_line reply;

    if (pmi_wire_send(wire, "cmd=barrier_in", fault) != ROUNDEL_OK)
        return fault->status;
    if (wire->timeout > REMINDER_SECONDS &&
        !wait_for_socket(wire->socket, POLLIN, clock_now() + REMINDER_SECONDS))
        log_line(options, LOG_WARNING,
                 "rank %d has called init, and still waits at %s for the rest of %d ranks",
                 self->pmi.rank, wire->name.string, self->pmi.size);
    if (!wait_for_socket(wire->socket, POLLIN, deadline))
        return fail(fault, ROUNDEL_ERROR_TIMEOUT,
                    "rank %d waited at %s, but not all %d ranks called init within %g s "
                    "(ROUNDEL_START_TIMEOUT)",
                    self->pmi.rank, wire->name.string, self->pmi.size, wire->timeout);
    if (pmi_wire_receive(wire, "barrier_out", &reply, fault) != ROUNDEL_OK)
        return fault->status;
    session.is_awaited = false;
    session.meetings++;
    return ROUNDEL_OK;
}

static text begin_command(pmi_line *line, const char *verb)
{
    text out = TEXT_IN(line->string);

    text_add(&out, "cmd=%s kvsname=%s key=" STORE_KEY "-%d", verb, session.space.string,
             session.meetings);
    return out;
}

static void replace_all(char *string, char from, char to)
{
    while ((string = strchr(string, from)) != NULL)
        *string++ = to;
}

static roundel_status post(store *self, const notice_text *notice, roundel_fault *fault)
{
    notice_text value = *notice;
    pmi_line line;
    text command = begin_command(&line, "put");

    /* The least likely addresses come last, and the rest is far shorter than any limit. */
    while (strlen(value.string) > session.value_bytes)
        *strrchr(value.string, ' ') = '\0';
    replace_all(value.string, ' ', ',');
    text_add(&command, " value=%s", value.string);
    if (ask(line.string, "put_result", &line, fault) != ROUNDEL_OK)
        return fault->status;
    return pass_barrier(self, fault);
}

static roundel_status fetch(store *self, notice_text *out, roundel_fault *fault)
{
    notice_text *heard = &self->pmi.heard;
    pmi_line line;

    if (session.is_awaited) {
        text value = TEXT_IN(heard->string);

        (void)begin_command(&line, "get");
        if (pass_barrier(self, fault) != ROUNDEL_OK ||
            ask(line.string, "get_result", &line, fault) != ROUNDEL_OK)
            return fault->status;
        text_add(&value, "%s", pmi_line_value(&line, "value").string);
        replace_all(heard->string, ',', ' ');
    }
    *out = *heard;
    return ROUNDEL_OK;
}

roundel_status store_of_pmi(store *out, const launch *launch, const options *options,
                            roundel_fault *fault)
{
    if (enter(launch, options->start_timeout, fault) != ROUNDEL_OK)
        return fault->status;
    session.is_awaited = true;
    *out = (store){post, fetch, leave, session.wire.name,
                   .pmi = {.options = options, .rank = launch->rank, .size = launch->size}};
    return ROUNDEL_OK;
}
