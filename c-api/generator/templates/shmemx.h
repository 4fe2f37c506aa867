/* Farside's extensions to OpenSHMEM.
 *
 * Counters belong to a PE, and rise while counting is on: from shmemx_farside_count_start to
 * shmemx_farside_count_stop, and throughout under FARSIDE_STATS or FARSIDE_TRACE.
 * shmemx_farside_counter reads one by its name, or the number of calls of a routine by the
 * routine's name, and returns 0 if there is one of that name. shmemx_farside_counter_name gives the
 * counters' names from index 0 on, and then NULL. All four work at any time and on any thread. */
#ifndef FARSIDE_SHMEMX_H
#define FARSIDE_SHMEMX_H

#include "shmem.h"

#ifdef __cplusplus
extern "C" {
#endif
@PROTOTYPES@

#ifdef __cplusplus
}
#endif

#endif
