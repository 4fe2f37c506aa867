/* Runs the `main` of a shared library, so that MPI comes by dlopen, as it does in Python. */
#include <dlfcn.h>

int main(int argc, char **argv)
{
    int (*run)(int, char **) = (int (*)(int, char **))dlsym(dlopen(argv[1], RTLD_NOW), "main");
    return run(argc - 1, argv + 1);
}
