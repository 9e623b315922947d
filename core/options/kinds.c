#include "kinds.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "options.h"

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

static bool read_toggle(const option *option, const char *string, void *value)
{
    *(option_toggle *)value = parse_is_on(string);
    return parse_is_on(string) || parse_is_off(string) || read_choice(option, string, value);
}

/* It also takes the levels of Horovod and of most logging libraries. */
static bool read_level(const option *option, const char *string, void *value)
{
    if (parse_is_off(string) || parse_is_word(string, "error") || parse_is_word(string, "fatal"))
        string = "off";
    else if (parse_is_word(string, "warn"))
        string = "warning";
    else if (parse_is_on(string) || parse_is_word(string, "debug") ||
             parse_is_word(string, "trace"))
        string = "info";
    return read_choice(option, string, value);
}

static bool read_count(const option *option, const char *string, void *value)
{
    int64_t count = 0;
    bool is_valid = parse_is_off(string) || parse_integer(string, 0, ROUNDEL_MAX_RANKS, &count);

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
    *(option_size *)value = parse_is_word(string, "auto") ? SIZE_AUTO : 0;
    return parse_is_word(string, "auto") || parse_is_off(string) || parse_size(string, value);
}

static void show_size(const option *option, const void *value, text *out)
{
    (void)option;
    if (*(const option_size *)value == SIZE_AUTO)
        text_add(out, "auto");
    else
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

static bool read_time_limit(const option *option, const char *string, void *value)
{
    double seconds = 0;
    bool is_valid =
        parse_is_word(string, "never") || parse_is_off(string) || parse_seconds(string, &seconds);

    (void)option;
    *(option_time_limit *)value = seconds > 0 ? seconds : INFINITY;
    return is_valid;
}

static void show_time_limit(const option *option, const void *value, text *out)
{
    if (isinf(*(const option_time_limit *)value))
        text_add(out, "never");
    else
        show_seconds(option, value, out);
}

static bool read_ports(const option *option, const char *string, void *value)
{
    (void)option;
    *(option_ports *)value = (port_range){0};
    return parse_is_blank(string) || parse_is_off(string) || parse_ports(string, value);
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

/* A word such as "off" or "1" is meant as a switch, and never as a name. Off is as good as unset,
 * but on leaves out which name is wanted. */
static bool read_optional_name(const char *string, char *value, size_t capacity)
{
    if (!read_text(string, value, capacity))
        return false;
    if (parse_is_off(value))
        value[0] = '\0';
    return !parse_is_on(value);
}

static bool read_path(const option *option, const char *string, void *value)
{
    (void)option;
    return read_optional_name(string, value, sizeof(option_path));
}

static bool read_names(const option *option, const char *string, void *value)
{
    (void)option;
    return read_optional_name(string, value, sizeof(option_names));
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

const option_kind transport_kind = {read_transport, show_transport,
                                    "a module's path, with a / in it, or one of "};
const option_kind path_kind = {
    read_path, show_path, "off, or a path of under 4096 bytes; write ./1 or ./on for such a name"};
const option_kind hosts_kind = {read_path, show_path,
                                "off, or hosts with commas between them, in under 4096 bytes"};
const option_kind names_kind = {
    read_names, show_path,
    "off, or interfaces or subnets, such as eth0,10.1.0.0/16, in under 256 bytes"};
const option_kind ports_kind = {read_ports, show_ports,
                                "a range within 1-65535, such as 20000-20099"};
const option_kind time_limit_kind = {read_time_limit, show_time_limit,
                                     "a time above zero, such as 30 or 5min, or never"};
const option_kind secret_kind = {read_secret, show_secret,
                                 "from 16 to 1024 random characters, or none"};
const option_kind choice_kind = {read_choice, show_choice, "one of "};
const option_kind toggle_kind = {read_toggle, show_choice, "on, off or one of "};
const option_kind level_kind = {read_level, show_choice, "one of "};
const option_kind count_kind = {read_count, show_count, "a whole number"};
const option_kind size_kind = {read_size, show_size, "a size, such as 65536 or 64M"};
const option_kind seconds_kind = {read_seconds, show_seconds,
                                  "a time above zero, such as 30 or 5min"};
