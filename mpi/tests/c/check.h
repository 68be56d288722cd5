/* What the test programs share. Each has cases, and its argument names the one to run. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define WORLD MPI_COMM_WORLD
#define IGNORE MPI_STATUS_IGNORE
#ifndef LEVEL
#define LEVEL MPI_THREAD_MULTIPLE
#endif

#define CHECK(condition)                                                                  \
    do {                                                                                  \
        if (!(condition)) {                                                               \
            fprintf(stderr, "%s:%d: rank %d: %s\n", __FILE__, __LINE__, rank, #condition); \
            MPI_Abort(WORLD, 99);                                                         \
        }                                                                                 \
    } while (0)

#define FAILS(call, expected)           \
    do {                                \
        int found;                      \
        MPI_Error_class(call, &found);  \
        CHECK(found == (expected));     \
    } while (0)

static int rank, size;

struct test {
    const char *name;
    void (*run)(void);
};

#define CASE(name) {#name, name}

#define MAIN(...)                                                                  \
    int main(int argc, char **argv) {                                              \
        static const struct test tests[] = {__VA_ARGS__};                          \
        int level, count = 0;                                                      \
        MPI_Init_thread(&argc, &argv, LEVEL, &level);                              \
        MPI_Comm_rank(WORLD, &rank);                                               \
        MPI_Comm_size(WORLD, &size);                                               \
        CHECK(level == LEVEL);                                                     \
        for (size_t nth = 0; nth < sizeof tests / sizeof *tests; nth++)            \
            if (argc < 2 || !strcmp(argv[1], tests[nth].name)) {                   \
                tests[nth].run();                                                  \
                count++;                                                           \
                if (argc < 2) MPI_Barrier(WORLD);                                  \
            }                                                                      \
        CHECK(count > 0);                                                          \
        MPI_Finalize();                                                            \
        if (rank == 0) puts("passed");                                             \
        return 0;                                                                  \
    }

/* `count` numbers that differ in each element, and for each seed. */
static inline int *numbers(int count, int seed) {
    int *all = malloc(sizeof(int) * (count + 1));
    for (int i = 0; i < count; i++) all[i] = 7 * i + seed;
    return all;
}

static inline int are_numbers(const int *all, int count, int seed) {
    for (int i = 0; i < count; i++)
        if (all[i] != 7 * i + seed) return 0;
    return 1;
}

/* Lengths in ints on both sides of each size at which messages take another path. */
#define EACH_LENGTH(n) for (int n = 0; n < 3000000; n = 9 * n + 3)
