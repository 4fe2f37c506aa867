/* OpenSHMEM 1.6, as Farside implements it.
 *
 * Define FARSIDE_WARN_DEPRECATED to be warned of routines that the standard deprecates. */
#ifndef FARSIDE_SHMEM_H
#define FARSIDE_SHMEM_H

#include <stddef.h>
#include <stdint.h>

#define FARSIDE_MAJOR_VERSION @VERSION_MAJOR@
#define FARSIDE_MINOR_VERSION @VERSION_MINOR@

#define SHMEM_MAJOR_VERSION 1
#define SHMEM_MINOR_VERSION 6
#define SHMEM_MAX_NAME_LEN 256
#define SHMEM_VENDOR_STRING "Farside @VERSION@"

#define SHMEM_THREAD_SINGLE 0
#define SHMEM_THREAD_FUNNELED 1
#define SHMEM_THREAD_SERIALIZED 2
#define SHMEM_THREAD_MULTIPLE 3

#define SHMEM_CMP_EQ 0
#define SHMEM_CMP_NE 1
#define SHMEM_CMP_GT 2
#define SHMEM_CMP_GE 3
#define SHMEM_CMP_LT 4
#define SHMEM_CMP_LE 5

#define SHMEM_SIGNAL_SET 0
#define SHMEM_SIGNAL_ADD 1

#define SHMEM_MALLOC_ATOMICS_REMOTE 1L
#define SHMEM_MALLOC_SIGNAL_REMOTE 2L

#ifdef __cplusplus
#define FARSIDE_HANDLE(type, value) (reinterpret_cast<type>(value))
#else
#define FARSIDE_HANDLE(type, value) ((type)value)
#endif

typedef struct farside_team *shmem_team_t;
typedef struct {
    int num_contexts;
} shmem_team_config_t;

#define SHMEM_TEAM_INVALID FARSIDE_HANDLE(shmem_team_t, 0L)
#define SHMEM_TEAM_WORLD FARSIDE_HANDLE(shmem_team_t, 1L)
#define SHMEM_TEAM_SHARED FARSIDE_HANDLE(shmem_team_t, 2L)
#define SHMEM_TEAM_NUM_CONTEXTS 1L

typedef struct farside_ctx *shmem_ctx_t;
typedef struct {
    size_t total_ops;
} shmem_ctx_session_config_t;

#define SHMEM_CTX_INVALID FARSIDE_HANDLE(shmem_ctx_t, 0L)
#define SHMEM_CTX_DEFAULT FARSIDE_HANDLE(shmem_ctx_t, 1L)
#define SHMEM_CTX_SERIALIZED 1L
#define SHMEM_CTX_PRIVATE 2L
#define SHMEM_CTX_NOSTORE 4L
#define SHMEM_CTX_SESSION_BATCH 1L
#define SHMEM_CTX_SESSION_TOTAL_OPS 1L

/* For the active-set collectives. The sizes are equal because programs mix them up. */
#define SHMEM_SYNC_VALUE 0L
#define SHMEM_SYNC_SIZE 16
#define SHMEM_BARRIER_SYNC_SIZE SHMEM_SYNC_SIZE
#define SHMEM_BCAST_SYNC_SIZE SHMEM_SYNC_SIZE
#define SHMEM_COLLECT_SYNC_SIZE SHMEM_SYNC_SIZE
#define SHMEM_REDUCE_SYNC_SIZE SHMEM_SYNC_SIZE
#define SHMEM_ALLTOALL_SYNC_SIZE SHMEM_SYNC_SIZE
#define SHMEM_ALLTOALLS_SYNC_SIZE SHMEM_SYNC_SIZE
#define SHMEM_REDUCE_MIN_WRKDATA_SIZE 16

