#include "hostfile.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "endpoint.h"
#include "macros.h"
#include "text.h"
#include "utf8.h"

#define refuse(fault, ...) fail(fault, ROUNDEL_ERROR_INVALID, __VA_ARGS__)
#define DIGITS "0123456789"

enum {
    LARGEST_FILE = 16 << 20,
    MAX_ENTRIES = 4 * ROUNDEL_MAX_RANKS,
    UNSET = -1
};

static const char name_characters[] =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ" DIGITS "-_.@:%";

/* Open MPI has three words for the slots, and a limit on going beyond them, which never happens. */
static const char *const slot_words[] = {"slots", "slot", "cpu", "count"};
static const char *const ignored_words[] = {"max_slots", "max-slots", "slots_max", "slots-max"};

static bool is_one_of(const char *word, const char *const *words, size_t count)
{
    for (size_t i = 0; i < count; i++)
        if (parse_is_word(word, words[i]))
            return true;
    return false;
}

static bool is_number(const char *word)
{
    return word[0] != '\0' && word[strspn(word, DIGITS)] == '\0';
}

static bool is_ipv6(const char *name)
{
    const char *after_user = strrchr(name, '@') ? strrchr(name, '@') + 1 : name;
    endpoint_text bare;
    text out = TEXT_IN(bare.string);
    endpoint address;

    /* Its zone may be an interface that only ssh will look for. */
    text_add(&out, "%.*s", (int)strcspn(after_user, "%"), after_user);
    return endpoint_parse(&address, bare.string, 0) && endpoint_family(&address) == AF_INET6;
}

static roundel_status set_slots(host *self, const char *word, roundel_fault *fault)
{
    int64_t slots;

    if (!parse_integer(word, 0, ROUNDEL_MAX_RANKS, &slots))
        return refuse(fault, "%s is not a number of slots from 0 to %d", quote(word).string,
                      ROUNDEL_MAX_RANKS);
    if (self->slots != UNSET && self->slots != slots)
        return refuse(fault, "it gives both %d and %d as the slots; a port for ssh goes after -p",
                      (int)slots, self->slots);
    self->slots = (int)slots;
    return ROUNDEL_OK;
}

static roundel_status set_name(host *self, const char *name, roundel_fault *fault)
{
    if (strchr(name, '['))
        return refuse(fault, "a range of hosts is not expanded; write each one out");
    if (name[0] == '\0' || name[0] == '-' || name[strspn(name, name_characters)] != '\0' ||
        is_number(name) || (strchr(name, ':') && !is_ipv6(name)) ||
        strlen(name) >= sizeof self->name)
        return refuse(fault, "%s is not a host's name or address", quote(name).string);
    memcpy(self->name, name, strlen(name) + 1);
    return ROUNDEL_OK;
}

static roundel_status read_bracketed(host *self, char *word, char *open, roundel_fault *fault)
{
    char *close = strchr(open, ']');

    if (!close || (close[1] != '\0' && close[1] != ':'))
        return refuse(fault, "expected [ADDRESS] or [ADDRESS]:SLOTS");
    if (close[1] == ':' && set_slots(self, close + 2, fault) != ROUNDEL_OK)
        return fault->status;
    *close = '\0';
    memmove(open, open + 1, strlen(open));
    /* Otherwise a heading such as [workers] would be a host, and [node1]:2222 have slots. */
    if (!is_ipv6(word))
        return refuse(fault, "only an IPv6 address goes in brackets; a port for ssh goes after -p, "
                             "and a heading after #");
    return set_name(self, word, fault);
}

/* The slots that the rest of the entry gives have been read. */
static roundel_status read_host(host *self, char *word, roundel_fault *fault)
{
    char *open = strchr(word, '[');
    char *colon = strrchr(word, ':');

    if (open && (open == word || open[-1] == '@'))
        return read_bracketed(self, word, open, fault);
    if (!colon)
        return set_name(self, word, fault);

    bool is_whole_address = is_ipv6(word);
    *colon = '\0';
    if (is_whole_address && self->slots == UNSET && is_ipv6(word) && is_number(colon + 1))
        return refuse(fault,
                      "it could be an IPv6 address, or one with slots; write [%s:%s] or [%s]:%s",
                      word, colon + 1, word, colon + 1);
    if (is_whole_address)
        *colon = ':';
    else if (set_slots(self, colon + 1, fault) != ROUNDEL_OK)
        return fault->status;
    return set_name(self, word, fault);
}

static roundel_status read_attribute(host *self, char *word, roundel_fault *fault)
{
    char *equals = strchr(word, '=');

    if (is_number(word))
        return set_slots(self, word, fault);
    if (!equals)
        return refuse(fault,
                      "%s could be another host or a remark; put a comma before a host, and "
                      "in a file # before a remark",
                      quote(word).string);
    *equals = '\0';
    if (is_one_of(word, slot_words, COUNT_OF(slot_words)))
        return set_slots(self, equals + 1, fault);
    if (is_one_of(word, ignored_words, COUNT_OF(ignored_words)))
        return ROUNDEL_OK;
    return refuse(fault, "%s is unknown; expected slots=N", quote(word).string);
}

