/* How far any MPI library in this process has got, whoever loaded it. */
#ifndef STORE_PROGRAM_MPI_H
#define STORE_PROGRAM_MPI_H

typedef enum mpi_phase {
    MPI_HAS_NOT_STARTED,
    MPI_IS_RUNNING,
    MPI_HAS_ENDED
} mpi_phase;

/* It loads nothing. An MPI that is linked statically and exports no symbol is not seen. */
mpi_phase program_mpi_phase(void);

#endif
