// The last PE calls shmem_global_exit(STATUS), with output that only exit handlers deliver.
// usage: exit_handlers finalize|barrier|hang STATUS, where the word is what a handler does.
#include <cstdlib>
#include <iostream>
#include <shmem.h>
#include <string>
#include <unistd.h>

static std::string action;

static struct Farewell {
    ~Farewell() { std::cout << "destructor\n"; }
} farewell;

static void handler()
{
    if (action == "barrier")
        shmem_barrier_all();
    while (action == "hang")
        pause();
    shmem_finalize();
    std::cout << "handler\n";
}

int main(int, char **argv)
{
    std::ios::sync_with_stdio(false);
    action = argv[1];
    shmem_init();
    std::atexit(handler);
    if (shmem_my_pe() == shmem_n_pes() - 1) {
        std::cout << "buffered\n";
        shmem_global_exit(std::atoi(argv[2]));
    }
    shmem_barrier_all();
    std::cout << "passed the barrier" << std::endl;
}
