/* Every option, declared once. Parsing, `roundel info` and the reference page come from here. */
#ifndef OPTIONS_OPTIONS_H
#define OPTIONS_OPTIONS_H

#include <limits.h>
#include <stdbool.h>

#include "aliases.h"
#include "parse.h"
#include "text.h"

typedef enum transport_choice {
    TRANSPORT_AUTO,
    TRANSPORT_SHM,
    TRANSPORT_TCP,
    /* The rest are modules. */
    TRANSPORT_MPI,
    TRANSPORT_NCCL,
    TRANSPORT_BY_PATH
} transport_choice;

typedef enum encryption {
    ENCRYPT_NOTHING,
    ENCRYPT_BETWEEN_HOSTS,
    ENCRYPT_ALL
} encryption;

typedef enum log_level {
    LOG_OFF,
    LOG_WARNING = ROUNDEL_LOG_WARNING,
    LOG_INFO = ROUNDEL_LOG_INFO
} log_level;

/* X(field, name, kind, choices, default, help) */
#define OPTION_MAP(X)                                                                              \
    X(transport, "ROUNDEL_TRANSPORT", transport, transport_names, "auto",                          \
      "What moves the data: a name, or the path of a module. auto goes by memory and placement.")  \
    X(modules, "ROUNDEL_MODULES", path, NULL, "",                                                  \
      "The folder with the mpi, nccl and cuda modules, if not the one that came with the "         \
      "library.")                                                                                  \
    X(algorithm, "ROUNDEL_ALGORITHM", choice, algorithm_names, "auto",                             \
      "How a batch travels. tree picks latency or bandwidth by its size. native, "                 \
      "which auto takes on the mpi transport, leaves it to the transport. ring and native "        \
      "change the order of sums.")                                                                 \
    X(fusion_threshold, "ROUNDEL_FUSION_THRESHOLD", size, NULL, "auto",                            \
      "The most bytes that are fused into one batch. 0 turns fusion off. auto is 16M, or more "    \
      "over a long link.")                                                                         \
    X(kernels, "ROUNDEL_KERNELS", choice, instruction_set_names, "auto",                           \
      "The instruction set for reductions. All give the same bits.")                               \
    X(timeout, "ROUNDEL_TIMEOUT", seconds, NULL, "30",                                             \
      "Seconds until a rank that is frozen or cut off counts as dead.")                            \
    X(stall_warning, "ROUNDEL_STALL_WARNING", time_limit, NULL, "60",                              \
      "Seconds until an operation that waits for ranks that are alive is reported, or never.")     \
    X(stall_timeout, "ROUNDEL_STALL_TIMEOUT", time_limit, NULL, "30min",                           \
      "Seconds that an operation may wait for ranks that are alive, or never.")                    \
    X(start_timeout, "ROUNDEL_START_TIMEOUT", seconds, NULL, "300",                                \
      "Seconds to wait for all ranks to join.")                                                    \
    X(min_ranks, "ROUNDEL_MIN_RANKS", count, NULL, "0",                                            \
      "Above 0, the job is elastic, and goes on while it has this many ranks.")                    \
    X(join_hosts, "ROUNDEL_JOIN_HOSTS", hosts, NULL, "",                                           \
      "Hosts of a running elastic job that this process is to join, with commas between them.")    \
    X(servers, "ROUNDEL_SERVERS", count, NULL, "0",                                                \
      "How many reduction servers the job waits for. Rank 0's counts.")                            \
    X(store, "ROUNDEL_STORE", path, NULL, "",                                                      \
      "A folder that all ranks share, where they meet instead of at MASTER_ADDR.")                 \
    X(iface, "ROUNDEL_IFACE", names, NULL, "",                                                     \
      "The interface for TCP between hosts: names or subnets, of which a host takes its first.")   \
    X(ports, "ROUNDEL_PORTS", ports, NULL, "",                                                     \
      "The ports that TCP may listen on, such as 20000-20099, if not any.")                        \
    X(secret, "ROUNDEL_SECRET", secret, NULL, "",                                                  \
      "Random text that all ranks know, if not that of the key file. none lets anyone join.")      \
    X(encrypt, "ROUNDEL_ENCRYPT", toggle, encryption_names, "1",                                   \
      "With 0, tensors cross between hosts in the clear. With all, TCP within a host is "          \
      "encrypted too.")                                                                            \
    X(encrypt_threads, "ROUNDEL_ENCRYPT_THREADS", count, NULL, "0",                                \
      "The threads that encrypt a rank's data, its own included. 0 goes by its cores.")            \
    X(connections, "ROUNDEL_CONNECTIONS", count, NULL, "0",                                        \
      "The TCP connections that carry data to a peer on another host. 0 goes by the network.")     \
    X(timeline, "ROUNDEL_TIMELINE", path, NULL, "",                                                \
      "The file in which rank 0 records all ranks, for Perfetto and roundel report.")              \
    X(replace_gloo, "ROUNDEL_REPLACE_GLOO", toggle, switch_names, "0",                             \
      "With 1, a PyTorch program that asks torch.distributed for gloo gets Roundel.")              \
    X(log, "ROUNDEL_LOG", level, log_level_names, "warning",                                       \
      "What the library logs, by default to standard error.")

typedef int option_choice;
typedef option_choice option_toggle;
typedef option_choice option_level;
typedef int option_count;
/* Bytes, or SIZE_AUTO. */
typedef int64_t option_size;
typedef double option_seconds;
/* Seconds, or infinity. */
typedef double option_time_limit;
typedef port_range option_ports;
typedef char option_names[256];
typedef char option_path[PATH_MAX];
typedef option_path option_hosts;
typedef char option_secret[1025];

/* Anyone who records a handshake can test guesses against it offline. */
enum {
    SHORTEST_SECRET = 16
};

enum {
    SIZE_AUTO = -1
};

typedef struct option_transport {
    option_choice choice;
    option_path path;
} option_transport;

typedef struct options {
#define FIELD(field, name, kind, ...) option_##kind field;
    OPTION_MAP(FIELD)
#undef FIELD
    /* ROUNDEL_IFACE, or the variable that stood in for it. */
    const char *iface_variable;
    /* The host's, or NULL. */
    roundel_logger logger;
    void *logger_user;
    /* What an elastic job's groups pass on to each other, or NULL. It lives as long as the agent.
     */
    struct metrics *metrics;
} options;

extern const char *const transport_names[];
extern const char *const encryption_names[];

/* Reads the environment, and then `overrides`: "NAME=value" strings that end in NULL, or NULL. A
 * blank value means that of Horovod's or Gloo's variable, if there is one, or else the default. */
roundel_status options_load(options *self, const char *const *overrides, roundel_fault *fault);

/* As roundel_read_option(), with `out` for its buffer. */
roundel_status options_read_one(const char *name, const char *string, text *out,
                                roundel_fault *fault);

/* Whether `overrides`, as above, has that option. */
bool options_override(const char *const *overrides, const char *name);

/* Whether the user has asked for a job without a secret. */
bool options_are_open(const options *self);

/* Reports each option under the topic "option". */
void options_report(const options *self, roundel_fact_callback callback, void *user);

/* Warns of any variable that looks like a misspelt option. */
void options_warn_of_typos(const options *self);

/* Logs one line, if the options ask for that level. */
PRINTF_LIKE(3) void log_line(const options *options, log_level level, const char *format, ...);

#endif
