/* Busy private memory moves to shared pages only where that cannot be noticed. It needs 2 ranks on
 * a node. Both run the same code, and rank 1 is the target. */
#include "check.h"

#include <fcntl.h>
#include <linux/io_uring.h>
#include <linux/userfaultfd.h>
#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <shmem.h>
#include <stdatomic.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>

#define PAGE ((size_t)getpagesize())

/* Whether `address` lies on pages that the node shares. */
static int is_shared(const void *address)
{
    char line[512];
    int shared = 0;
    FILE *maps = fopen("/proc/self/maps", "r");
    for (uintptr_t start, end; fgets(line, sizeof line, maps) && sscanf(line, "%lx-%lx", &start, &end) == 2;)
        if (start <= (uintptr_t)address && (uintptr_t)address < end)
            shared = strstr(line, " rw-s ") && strstr(line, "farside");
    fclose(maps);
    return shared;
}

static int can_stop_other_threads(void)
{
    enum { WP_UNPOPULATED = 1 << 13 };
    struct uffdio_api api = {.api = UFFD_API, .features = WP_UNPOPULATED};
    int fd = syscall(SYS_userfaultfd, O_CLOEXEC), can = fd >= 0 && ioctl(fd, UFFDIO_API, &api) == 0;
    close(fd);
    return can;
}

static MPI_Win expose(void *memory, size_t size)
{
    MPI_Win win;
    MPI_Win_create(memory, size, 1, MPI_INFO_NULL, WORLD, &win);
    return win;
}

/* Counts up the word at `at` in one epoch with no flush, so that any change of route comes in the
 * middle of it. No step may be lost or overtaken. */
static void count_up(MPI_Win win, MPI_Aint at)
{
    enum { N = 4000 };
    static long seen[N];
    long one = 1;
    MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, win);
    for (int i = 0; i < N; i++)
        MPI_Fetch_and_op(&one, seen + i, MPI_LONG, 1, at, MPI_SUM, win);
    MPI_Win_unlock(1, win);
    for (int i = 0; i < N; i++)
        CHECK(seen[i] == seen[0] + i);
}

/* Keeps the window busy until `word`, at `at` in it, is shared, or long after it should have been. */
static int becomes_shared(MPI_Win win, long *word, MPI_Aint at)
{
    int shared = 0;
    for (int round = 0, after = 0; round < 12 && after < 2; round++, after += shared) {
        long before = *word;
        MPI_Barrier(WORLD);
        if (me == 0)
            count_up(win, at);
        MPI_Barrier(WORLD), MPI_Win_sync(win);
        /* A target that waits in the library moves its pages. */
        for (int i = 0; i < 1000; i++)
            MPI_Win_sync(win);
        CHECK(me != 1 || *word == before + 4000);
        shared = is_shared(word);
        MPI_Bcast(&shared, 1, MPI_INT, 1, WORLD);
    }
    return shared;
}

static int holds(const char *memory, size_t size, char byte)
{
    return size == 0 || (*memory == byte && !memcmp(memory, memory + 1, size - 1));
}

/* Whether the page is ordinary private memory again, which an allocator may drop to get zeros. */
static int reads_zeros_once_dropped(char *page)
{
    return !is_shared(page) && madvise(page, PAGE, MADV_DONTNEED) == 0 && holds(page, PAGE, 0);
}

static void heap_and_neighbours(void)
{
    char *before = malloc(100), *after;
    long *word = calloc(1, sizeof *word);
    memset(before, 1, 100), memset(after = malloc(100), 2, 100);
    MPI_Win win = expose(word, sizeof *word);
    CHECK(!is_shared(word) && becomes_shared(win, word, 0));
    long counted = *word;
    MPI_Win_free(&win);
    CHECK(!is_shared(word) && *word == counted && holds(before, 100, 1) && holds(after, 100, 2));
    free(before), free(word), free(after);
}

