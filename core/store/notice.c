#include "notice.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "text.h"

#define HEADING "roundel 1 "

notice_text notice_write(const notice *self)
{
    notice_text line = {""};
    text out = TEXT_IN(line.string);

    text_add(&out, HEADING "%" PRIx64 " %" PRIx64 " %s %d", self->host, self->proof,
             self->secret.string[0] != '\0' ? self->secret.string : "-", self->port);
    for (int i = 0; i < self->addresses.count; i++)
        text_add(&out, " %s", endpoint_host(&self->addresses.items[i]).string);
    return line;
}

static const char *next_word(char **rest)
{
    const char *word = strsep(rest, " \n");

    return word != NULL ? word : "";
}

bool notice_read(notice *out, notice_text line)
{
    char *rest = line.string + strlen(HEADING);
    int64_t port;

    line.string[sizeof line.string - 1] = '\0';
    if (strncmp(line.string, HEADING, strlen(HEADING)) != 0)
        return false;

    *out = (notice){0};
    out->host = strtoull(next_word(&rest), NULL, 16);
    out->proof = strtoull(next_word(&rest), NULL, 16);

    const char *secret = next_word(&rest);
    if (strlen(secret) == sizeof out->secret.string - 1)
        memcpy(out->secret.string, secret, sizeof out->secret.string);
    if (!parse_integer(next_word(&rest), 1, MAX_PORT, &port))
        return false;

    out->port = (int)port;
    for (endpoint address; endpoint_parse(&address, next_word(&rest), out->port);)
        endpoint_list_add(&out->addresses, &address);
    return true;
}
