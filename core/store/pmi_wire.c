#include "pmi_wire.h"

#include <errno.h>
#include <poll.h>
#include <string.h>

#include "blocking.h"
#include "clock.h"

pmi_line pmi_line_value(const pmi_line *self, const char *name)
{
    size_t prefix = strlen(name) + 1;
    pmi_line value = {""};

    for (const char *word = self->string; *word != '\0'; word += strspn(word, " ")) {
        size_t length = strcspn(word, " ");

        if (strncmp(word, name, prefix - 1) == 0 && word[prefix - 1] == '=') {
            memcpy(value.string, word + prefix, length - prefix);
            break;
        }
        word += length;
    }
    return value;
}

/* It goes in one piece, since Slurm takes what one read gives for the whole command. */
roundel_status pmi_wire_send(pmi_wire *self, const char *command, roundel_fault *fault)
{
    char line[PMI_LINE_BYTES + 1];
    text out = TEXT_IN(line);

    text_add(&out, "%s\n", command);
    self->is_out_of_step = true;
    return send_all(self->socket, line, out.length, clock_now() + self->timeout)
               ? ROUNDEL_OK
               : fail_errno(fault, "lost %s", self->name.string);
}

static bool read_line(const pmi_wire *self, pmi_line *out)
{
    double deadline = clock_now() + self->timeout;

    for (char *next = out->string; next < out->string + sizeof out->string; next++) {
        if (!wait_for_socket(self->socket, POLLIN, deadline) ||
            !receive_all(self->socket, next, 1, deadline))
            return false;
        if (*next == '\n') {
            *next = '\0';
            return true;
        }
    }
    errno = EMSGSIZE;
    return false;
}

roundel_status pmi_wire_receive(pmi_wire *self, const char *expected, pmi_line *out,
                                roundel_fault *fault)
{
    self->is_out_of_step = true;
    if (!read_line(self, out))
        return errno != ETIMEDOUT
                   ? fail_errno(fault, "cannot read %s from %s", expected, self->name.string)
                   : fail(fault, ROUNDEL_ERROR_TIMEOUT,
                          "%s sent no %s within %g s (ROUNDEL_START_TIMEOUT)", self->name.string,
                          expected, self->timeout);
    if (strcmp(pmi_line_value(out, "cmd").string, expected) != 0)
        return fail(fault, ROUNDEL_ERROR_PROTOCOL, "%s sent %s; expected %s", self->name.string,
                    quote(out->string).string, expected);
    self->is_out_of_step = false;

    /* Some servers leave the code out when all is well. */
    pmi_line code = pmi_line_value(out, "rc");
    if (code.string[0] != '\0' && strcmp(code.string, "0") != 0)
        return fail(fault, ROUNDEL_ERROR_PROTOCOL, "%s refused a request with %s",
                    self->name.string, quote(out->string).string);
    return ROUNDEL_OK;
}