/* Leaves single spaces between words, and none beside = or a colon that follows the name. */
static void normalize_spaces(char *entry)
{
    char *to = entry;

    for (const char *at = entry + strspn(entry, " \t"); *at;) {
        const char *next = at + strspn(at, " \t");
        bool is_joined = next == at || *next == '\0' || *next == '=' || *next == ':' ||
                         to[-1] == '=' || (to[-1] == ':' && (to - entry < 2 || to[-2] != ':'));

        if (!is_joined)
            *to++ = ' ';
        at = next;
        if (*at)
            *to++ = *at++;
    }
    *to = '\0';
}

static roundel_status read_entry(host_list *list, char *entry, int default_slots,
                                 roundel_fault *fault)
{
    host read = {.slots = UNSET};

    normalize_spaces(entry);
    if (*entry == '\0')
        return ROUNDEL_OK;

    char *name = strsep(&entry, " ");
    while (entry)
        if (read_attribute(&read, strsep(&entry, " "), fault) != ROUNDEL_OK)
            return fault->status;
    if (read_host(&read, name, fault) != ROUNDEL_OK)
        return fault->status;
    if (read.slots == UNSET)
        read.slots = default_slots;

    /* PBS repeats a host for each of its cores. */
    if (list->count > 0 && strcmp(array_last(list)->name, read.name) == 0 &&
        array_last(list)->slots <= ROUNDEL_MAX_RANKS) {
        array_last(list)->slots += read.slots;
        return ROUNDEL_OK;
    }
    if (list->count == MAX_ENTRIES)
        return refuse(fault, "there are more than %d entries", MAX_ENTRIES);
    return array_push(list, read) ? ROUNDEL_OK : fail_no_memory(fault);
}

static roundel_status read_entries(host_list *list, char *line, int default_slots,
                                   roundel_fault *fault)
{
    while (line) {
        char *entry = strsep(&line, ",\r\n");
        quoted as_typed = quote(entry + strspn(entry, " \t"));

        if (read_entry(list, entry, default_slots, fault) != ROUNDEL_OK)
            return fail(fault, fault->status, "%s: %s", as_typed.string, fault->message);
    }
    return ROUNDEL_OK;
}

roundel_status hostfile_parse_list(host_list *list, const char *flag, const char *typed,
                                   roundel_fault *fault)
{
    char *copy = strdup(typed);
    size_t before = list->count;
    roundel_status status = copy ? read_entries(list, copy, 1, fault) : fail_no_memory(fault);

    free(copy);
    if (status != ROUNDEL_OK)
        return fail(fault, status, "%s %s", flag, fault->message);
    return before > 0 || list->count > 0 ? ROUNDEL_OK : refuse(fault, "%s names no host", flag);
}

/* Browsers and editors leave no-break spaces, zero-width spaces and byte order marks that nobody
 * sees. A mark can start any line, because files get concatenated. */
static void blank_out_invisibles(char *line)
{
    static const char *const invisibles[] = {"\xc2\xa0", "\xe2\x80\x8b", "\xef\xbb\xbf"};

    for (size_t i = 0; i < COUNT_OF(invisibles); i++)
        for (char *at = line; (at = strstr(at, invisibles[i]));)
            memset(at, ' ', strlen(invisibles[i]));
}

static roundel_status read_lines(host_list *list, char *line, int default_slots,
                                 roundel_fault *fault)
{
    for (int number = 1; *line; number++) {
        char *end = line + strcspn(line, "\r\n");
        char *next = end;

        if (*next == '\r')
            next++;
        if (*next == '\n')
            next++;
        *end = '\0';
        line[strcspn(line, "#")] = '\0';
        blank_out_invisibles(line);
        if (read_entries(list, line, default_slots, fault) != ROUNDEL_OK)
            return fail(fault, fault->status, "line %d: %s", number, fault->message);
        line = next;
    }
    return ROUNDEL_OK;
}

/* UTF-16 without a byte order mark can be valid UTF-8, but it has zero bytes. */
static bool is_text(const file_content *content)
{
    return strlen(content->items) == content->count &&
           utf8_is_valid(content->items, content->count);
}

roundel_status hostfile_parse_output(host_list *list, file_content *content, int default_slots,
                                     roundel_fault *fault)
{
    if (!is_text(content))
        return refuse(fault, "its output is not UTF-8 text");
    return read_lines(list, content->items, default_slots, fault);
}

static roundel_status load_text(const char *path, file_content *content, roundel_fault *fault)
{
    if (!file_load(path, LARGEST_FILE, content))
        return errno == EFBIG ? refuse(fault, "it is larger than %d MiB", LARGEST_FILE >> 20)
                              : fail_errno(fault, "cannot read it");
    if (!is_text(content))
        return refuse(fault, "it is not UTF-8 text; save it as UTF-8 in your editor, or convert it "
                             "with `iconv -f ENCODING -t UTF-8`");
    return ROUNDEL_OK;
}

roundel_status hostfile_read(host_list *list, const char *path, roundel_fault *fault)
{
    file_content content = {0};
    roundel_status status = load_text(path, &content, fault);

    if (status == ROUNDEL_OK)
        status = read_lines(list, content.items, 1, fault);
    free(content.items);
    if (status == ROUNDEL_OK && list->count == 0)
        status = refuse(fault, "it names no host");
    if (status != ROUNDEL_OK)
        return fail(fault, status, "--hostfile %s: %s", quote(path).string, fault->message);
    return ROUNDEL_OK;
}
