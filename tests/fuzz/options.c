/* The option parser. An input is "NAME=value" strings with zero bytes between them, which are tried
 * as a configuration's options and then as the environment. */
#include "options/options.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "fuzz.h"
#include "kernels/kernels.h"

/* The options need only the names of these, and the real ones are slow to compile. */
const kernel_set portable_kernels;
const kernel_set avx2_kernels;
const kernel_set avx512_kernels;

enum {
    MAX_STRINGS = 16
};

static void require_one_line(const char *message)
{
    REQUIRE(message[0] != '\0' && strchr(message, '\n') == NULL);
}

static void on_log(roundel_log_level level, const char *line, void *user)
{
    (void)level;
    (void)user;
    require_one_line(line);
}

static void on_fact(const char *topic, const char *name, const char *value, const char *info,
                    void *user)
{
    (void)topic;
    (void)info;
    (void)user;
    if (strcmp(name, "ROUNDEL_SECRET") == 0)
        REQUIRE(value[0] == '\0' || strcmp(value, "none") == 0 || strcmp(value, "(hidden)") == 0);
}

static void load(char **variables, const char *const *overrides)
{
    char **real = environ;
    roundel_fault fault;
    options loaded;

    environ = variables;
    if (options_load(&loaded, overrides, &fault) == ROUNDEL_OK) {
        REQUIRE(loaded.timeout > 0 && loaded.stall_timeout > 0 && loaded.start_timeout > 0);
        REQUIRE(loaded.fusion_threshold >= 0 || loaded.fusion_threshold == SIZE_AUTO);
        REQUIRE(loaded.secret[0] == '\0' || options_are_open(&loaded) ||
                strlen(loaded.secret) >= SHORTEST_SECRET);
        loaded.logger = on_log;
        loaded.logger_user = NULL;
        options_report(&loaded, on_fact, NULL);
        options_warn_of_typos(&loaded);
    } else {
        REQUIRE(fault.status == ROUNDEL_ERROR_INVALID);
        require_one_line(fault.message);
    }
    environ = real;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    char *strings[MAX_STRINGS + 1] = {0};
    char *none[] = {NULL};
    size_t count = 0;

    /* Each has an allocation of its own, so that a read past its end is seen. */
    for (size_t at = 0; at < size && count < MAX_STRINGS; count++) {
        strings[count] = strndup((const char *)data + at, size - at);
        REQUIRE(strings[count] != NULL);
        at += strlen(strings[count]) + 1;
    }
    load(none, (const char *const *)strings);
    load(strings, NULL);
    for (size_t i = 0; i < count; i++)
        free(strings[i]);
    return 0;
}

void make_seeds(void)
{
#define ASSIGNMENT(field, name, kind, choices, fallback, help) name "=" fallback,
    static const char *const seeds[] = {"ROUNDEL_TRANSPORT=./module.so",
                                        "ROUNDEL_SECRET=0123456789abcdef",
                                        "ROUNDEL_SECRET=none",
                                        "ROUNDEL_TIMEOUTS=1.5s",
                                        "ROUNDEL_LOG\n=info",
                                        OPTION_MAP(ASSIGNMENT) NULL};

    for (const char *const *each = seeds; *each != NULL; each++)
        save_seed((blob){*each, strlen(*each) + 1});
}
