/* The thread on rank 0 that writes the trace, so that a slow disk holds up nothing else. */
#ifndef TIMELINE_SCRIBE_H
#define TIMELINE_SCRIBE_H

#include "model/roster.h"
#include "model/wire.h"
#include "options/options.h"

typedef struct scribe scribe;

/* Creates the file. The roster and the options outlive the scribe. */
roundel_status scribe_start(const char *path, const roster *roster, const options *options,
                            scribe **out, roundel_fault *fault);

/* Copies one rank's notes, or counts them as lost. `lead` brings them onto this rank's clock. */
void scribe_give(scribe *self, int rank, double lead, blob notes);

/* Nothing more will be given. */
void scribe_end(scribe *self);

/* Waits for that and for the last write, and frees it. NULL is ignored. */
void scribe_join(scribe *self);

#endif