static void only_whole_pages(void)
{
    char *memory = map(3 * PAGE, MAP_PRIVATE);
    MPI_Win win = expose(memory + 8, 3 * PAGE - 16);
    CHECK(becomes_shared(win, (long *)(memory + PAGE), PAGE - 8));
    CHECK(becomes_shared(win, (long *)(memory + 8), 0) == !getenv("LATE"));
    MPI_Win_free(&win), munmap(memory, 3 * PAGE);
}

static void freed_afterwards(void)
{
    size_t size = 5 << 20;
    char *memory = map(size, MAP_PRIVATE);
    memset(memory + PAGE, 3, size / 2);
    MPI_Win win = expose(memory + 8, size - 16);
    CHECK(becomes_shared(win, (long *)(memory + 8), 0));
    MPI_Win_free(&win);
    memory = mremap(memory, size, 2 * size, MREMAP_MAYMOVE);
    CHECK(memory != MAP_FAILED && holds(memory + PAGE, size / 2, 3) && holds(memory + PAGE + size / 2, size, 0));
    CHECK(reads_zeros_once_dropped(memory + PAGE));
    munmap(memory, 2 * size);
}

/* Programs do free memory before its window. What takes its place must be left alone. */
static void freed_too_early(void)
{
    char *memory = map(4 * PAGE, MAP_PRIVATE);
    MPI_Win win = expose(memory, 4 * PAGE);
    CHECK(becomes_shared(win, (long *)memory, 0));
    mmap(memory, 2 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
    memset(memory, 4, 3 * PAGE), munmap(memory + 3 * PAGE, PAGE);
    MPI_Win_free(&win);
    CHECK(holds(memory, 3 * PAGE, 4) && !is_shared(memory + 2 * PAGE));
    munmap(memory, 3 * PAGE);
}

/* The second window begins inside the first, and a region of a third lies in both. */
static void overlapping(void)
{
    char *memory = map(8 * PAGE, MAP_PRIVATE), *middle = memory + 3 * PAGE + 64, *copy = malloc(4 * PAGE);
    MPI_Aint address;
    MPI_Win first = expose(memory, 4 * PAGE - 8), second = expose(middle, 4 * PAGE), third;
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &third), MPI_Win_attach(third, middle, 8);
    MPI_Get_address(middle, &address), MPI_Bcast(&address, 1, MPI_AINT, 1, WORLD);
    CHECK(becomes_shared(first, (long *)memory, 0) && !is_shared(middle + PAGE));
    CHECK(becomes_shared(second, (long *)(middle + PAGE), PAGE) && becomes_shared(third, (long *)middle, address));
    MPI_Win_free(&first);
    CHECK(reads_zeros_once_dropped(memory) && (me != 1 || is_shared(middle)));
    memset(copy, 5, 4 * PAGE);
    MPI_Win_fence(0, second), MPI_Put(copy, me ? 0 : 4 * PAGE, MPI_BYTE, 1, 0, 4 * PAGE, MPI_BYTE, second), MPI_Win_fence(0, second);
    MPI_Win_free(&second);
    CHECK(me != 1 || (holds(middle, 4 * PAGE, 5) && !is_shared(middle + PAGE)));
    CHECK(becomes_shared(third, (long *)middle, address));

    /* Other memory at the same address must not be reached by the old route. */
    MPI_Win_detach(third, middle);
    CHECK(reads_zeros_once_dropped(memory + 3 * PAGE));
    MPI_Win_attach(third, middle, 8);
    CHECK(becomes_shared(third, (long *)middle, address));
    MPI_Win_free(&third), munmap(memory, 8 * PAGE), free(copy);
}

