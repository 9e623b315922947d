/* `roundel server` */
#include <stdlib.h>

#include "command.h"
#include "run/child.h"

static const flag flags[] = {
    {{"--repeat"}, NULL, "Wait for the next job when one has ended"},
    HELP_FLAG,
};

static roundel_status apply(const flag_use *use, void *repeats, roundel_fault *fault)
{
    (void)use;
    (void)fault;
    *(bool *)repeats = true;
    return ROUNDEL_OK;
}

static int perform(char **words)
{
    bool repeats = false;
    int exit_status = command_read(&server_command, words, &repeats);
    struct rlimit original;
    roundel_fault fault;
    roundel_status status;

    if (exit_status != GO_ON)
        return exit_status;
    /* It has connections to every rank. */
    if (raise_file_limit(&original, &fault) != ROUNDEL_OK) {
        complain("%s", fault.message);
        return EXIT_FAILURE;
    }
    do {
        status = roundel_serve(NULL);
        if (status != ROUNDEL_OK)
            complain("%s", roundel_last_error());
    } while (repeats && (status == ROUNDEL_OK || status == ROUNDEL_ERROR_PEER_LOST ||
                         status == ROUNDEL_ERROR_TIMEOUT));
    return status == ROUNDEL_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}

static const example examples[] = {
    {"Serve the job whose rank 0 is at 10.0.0.1",
     "MASTER_ADDR=10.0.0.1 MASTER_PORT=29500 roundel server"},
    {0},
};

const command server_command = {
    .name = "server",
    .summary = "Add up a job's gradients, to take load off its links",
    .usage = "roundel server [--repeat]",
    .description =
        "Runs one reduction server, for a job whose ROUNDEL_SERVERS waits for it. It finds the job "
        "as a rank does, by MASTER_ADDR and MASTER_PORT or by ROUNDEL_STORE, and needs the job's "
        "secret. It ends when the job does.",
    .groups = (const flag_group *const[]){FLAG_GROUP("Flags", flags, apply), NULL},
    .examples = examples,
    .perform = perform,
};
