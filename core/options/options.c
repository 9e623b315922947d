#include "options.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "kernels/kernels.h"
#include "kinds.h"
#include "macros.h"
#include "parse.h"
#include "spelling.h"

const char *const transport_names[] = {"auto", "shm", "tcp", "mpi", "nccl", NULL};
const char *const encryption_names[] = {"0", "1", "all", NULL};
static const char *const switch_names[] = {"0", "1", NULL};
static const char *const log_level_names[] = {"off", "warning", "info", NULL};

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

/* `string` is what the option itself is set to, or NULL. */
static setting setting_of(const option *option, const char *string)
{
    setting given = {option->name, string};

    if (string == NULL || parse_is_blank(string))
        given = alias_for(option->name);
    if (given.value == NULL)
        given.value = option->fallback;
    return given;
}

static void add_expected(text *out, const option *option, const char *string)
{
    spelling typed = {string, strlen(string), .shortest_stem = SHORTEST_STEM};
    const char *meant = NULL;

    text_add(out, "%s", option->kind->expected);
    add_choices(out, option);
    for (int i = 0; option->choices != NULL && option->choices[i] != NULL; i++) {
        /* Any character is one slip away from a digit. */
        if (strlen(option->choices[i]) > 1 && spelling_prefers(&typed, option->choices[i]))
            meant = option->choices[i];
    }
    if (meant != NULL)
        text_add(out, "; did you mean %s?", meant);
}

static roundel_status set(options *self, const option *option, setting given, roundel_fault *fault)
{
    if (option->offset == offsetof(options, iface))
        self->iface_variable = given.variable;
    if (option->kind->parse(option, given.value, (char *)self + option->offset))
        return ROUNDEL_OK;

    text out = TEXT_IN(fault->message);
    text_add(&out, "%s=%s: expected ", given.variable,
             option->kind == &secret_kind ? "(hidden)" : quote(given.value).string);
    add_expected(&out, option, given.value);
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
    self->metrics = NULL;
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
        if (set(self, &table[i], setting_of(&table[i], values[i]), fault) != ROUNDEL_OK)
            return fault->status;
    }
    return ROUNDEL_OK;
}

roundel_status options_read_one(const char *name, const char *string, text *out,
                                roundel_fault *fault)
{
    const option *option = option_set_by(name);
    options read;

    if (option == NULL)
        return fail(fault, ROUNDEL_ERROR_INVALID, "%s is not an option", quote(name).string);

    setting given = setting_of(option, string != NULL ? string : getenv(option->name));
    if (set(&read, option, given, fault) != ROUNDEL_OK) {
        add_expected(out, option, given.value);
        return fault->status;
    }
    option->kind->show(option, (const char *)&read + option->offset, out);
    return ROUNDEL_OK;
}

bool options_override(const char *const *overrides, const char *name)
{
    while (overrides != NULL && *overrides != NULL) {
        if (option_set_by(*overrides++) == option_set_by(name))
            return true;
    }
    return false;
}

bool options_are_open(const options *self)
{
    return parse_is_word(self->secret, "none");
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
