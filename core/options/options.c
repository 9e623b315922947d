#include "options.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "kernels/kernels.h"
#include "macros.h"
#include "parse.h"
#include "spelling.h"

const char *const transport_names[] = {"auto", "shm", "tcp", "mpi", "nccl", NULL};
static const char *const log_level_names[] = {"off", "warning", "info", NULL};

typedef struct option option;

typedef struct option_kind {
    bool (*parse)(const option *option, const char *string, void *value);
    void (*show)(const option *option, const void *value, text *out);
    /* What it takes. The option's choices follow. */
    const char *expected;
} option_kind;

struct option {
    const char *name;
    const option_kind *kind;
    size_t offset;
    const char *const *choices;
    const char *fallback;
    const char *help;
};

static bool read_choice(const option *option, const char *string, void *value)
{
    for (int i = 0; option->choices[i] != NULL; i++) {
        if (parse_is_word(string, option->choices[i])) {
            *(option_choice *)value = i;
            return true;
        }
    }
    return false;
}

static void show_choice(const option *option, const void *value, text *out)
{
    text_add(out, "%s", option->choices[*(const option_choice *)value]);
}

static bool read_count(const option *option, const char *string, void *value)
{
    int64_t count = 0;
    bool is_valid = parse_integer(string, 0, ROUNDEL_MAX_RANKS, &count);

    (void)option;
    *(option_count *)value = (int)count;
    return is_valid;
}

static void show_count(const option *option, const void *value, text *out)
{
    (void)option;
    text_add(out, "%d", *(const option_count *)value);
}

static bool read_size(const option *option, const char *string, void *value)
{
    (void)option;
    return parse_size(string, value);
}

static void show_size(const option *option, const void *value, text *out)
{
    (void)option;
    text_add(out, "%" PRId64, *(const option_size *)value);
}

static bool read_seconds(const option *option, const char *string, void *value)
{
    (void)option;
    return parse_seconds(string, value) && *(option_seconds *)value > 0;
}

static void show_seconds(const option *option, const void *value, text *out)
{
    (void)option;
    text_add(out, "%g", *(const option_seconds *)value);
}

static bool read_patience(const option *option, const char *string, void *value)
{
    *(option_patience *)value = INFINITY;
    return parse_is_word(string, "never") || read_seconds(option, string, value);
}

static void show_patience(const option *option, const void *value, text *out)
{
    if (isinf(*(const option_patience *)value))
        text_add(out, "never");
    else
        show_seconds(option, value, out);
}

static bool read_ports(const option *option, const char *string, void *value)
{
    (void)option;
    *(option_ports *)value = (port_range){0};
    return parse_is_blank(string) || parse_ports(string, value);
}

static void show_ports(const option *option, const void *value, text *out)
{
    const option_ports *ports = value;

    (void)option;
    if (ports->first != 0)
        text_add(out, "%d-%d", ports->first, ports->last);
}

static bool read_text(const char *string, char *value, size_t capacity)
{
    if (strlen(string) >= capacity)
        return false;
    memcpy(value, string, strlen(string) + 1);
    parse_trim(value);
    return true;
}

static bool read_path(const option *option, const char *string, void *value)
{
    (void)option;
    return read_text(string, value, sizeof(option_path));
}

static bool read_names(const option *option, const char *string, void *value)
{
    (void)option;
    return read_text(string, value, sizeof(option_names));
}

static bool read_secret(const option *option, const char *string, void *value)
{
    (void)option;
    return read_text(string, value, sizeof(option_secret)) &&
           (strlen(value) >= SHORTEST_SECRET || parse_is_blank(value) ||
            parse_is_word(value, "none"));
}

static void show_secret(const option *option, const void *value, text *out)
{
    (void)option;
    if (!parse_is_blank(value))
        text_add(out, "%s", parse_is_word(value, "none") ? "none" : "(hidden)");
}

bool options_are_open(const options *self)
{
    return parse_is_word(self->secret, "none");
}

static void show_path(const option *option, const void *value, text *out)
{
    (void)option;
    text_add(out, "%s", (const char *)value);
}

static bool read_transport(const option *option, const char *string, void *value)
{
    option_transport *transport = value;

    transport->choice = TRANSPORT_BY_PATH;
    return strchr(string, '/') != NULL ? read_path(option, string, transport->path)
                                       : read_choice(option, string, &transport->choice);
}

static void show_transport(const option *option, const void *value, text *out)
{
    const option_transport *transport = value;

    if (transport->choice == TRANSPORT_BY_PATH)
        show_path(option, transport->path, out);
    else
        show_choice(option, &transport->choice, out);
}

static const option_kind transport_kind = {read_transport, show_transport,
                                           "a module's path, with a / in it, or one of "};
static const option_kind path_kind = {read_path, show_path, "a shorter path"};
static const option_kind names_kind = {read_names, show_path, "a shorter list"};
static const option_kind ports_kind = {read_ports, show_ports,
                                       "a range within 1-65535, such as 20000-20099"};
static const option_kind patience_kind = {read_patience, show_patience,
                                          "a time above zero, such as 30 or 5min, or never"};