static void forked(void)
{
    long *words = calloc(3 * PAGE, 1), *word = words + PAGE / 8;
    MPI_Win win = expose(words + 1, 3 * PAGE - 16);
    CHECK(becomes_shared(win, word, PAGE - 8));
    int resume[2], status;
    long at_fork = *word;
    CHECK(pipe(resume) == 0);
    words[0] = 6;
    pid_t child = fork();
    if (child == 0) {
        int same = read(resume[0], &status, 1) == 1 && *word == at_fork && words[0] == 6 && !is_shared(word);
        *word = words[0] = -1, free(words), memset(malloc(3 * PAGE), 9, 3 * PAGE);
        _exit(!same);
    }
    words[0] = 7;
    CHECK(becomes_shared(win, word, PAGE - 8));
    at_fork = *word;
    CHECK(write(resume[1], "", 1) == 1 && waitpid(child, &status, 0) == child && status == 0);
    CHECK(*word == at_fork && words[0] == 7);
    MPI_Win_free(&win), free(words), close(resume[0]), close(resume[1]);
}

struct writer {
    pthread_t thread;
    atomic_int stop;
    /* Beside the window, in it, and in it by a system call. */
    volatile long *words[3];
};

static void *write_until_stopped(void *argument)
{
    struct writer *writer = argument;
    int ends[2];
    CHECK(pipe(ends) == 0);
    for (long turn = 1; !writer->stop; turn++) {
        CHECK(++*writer->words[0] == turn && ++*writer->words[1] == turn && *writer->words[2] == turn - 1);
        CHECK(write(ends[1], &turn, 8) == 8 && read(ends[0], (void *)writer->words[2], 8) == 8);
    }
    close(ends[0]), close(ends[1]);
    return NULL;
}

/* The thread runs throughout, or starts once the pages have moved. */
static void threads_write_meanwhile(void)
{
    size_t size = 1 << 20;
    for (int turn = 0; turn < 6; turn++) {
        char *memory = map(size, MAP_PRIVATE);
        long *word = (long *)(memory + PAGE);
        struct writer writer = {.words = {(long *)memory, word + 1, word + 2}};
        memset(memory + 2 * PAGE, 8, size - 2 * PAGE);
        for (int again = 0; again < 2; again++) {
            MPI_Win win = expose(memory + 8, size - 8);
            if (again == 0 && turn % 2)
                CHECK(becomes_shared(win, word, PAGE - 8));
            if (again == 0)
                pthread_create(&writer.thread, NULL, write_until_stopped, &writer);
            CHECK(becomes_shared(win, word, PAGE - 8) == (can_stop_other_threads() || (again == 0 && turn % 2)));
            MPI_Win_free(&win);
            CHECK(!is_shared(memory) && !is_shared(word) && holds(memory + 2 * PAGE, size - 2 * PAGE, 8));
        }
        atomic_store(&writer.stop, 1);
        pthread_join(writer.thread, NULL);
        CHECK(reads_zeros_once_dropped(memory + 2 * PAGE));
        munmap(memory, size);
    }
}

static void *await_semaphore(void *semaphore)
{
    sem_wait(semaphore);
    return NULL;
}

static void sleeper_beside_the_window(void)
{
    char *memory = map(PAGE, MAP_PRIVATE);
    pthread_t sleeper;
    MPI_Win win = expose(memory + 64, 8);
    CHECK(becomes_shared(win, (long *)(memory + 64), 0));
    sem_init((sem_t *)memory, 1, 0), pthread_create(&sleeper, NULL, await_semaphore, memory), usleep(20000);
    MPI_Win_free(&win);
    sem_post((sem_t *)memory), pthread_join(sleeper, NULL), munmap(memory, PAGE);
}

static void target_computes(void)
{
    long *words = calloc(2, sizeof(long)), one = 1;
    MPI_Win win = expose(words, 2 * sizeof(long));
    for (int round = 0; me == 0 && round < 5; round++)
        count_up(win, 0);
    if (me == 0)
        MPI_Win_lock(MPI_LOCK_SHARED, 1, 0, win), MPI_Put(&one, 1, MPI_LONG, 1, 8, 1, MPI_LONG, win), MPI_Win_unlock(1, win);
    while (me == 1 && !((volatile long *)words)[1]) {}
    CHECK(me != 1 || (words[0] == 20000 && is_shared(words) == can_stop_other_threads()));
    MPI_Win_free(&win), free(words);
}

