/* PMI-1's wire format. A command is one line of words "name=value", of which the first is "cmd",
 * and so is its reply. A value has no space in it. */
#ifndef STORE_PMI_WIRE_H
#define STORE_PMI_WIRE_H

#include <stdbool.h>

#include "fault.h"
#include "text.h"

enum {
    /* Slurm and MPICH read no longer line. */
    PMI_LINE_BYTES = 1024
};

typedef struct pmi_line {
    char string[PMI_LINE_BYTES];
} pmi_line;

typedef struct pmi_wire {
    /* It may be blocking, and shared with an MPI library, so its flags are never changed. */
    int socket;
    /* Seconds for each call below. */
    double timeout;
    /* For messages. */
    quoted name;
    /* A reply is outstanding or was not understood, so no later one can be matched. */
    bool is_out_of_step;
} pmi_wire;

/* The command has no newline. */
roundel_status pmi_wire_send(pmi_wire *self, const char *command, roundel_fault *fault);

/* Reads one line and no further. It fails unless that has the "cmd" `expected`, with no error. */
roundel_status pmi_wire_receive(pmi_wire *self, const char *expected, pmi_line *out,
                                roundel_fault *fault);

/* The value of that name, or an empty string. */
pmi_line pmi_line_value(const pmi_line *self, const char *name);

#endif
