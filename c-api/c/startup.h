/* Included once by each library of stubs. Tells the core that it has been loaded. */

void farside_on_load(char *data_start, char *data_end, char *bss_start, char *bss_end);

#ifdef FARSIDE_ARCHIVE
/* The linker puts the program's own variables before these two, and libc's after them. Their
 * alignment makes both the sections and the marks start on a page. */
#ifdef __x86_64__
enum { FARSIDE_PAGE = 4096 };
#else
enum { FARSIDE_PAGE = 65536 };
#endif
extern char __data_start[], __bss_start[];
static char farside_data_end[1] __attribute__((aligned(FARSIDE_PAGE))) = { 1 };
static char farside_bss_end[1] __attribute__((aligned(FARSIDE_PAGE)));
#define FARSIDE_BOUNDS __data_start, farside_data_end, __bss_start, farside_bss_end
#else
#define FARSIDE_BOUNDS 0, 0, 0, 0
#endif

static void farside_start(void)
{
    farside_on_load(FARSIDE_BOUNDS);
}

/* Sorts before every constructor of a program that links the archive. */
__attribute__((section(".init_array.00100"), used)) static void (*farside_constructor)(void) = farside_start;