/* Deprecated names. */
#define _SHMEM_MAJOR_VERSION SHMEM_MAJOR_VERSION
#define _SHMEM_MINOR_VERSION SHMEM_MINOR_VERSION
#define _SHMEM_MAX_NAME_LEN SHMEM_MAX_NAME_LEN
#define _SHMEM_VENDOR_STRING SHMEM_VENDOR_STRING
#define _SHMEM_CMP_EQ SHMEM_CMP_EQ
#define _SHMEM_CMP_NE SHMEM_CMP_NE
#define _SHMEM_CMP_GT SHMEM_CMP_GT
#define _SHMEM_CMP_GE SHMEM_CMP_GE
#define _SHMEM_CMP_LT SHMEM_CMP_LT
#define _SHMEM_CMP_LE SHMEM_CMP_LE
#define _SHMEM_SYNC_VALUE SHMEM_SYNC_VALUE
#define _SHMEM_BARRIER_SYNC_SIZE SHMEM_BARRIER_SYNC_SIZE
#define _SHMEM_BCAST_SYNC_SIZE SHMEM_BCAST_SYNC_SIZE
#define _SHMEM_COLLECT_SYNC_SIZE SHMEM_COLLECT_SYNC_SIZE
#define _SHMEM_REDUCE_SYNC_SIZE SHMEM_REDUCE_SYNC_SIZE
#define _SHMEM_REDUCE_MIN_WRKDATA_SIZE SHMEM_REDUCE_MIN_WRKDATA_SIZE

/* shmem4py learns from these what a library offers. */
#define PySHMEM_HAVE_SHMEM_CTX_INVALID 1
#define PySHMEM_HAVE_shmem_alltoall 1
#define PySHMEM_HAVE_shmem_alltoallmem 1
#define PySHMEM_HAVE_shmem_alltoalls 1
#define PySHMEM_HAVE_shmem_alltoallsmem 1
#define PySHMEM_HAVE_shmem_amo_nbi 1
#define PySHMEM_HAVE_shmem_broadcast 1
#define PySHMEM_HAVE_shmem_broadcastmem 1
#define PySHMEM_HAVE_shmem_collect 1
#define PySHMEM_HAVE_shmem_collectmem 1
#define PySHMEM_HAVE_shmem_fcollect 1
#define PySHMEM_HAVE_shmem_fcollectmem 1
#define PySHMEM_HAVE_shmem_malloc_with_hints 1
#define PySHMEM_HAVE_shmem_pcontrol 1
#define PySHMEM_HAVE_shmem_put_signal 1
#define PySHMEM_HAVE_shmem_reduce 1
#define PySHMEM_HAVE_shmem_signal_fetch 1
#define PySHMEM_HAVE_shmem_signal_wait_until 1
#define PySHMEM_HAVE_shmem_team_t 1
#define PySHMEM_HAVE_shmem_wait_test_many 1

/* A call that skips the procedure linkage table saves a jump. */
#if defined(__GNUC__) && !defined(__clang__) && !defined(__INTEL_COMPILER) && !defined(__NVCOMPILER)
#define FARSIDE_API extern __attribute__((__noplt__))
#else
#define FARSIDE_API extern
#endif
#define FARSIDE_NORETURN __attribute__((__noreturn__))
#define FARSIDE_EXTENSION __extension__
#ifdef FARSIDE_WARN_DEPRECATED
#define FARSIDE_DEPRECATED __attribute__((__deprecated__))
#else
#define FARSIDE_DEPRECATED
#endif

#ifdef __cplusplus
extern "C" {
#endif
@PROTOTYPES@

#ifdef __cplusplus
}

/* The type-generic routines, as overloads. */
extern "C++" {
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
inline int shmem_sync(shmem_team_t team) { return shmem_team_sync(team); }
@OVERLOADS@
#pragma GCC diagnostic pop
}

#elif defined(__STDC_VERSION__) && __STDC_VERSION__ >= 201112L && !defined(FARSIDE_NO_GENERICS)

/* The type-generic routines, as macros. */
#define FARSIDE_NINTH(a1, a2, a3, a4, a5, a6, a7, a8, count, ...) count
#define FARSIDE_PASTE(stem, count) stem##count
#define FARSIDE_JOIN(stem, count) FARSIDE_PASTE(stem, count)
#define FARSIDE_BY_COUNT(stem, ...) FARSIDE_JOIN(stem, FARSIDE_NINTH(__VA_ARGS__, 8, 7, 6, 5, 4, 3, 2, 1, 0))

#define FARSIDE_SHMEM_SYNC_1 shmem_team_sync
#define FARSIDE_SHMEM_SYNC_4 (shmem_sync)
#define shmem_sync(...) FARSIDE_BY_COUNT(FARSIDE_SHMEM_SYNC_, __VA_ARGS__)(__VA_ARGS__)
@GENERICS@

#endif
#endif