static const option_kind secret_kind = {read_secret, show_secret,
                                        "from 16 to 1024 random characters, or none"};
static const option_kind choice_kind = {read_choice, show_choice, "one of "};
static const option_kind count_kind = {read_count, show_count, "a number of ranks"};
static const option_kind size_kind = {read_size, show_size, "a size, such as 65536 or 64M"};
static const option_kind seconds_kind = {read_seconds, show_seconds,
                                         "a time above zero, such as 30 or 5min"};

#define ROW(field, name, kind, choices, fallback, help)                                            \
    {name, &kind##_kind, offsetof(options, field), choices, fallback, help},
static const option table[] = {OPTION_MAP(ROW)};

static void add_choices(text *out, const option *option)
{
    for (int i = 0; option->choices != NULL && option->choices[i] != NULL; i++)
        text_add(out, "%s%s", i > 0 ? ", " : "", option->choices[i]);
}

/* The option that "NAME=value" sets, or NULL. */
static const option *option_set_by(const char *assignment)
{
    const char *name = assignment + strspn(assignment, " \t");
    size_t length = strcspn(name, "= \t");

    for (const option *each = table; each < table + COUNT_OF(table); each++) {
        if (strlen(each->name) == length && strncasecmp(each->name, name, length) == 0)
            return each;
    }
    return NULL;
}

static roundel_status set(options *self, const option *option, const char *string,
                          roundel_fault *fault)
{
    setting given = {option->name, string};

    if (string == NULL || parse_is_blank(string))
        given = alias_for(option->name);
    string = given.value != NULL ? given.value : option->fallback;
    if (option->offset == offsetof(options, iface))
        self->iface_variable = given.variable;
    if (option->kind->parse(option, string, (char *)self + option->offset))
        return ROUNDEL_OK;

    text out = TEXT_IN(fault->message);
    text_add(&out, "%s=%s: expected %s", given.variable,
             option->kind == &secret_kind ? "(hidden)" : quote(string).string,
             option->kind->expected);
    add_choices(&out, option);
    return fault->status = ROUNDEL_ERROR_INVALID;
}

static roundel_status refuse_override(const char *assignment, roundel_fault *fault)
{
    text out = TEXT_IN(fault->message);
    char name[64];
    text shown = TEXT_IN(name);

    /* The value may be a secret. */
    text_add(&shown, "%.*s", (int)strcspn(assignment, "=: \t"), assignment);
    text_add(&out, "config.options: %s is not followed by =, or is not one of the names",
             quote(name).string);
    for (size_t i = 0; i < COUNT_OF(table); i++)
        text_add(&out, "%s %s", i > 0 ? "," : "", table[i].name);
    return fault->status = ROUNDEL_ERROR_INVALID;
}

roundel_status options_load(options *self, const char *const *overrides, roundel_fault *fault)
{
    const char *values[COUNT_OF(table)];

    self->logger = NULL;
    for (size_t i = 0; i < COUNT_OF(table); i++)
        values[i] = getenv(table[i].name);
    for (; overrides != NULL && *overrides != NULL; overrides++) {
        const option *option = option_set_by(*overrides);
        const char *equals = strchr(*overrides, '=');

        if (option == NULL || equals == NULL)
            return refuse_override(*overrides, fault);
        values[option - table] = equals + 1;
    }
    for (size_t i = 0; i < COUNT_OF(table); i++) {
        if (set(self, &table[i], values[i], fault) != ROUNDEL_OK)
            return fault->status;
    }
    return ROUNDEL_OK;
}

void options_report(const options *self, roundel_fact_callback callback, void *user)
{
    for (const option *each = table; each < table + COUNT_OF(table); each++) {
        char value[sizeof(option_path)];
        char help[512];
        text out = TEXT_IN(value);

        each->kind->show(each, (const char *)self + each->offset, &out);
        out = TEXT_IN(help);
        text_add(&out, "%s", each->help);
        if (each->choices != NULL) {
            text_add(&out, " One of: ");
            add_choices(&out, each);
            text_add(&out, ".");
        }
        if (each->fallback[0] != '\0')
            text_add(&out, " Default: %s.", each->fallback);
        callback("option", each->name, value, help, user);
    }
}

void options_warn_of_typos(const options *self)
{
    for (char **variable = environ; variable != NULL && *variable != NULL; variable++) {
        size_t length = strcspn(*variable, "=");
        spelling typed = {*variable, length, .shortest_stem = strlen("ROUNDEL_LOG")};
        const option *meant = NULL;
        bool known = false;

        for (const option *each = table; each < table + COUNT_OF(table); each++) {
            known |= strlen(each->name) == length && strncmp(each->name, *variable, length) == 0;
            if (spelling_prefers(&typed, each->name))
                meant = each;
        }
        if (meant == NULL || known)
            continue;

        char name[128];
        text shown = TEXT_IN(name);

        text_add_escaped(&shown, *variable, *variable + length);
        log_line(self, LOG_WARNING, "%s is not an option; did you mean %s?", name, meant->name);
    }
}
