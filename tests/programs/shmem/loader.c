/* Loads the library with dlopen, as Python does, and uses the heap and a global. */
#include <dlfcn.h>
#include <stddef.h>

#define CALL(result, name, parameters) ((result(*) parameters)dlsym(library, #name))

static long global;

int main(int argc, char **argv)
{
    void *library = dlopen(argv[argc - 1], RTLD_NOW | RTLD_GLOBAL);
    CALL(void, shmem_init, (void))();
    long *heap = CALL(void *, shmem_calloc, (size_t, size_t))(1, sizeof *heap);
    int npes = CALL(int, shmem_n_pes, (void))();
    for (int pe = 0; pe < npes; pe++) {
        CALL(void, shmem_long_atomic_inc, (long *, int))(heap, pe);
        CALL(void, shmem_long_atomic_inc, (long *, int))(&global, pe);
    }
    CALL(void, shmem_barrier_all, (void))();
    int right = *heap == npes && global == npes;
    CALL(void, shmem_finalize, (void))();
    dlclose(library);
    return !right;
}
