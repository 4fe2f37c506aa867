// The last PE calls shmem_global_exit(STATUS), with output that only exit handlers deliver.
// usage: exit_handlers finalize|barrier|hang|threads STATUS
// The word is what a handler does, or says that other threads go on communicating.
#include <cstdlib>
#include <iostream>
#include <shmem.h>
#include <string>
#include <thread>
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

static void communicate(bool own_context)
{
    static long word;
    shmem_ctx_t context = SHMEM_CTX_DEFAULT;
    if (own_context)
        shmem_ctx_create(0, &context);
    for (int pes = shmem_n_pes();;)
        shmem_ctx_long_atomic_fetch_inc(context, &word, rand() % pes);
}

int main(int, char **argv)
{
    std::ios::sync_with_stdio(false);
    action = argv[1];
    int level;
    shmem_init_thread(SHMEM_THREAD_MULTIPLE, &level);
    std::atexit(handler);
    if (shmem_my_pe() == shmem_n_pes() - 1) {
        if (action == "threads") {
            std::thread(communicate, false).detach();
            std::thread(communicate, true).detach();
            usleep(100 * 1000);
        }
        std::cout << "buffered\n";
        shmem_global_exit(std::atoi(argv[2]));
    }
    shmem_barrier_all();
    std::cout << "passed the barrier" << std::endl;
}
