/* The exercises of a first course in MPI, each checked against a serial result.
 *
 *     mpicc -O2 course.c -o course && mpiexec -n 8 ./course
 */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { PER_RANK = 1000, STEPS = 50, KEYS = 100003 };

static int rank, size;

static void check(int holds, const char *what) {
    if (!holds) {
        fprintf(stderr, "rank %d: %s is wrong\n", rank, what);
        MPI_Abort(MPI_COMM_WORLD, 1);
    }
}

static int *numbers(int count) {
    int *memory = calloc((size_t)count + 1, sizeof *memory);
    check(memory != NULL, "an allocation");
    return memory;
}

static int key(int index) { return (int)(index * 7919LL % KEYS); }

static int ascending(const void *a, const void *b) { return *(const int *)a - *(const int *)b; }

/* The whole input, which the serial references start from too. */
static int *input(void) {
    int *all = numbers(size * PER_RANK);
    for (int i = 0; i < size * PER_RANK; i++) all[i] = key(i);
    return all;
}

static void scatter(int *mine) {
    int *all = rank == 0 ? input() : NULL;
    MPI_Scatter(all, PER_RANK, MPI_INT, mine, PER_RANK, MPI_INT, 0, MPI_COMM_WORLD);
    for (int i = 0; i < PER_RANK; i++) check(mine[i] == key(rank * PER_RANK + i), "the scatter");
    free(all);
}

/* Fills in where each part starts, and returns the total. */
static int offsets(const int *counts, int *starts) {
    int total = 0;
    for (int i = 0; i < size; i++) {
        starts[i] = total;
        total += counts[i];
    }
    return total;
}

/* Each rank receives one range of the keys, and sorts it. */
static void bucket_sort(const int *mine) {
    int keys[PER_RANK];
    int *sent = numbers(size), *sent_at = numbers(size);
    int *received = numbers(size), *received_at = numbers(size);
    memcpy(keys, mine, sizeof keys);
    qsort(keys, PER_RANK, sizeof *keys, ascending);
    for (int i = 0; i < PER_RANK; i++) sent[(long long)keys[i] * size / KEYS]++;
    offsets(sent, sent_at);
    MPI_Alltoall(sent, 1, MPI_INT, received, 1, MPI_INT, MPI_COMM_WORLD);
    int count = offsets(received, received_at);
    int *bucket = numbers(count);
    MPI_Alltoallv(keys, sent, sent_at, MPI_INT, bucket, received, received_at, MPI_INT,
                  MPI_COMM_WORLD);
    qsort(bucket, (size_t)count, sizeof *bucket, ascending);

    int end, *all = input();
    MPI_Scan(&count, &end, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    qsort(all, (size_t)size * PER_RANK, sizeof *all, ascending);
    check(rank < size - 1 || end == size * PER_RANK, "the number of sorted keys");
    check(memcmp(bucket, all + end - count, (size_t)count * sizeof *all) == 0, "the sort");
    free(sent), free(sent_at), free(received), free(received_at), free(bucket), free(all);
}

/* The even and the odd ranks each add up their keys. */
static void sum_in_halves(const int *mine) {
    MPI_Comm half;
    int half_rank;
    long long own = 0, total, expected = 0;
    MPI_Comm_split(MPI_COMM_WORLD, rank % 2, rank, &half);
    MPI_Comm_rank(half, &half_rank);
    for (int i = 0; i < PER_RANK; i++) own += mine[i];
    MPI_Allreduce(&own, &total, 1, MPI_LONG_LONG, MPI_SUM, half);
    for (int i = 0; i < size * PER_RANK; i++)
        if (i / PER_RANK % 2 == rank % 2) expected += key(i);
    check(half_rank == rank / 2 && total == expected, "the sum of a half");
    MPI_Comm_free(&half);
}

/* One step on cells 1 to count. The cells at both ends are the neighbours'. */
static void step(int *cells, int count) {
    int left = cells[0];
    for (int i = 1; i <= count; i++) {
        int old = cells[i];
        cells[i] = (left + old + cells[i + 1]) % KEYS;
        left = old;
    }
}

/* A three-point stencil on a ring. */
static void stencil(const int *mine) {
    int cells[PER_RANK + 2], left = (rank + size - 1) % size, right = (rank + 1) % size;
    memcpy(cells + 1, mine, PER_RANK * sizeof *cells);
    for (int s = 0; s < STEPS; s++) {
        MPI_Request halo[4];
        MPI_Irecv(&cells[0], 1, MPI_INT, left, 0, MPI_COMM_WORLD, &halo[0]);
        MPI_Irecv(&cells[PER_RANK + 1], 1, MPI_INT, right, 1, MPI_COMM_WORLD, &halo[1]);
        MPI_Isend(&cells[PER_RANK], 1, MPI_INT, right, 0, MPI_COMM_WORLD, &halo[2]);
        MPI_Isend(&cells[1], 1, MPI_INT, left, 1, MPI_COMM_WORLD, &halo[3]);
        MPI_Status statuses[4];
        MPI_Waitall(4, halo, statuses);
        step(cells, PER_RANK);
    }

    int count = size * PER_RANK, *result = numbers(count), *serial = numbers(count + 2);
    MPI_Gather(cells + 1, PER_RANK, MPI_INT, result, PER_RANK, MPI_INT, 0, MPI_COMM_WORLD);
    if (rank == 0) {
        for (int i = 0; i < count; i++) serial[i + 1] = key(i);
        for (int s = 0; s < STEPS; s++) {
            serial[0] = serial[count];
            serial[count + 1] = serial[1];
            step(serial, count);
        }
        check(memcmp(result, serial + 1, (size_t)count * sizeof *result) == 0, "the stencil");
    }
    free(result), free(serial);
}

/* Each host's first rank counts that host. */
static int count_hosts(void) {
    MPI_Comm host;
    int host_rank, hosts;
    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, rank, MPI_INFO_NULL, &host);
    MPI_Comm_rank(host, &host_rank);
    MPI_Comm_free(&host);
    int is_first = host_rank == 0;
    MPI_Allreduce(&is_first, &hosts, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    return hosts;
}

int main(int argc, char **argv) {
    int mine[PER_RANK];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    scatter(mine);
    bucket_sort(mine);
    sum_in_halves(mine);
    stencil(mine);
    int hosts = count_hosts();
    if (rank == 0) printf("all correct: ranks %d, hosts %d\n", size, hosts);
    MPI_Finalize();
    return 0;
}
