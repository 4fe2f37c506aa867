/* The profiling interface. A tool defines a shmem_ routine, and calls its twin here to do the work.
 * No routine calls another through these names. The type-generic routines call the typed ones. */
#ifndef FARSIDE_PSHMEM_H
#define FARSIDE_PSHMEM_H

#include "shmem.h"

#ifdef __cplusplus
extern "C" {
#endif
@PROTOTYPES@

#ifdef __cplusplus
}
#endif
#endif
