#include <mpi.h>
#include "startup.h"

/* The routines that are not supported look at no argument but those that name an error handler. */
#pragma GCC diagnostic ignored "-Wunused-parameter"
int farside_unsupported(const char *routine, MPI_Comm comm, MPI_Errhandler handler);

extern int farside_weight_marks[2];
int *const MPI_UNWEIGHTED = &farside_weight_marks[0];
int *const MPI_WEIGHTS_EMPTY = &farside_weight_marks[1];
MPI_Fint *MPI_F_STATUS_IGNORE = (MPI_Fint *)MPI_STATUS_IGNORE;
MPI_Fint *MPI_F_STATUSES_IGNORE = (MPI_Fint *)MPI_STATUSES_IGNORE;
MPI_F08_status *MPI_F08_STATUS_IGNORE = (MPI_F08_status *)MPI_STATUS_IGNORE;
MPI_F08_status *MPI_F08_STATUSES_IGNORE = (MPI_F08_status *)MPI_STATUSES_IGNORE;
const MPI_T_pvar_handle MPI_T_PVAR_ALL_HANDLES = (MPI_T_pvar_handle)-1;

int MPIR_Dup_fn(MPI_Comm old, int keyval, void *extra_state, void *value, void *copy, int *flag)
{
    *(void **)copy = value;
    *flag = 1;
    return MPI_SUCCESS;
}