static void stays(void *memory, const char *what)
{
    long *word = (long *)((char *)memory + PAGE);
    context = what;
    MPI_Win win = expose(memory, 3 * PAGE);
    CHECK(!becomes_shared(win, word, PAGE));
    MPI_Win_free(&win);
}

static void *stays_on_this_stack(void *unused)
{
    long memory[3 * PAGE / 8];
    stays(memset(memory, 0, sizeof memory), "stack");
    return unused;
}

static void unsuitable_memory(void)
{
    pthread_t thread;
    stays_on_this_stack(NULL), pthread_create(&thread, NULL, stays_on_this_stack, NULL), pthread_join(thread, NULL);
    FILE *file = tmpfile();
    CHECK(ftruncate(fileno(file), 3 * PAGE) == 0);
    stays(mmap(NULL, 3 * PAGE, PROT_READ | PROT_WRITE, MAP_PRIVATE, fileno(file), 0), "private file");
    stays(mmap(NULL, 3 * PAGE, PROT_READ | PROT_WRITE, MAP_SHARED, fileno(file), 0), "shared file");
    char *memory = map(3 * PAGE, MAP_PRIVATE);
    CHECK(mlock(memory, 3 * PAGE) == 0);
    stays(memory, "locked");
    munlock(memory, 3 * PAGE), madvise(memory, 3 * PAGE, MADV_WIPEONFORK);
    stays(memory, "wiped on fork");
    munmap(memory, 3 * PAGE);
    memory = map(3 * PAGE, MAP_PRIVATE);
    if (fcntl(fileno(file), F_SETFL, O_DIRECT) == 0)
        stays(memory, "direct input");
    fclose(file);
    struct io_uring_params parameters = {0};
    int ring = syscall(SYS_io_uring_setup, 1, &parameters);
    if (ring >= 0 && syscall(SYS_io_uring_register, ring, IORING_REGISTER_BUFFERS, &(struct iovec){memory, 3 * PAGE}, 1) == 0) {
        stays(memory, "pinned");
        syscall(SYS_io_uring_register, ring, IORING_UNREGISTER_BUFFERS, NULL, 0);
    }
    close(ring), munmap(memory, 3 * PAGE);
}

/* Loads and stores reach these from the start, which MPI_Win_shared_query shows. */
static void shared_from_the_start(void)
{
    static long global;
    shmem_init();
    long *memory[3] = {&global, NULL, shmem_malloc(8)}, *theirs;
    MPI_Alloc_mem(8, MPI_INFO_NULL, memory + 1);
    for (int i = 0, unit; i < 3; i++) {
        MPI_Aint size;
        *memory[i] = me;
        MPI_Win win = expose(memory[i], 8);
        MPI_Win_shared_query(win, next, &size, &unit, &theirs);
        CHECK(size == 8 && *theirs == next);
        MPI_Win_free(&win);
    }
    MPI_Free_mem(memory[1]), shmem_free(memory[2]), shmem_finalize();
}

static char *never_freed;

static void left_at_finalize(void)
{
    never_freed = map(PAGE, MAP_PRIVATE);
    CHECK(becomes_shared(expose(never_freed, PAGE), (long *)never_freed, 0));
}

int main(int argc, char **argv)
{
    static const struct test tests[] = {
        TEST(heap_and_neighbours), TEST(freed_afterwards), TEST(freed_too_early), TEST(overlapping), TEST(forked),
        TEST(threads_write_meanwhile), TEST(sleeper_beside_the_window), TEST(target_computes), TEST(unsuitable_memory),
        TEST(shared_from_the_start), TEST(only_whole_pages), TEST(left_at_finalize),
    };
    run_tests(argc, argv, MPI_THREAD_SERIALIZED, tests, COUNT(tests));
    CHECK(!never_freed || reads_zeros_once_dropped(never_freed));
    return 0;
}
