/* Forms a job over MPI, and owns the communicators that its link then uses. */
#ifndef MPI_BOOTSTRAP_H
#define MPI_BOOTSTRAP_H

#include "library.h"

/* These are the transport's meet(), share() and leave(). */
roundel_status bootstrap_meet(const void *context, double timeout, int *rank, int *size,
                              roundel_meeting **out, roundel_fault *fault);
roundel_status bootstrap_share(roundel_meeting *self, const void *record, size_t bytes,
                               void *records, roundel_fault *fault);
void bootstrap_leave(roundel_meeting *self);

/* Both have all ranks. They are separate because making a team's communicator sends messages of its
 * own, which the streams would take for theirs. */
MPI_Comm bootstrap_stream_communicator(const roundel_meeting *self);
MPI_Comm bootstrap_team_communicator(const roundel_meeting *self);

/* Says that an MPI call is still under way, so bootstrap_leave() must free nothing. */
void bootstrap_abandon(roundel_meeting *self);

#endif
