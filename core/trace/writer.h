/* The thread on rank 0 that writes the trace, so that a slow disk holds up nothing else. */
#ifndef TRACE_WRITER_H
#define TRACE_WRITER_H

#include "model/topology.h"
#include "options/options.h"
#include "wire.h"

typedef struct trace_writer trace_writer;

/* Creates the file. The topology and the options outlive the writer. */
roundel_status trace_writer_start(const char *path, const topology *topology,
                                  const options *options, trace_writer **out, roundel_fault *fault);

/* Copies one rank's events, or counts them as lost. `clock_offset` brings them onto this rank's
 * clock. */
void trace_writer_add(trace_writer *self, int rank, double clock_offset, blob events);

/* Nothing more will be given. */
void trace_writer_end(trace_writer *self);

/* Waits for that and for the last write, and frees it. NULL is ignored. */
void trace_writer_join(trace_writer *self);

#endif
