/* MPI as a whole, which a process starts and ends only once, however many groups use it. */
#ifndef MPI_LIBRARY_H
#define MPI_LIBRARY_H

#include <mpi.h>
#include <stdbool.h>

#include "fault.h"

/* Checks that the MPI in the process is of the kind that this was compiled for. */
roundel_status library_probe(roundel_fault *fault);

/* Starts MPI unless it has been. `launched` is the size that a launcher gave, or 0. */
roundel_status library_enter(int launched, roundel_fault *fault);

/* Not to be called if anything may still be under way, which makes it unsafe to end MPI. */
void library_leave(void);

bool library_has_ended(void);
#define ENDED_TOO_SOON "the program called MPI_Finalize before roundel_shutdown"

roundel_status library_check(int code, const char *function, roundel_fault *fault);
#define CHECKED(fault, function, ...) library_check(function(__VA_ARGS__), #function, fault)

#endif
