/* Collectives and operators, on any number of ranks. */
#include <complex.h>
#include <pthread.h>

#include "check.h"

static void data_moves_at_every_length(void) {
    EACH_LENGTH(n) {
        if (n > 300000) break;
        int root = n % size, *mine = numbers(n, rank), *all = numbers(n * size, 0), *other = numbers(n * size, rank);
        MPI_Gather(mine, n, MPI_INT, all, n, MPI_INT, root, WORLD);
        MPI_Bcast(all, n * size, MPI_INT, root, WORLD);
        for (int r = 0; r < size; r++) CHECK(are_numbers(all + r * n, n, r));
        MPI_Scatter(other, n, MPI_INT, all + rank * n, n, MPI_INT, root, WORLD);
        MPI_Allgather(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, all, n, MPI_INT, WORLD);
        CHECK(are_numbers(all, n * size, root));
        MPI_Request request;
        MPI_Ialltoall(other, n, MPI_INT, all, n, MPI_INT, WORLD, &request);
        MPI_Wait(&request, IGNORE);
        for (int r = 0; r < size; r++) CHECK(are_numbers(all + r * n, n, 7 * rank * n + r));
        MPI_Alltoall(MPI_IN_PLACE, 0, MPI_DATATYPE_NULL, all, n, MPI_INT, WORLD);
        CHECK(!memcmp(all, other, sizeof(int) * n * size));
        free(mine), free(all), free(other);
    }
}

/* Only the first two ranks have long parts, and one of those is a whole number of pieces. */
static void some_ranks_of_an_alltoall_go_piece_by_piece(void) {
    enum { LONG = 2 * 33 << 10 };
    int *out = numbers(size * LONG, rank), *in = numbers(size * LONG, -1);
    int sent[size], received[size], starts[size];
    for (int r = 0; r < size; r++) {
        sent[r] = rank == 0 && r == 1 ? LONG : rank == 1 && r == 0 ? LONG - 5 : 3;
        received[r] = rank == 1 && r == 0 ? LONG : rank == 0 && r == 1 ? LONG - 5 : 3;
        starts[r] = r * LONG;
    }
    MPI_Alltoallv(out, sent, starts, MPI_INT, in, received, starts, MPI_INT, WORLD);
    for (int r = 0; r < size; r++) CHECK(are_numbers(in + starts[r], received[r], 7 * starts[rank] + r));
    free(out), free(in);
}

static void sums_are_right_at_every_length(void) {
    EACH_LENGTH(n) {
        if (n > 300000) break;
        int *mine = numbers(n * size, rank), *sum = numbers(n * size, 0), ranks = size * (size - 1) / 2;
        MPI_Allreduce(mine, sum, n, MPI_INT, MPI_SUM, WORLD);
        for (int i = 0; i < n; i++) CHECK(sum[i] == 7 * i * size + ranks);
        MPI_Reduce_scatter_block(mine, sum, n, MPI_INT, MPI_SUM, WORLD);
        for (int i = 0; i < n; i++) CHECK(sum[i] == 7 * (rank * n + i) * size + ranks);
        MPI_Exscan(mine, sum, n, MPI_INT, MPI_MAX, WORLD);
        CHECK(rank == 0 || are_numbers(sum, n, rank - 1));
        MPI_Reduce(rank == size - 1 ? MPI_IN_PLACE : mine, mine, n, MPI_INT, MPI_MIN, size - 1, WORLD);
        CHECK(rank < size - 1 || are_numbers(mine, n, 0));
        free(mine), free(sum);
    }
}

#define REDUCES(type, datatype, op, mine, expected)       \
    do {                                                  \
        type one = mine, all;                             \
        MPI_Allreduce(&one, &all, 1, datatype, op, WORLD); \
        CHECK(expected);                                  \
    } while (0)

static void each_kind_of_number_reduces(void) {
    typedef struct { double value; int place; } located;
    typedef struct { long double value; int place; } wide;
    REDUCES(char, MPI_CHAR, MPI_SUM, 2, all == 2 * size);
    REDUCES(short, MPI_SHORT, MPI_MIN, -rank, all == 1 - size);
    REDUCES(unsigned long, MPI_UNSIGNED_LONG, MPI_MAX, rank ? 1 : -1UL, all == -1UL);
    REDUCES(int, MPI_INT, MPI_LAND, 1 << rank, all != 0);
    REDUCES(int, MPI_INT, MPI_BXOR, 1 << rank, all == (1 << size) - 1);
    REDUCES(long double, MPI_LONG_DOUBLE, MPI_SUM, rank ? 0x1p-62L : 1, all == 1 + (size - 1) * 0x1p-62L);
    REDUCES(double complex, MPI_C_DOUBLE_COMPLEX, MPI_PROD, rank ? 2 : I, all == I * (1 << (size - 1)));
    REDUCES(located, MPI_DOUBLE_INT, MPI_MAXLOC, ((located){rank > 0, rank}), all.place == (size > 1));
    REDUCES(wide, MPI_LONG_DOUBLE_INT, MPI_MINLOC, ((wide){-rank, rank}), all.place == size - 1);
}

static pthread_t main_thread;

/* Each element is the first and the last rank of a run, with a gap between the two. */
static void join_runs(void *left, void *right, int *count, MPI_Datatype *datatype) {
    int (*before)[3] = left, (*after)[3] = right, bytes;
    MPI_Type_size(*datatype, &bytes);
    CHECK(pthread_equal(pthread_self(), main_thread) && bytes == 2 * sizeof(int));
    for (int i = 0; i < *count; i++) {
        CHECK(before[i][2] + 1 == after[i][0]);
        after[i][0] = before[i][0];
    }
}

static void a_users_operator_keeps_rank_order_and_the_callers_thread(void) {
    enum { N = 30000 };
    static int runs[N][3];
    MPI_Datatype ends;
    MPI_Op op;
    MPI_Request request;
    main_thread = pthread_self();
    for (int i = 0; i < N; i++) runs[i][0] = runs[i][2] = i + rank, runs[i][1] = -1;
    MPI_Type_vector(2, 1, 2, MPI_INT, &ends);
    MPI_Type_commit(&ends);
    MPI_Op_create(join_runs, 0, &op);
    MPI_Iallreduce(MPI_IN_PLACE, runs, N, ends, op, WORLD, &request);
    MPI_Op_free(&op), MPI_Type_free(&ends);
    /* Rank 0 must take its part while it waits for something else. */
    if (rank == 0 && size > 1) MPI_Recv(NULL, 0, MPI_INT, size - 1, 0, WORLD, IGNORE);
    for (double end = MPI_Wtime() + 0.05; MPI_Wtime() < end;) continue;
    MPI_Wait(&request, IGNORE);
    if (rank > 0 && rank == size - 1) MPI_Send(NULL, 0, MPI_INT, 0, 0, WORLD);
    for (int i = 0; i < N; i++) CHECK(runs[i][0] == i && runs[i][1] == -1 && runs[i][2] == i + size - 1);
}

static void a_communicator_outlives_bad_arguments_and_truncation(void) {
    int two[2] = {rank, rank};
    double real = 1;
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    FAILS(MPI_Bcast(two, 1, MPI_INT, size, comm), MPI_ERR_ROOT);
    FAILS(MPI_Allreduce(MPI_IN_PLACE, &real, 1, MPI_DOUBLE, MPI_BOR, comm), MPI_ERR_OP);
    FAILS(MPI_Bcast(two, rank ? 1 : 2, MPI_INT, 0, comm), rank ? MPI_ERR_TRUNCATE : MPI_SUCCESS);
    CHECK(two[0] == 0 && two[1] == rank && MPI_Barrier(comm) == MPI_SUCCESS);
    MPI_Comm_free(&comm);
}

static void long_broadcasts_end_at_any_length_and_truncate(void) {
    enum { PIECE = (128 << 10) / sizeof(int) };
    int lengths[][2] = {{PIECE, PIECE}, {2 * PIECE, 2 * PIECE}, {3 * PIECE + 1, 3 * PIECE + 1}, {3 * PIECE, PIECE + 1}, {3 * PIECE, 5}};
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    for (int nth = 0; nth < 5; nth++) {
        int n = lengths[nth][rank > 0], *data = numbers(n + 1, rank);
        FAILS(MPI_Bcast(data, n, MPI_INT, 0, comm), n < lengths[nth][0] ? MPI_ERR_TRUNCATE : MPI_SUCCESS);
        CHECK(are_numbers(data, n, 0) && data[n] == 7 * n + rank);
        free(data);
    }
    MPI_Comm_free(&comm);
}

/* Among many ranks, short parts travel in packs, which do not keep their types. */
static void parts_may_have_different_types(void) {
    int counts[32], places[32];
    double all[32], mine = rank;
    for (int r = 0; r < size; r++) counts[r] = r != 1, places[r] = r;
    MPI_Allgatherv(&mine, rank != 1, rank == 1 ? MPI_INT : MPI_DOUBLE, all, counts, places, MPI_DOUBLE, WORLD);
    for (int r = 0; r < size; r++) CHECK(r == 1 || all[r] == r);
#if MPI_VERSION >= 4
    if (rank % 2) MPI_Bcast_c(&mine, 1, MPI_DOUBLE, 0, WORLD);
    else MPI_Bcast(&mine, 1, MPI_DOUBLE, 0, WORLD);
    CHECK(mine == 0);
#endif
}

MAIN(CASE(some_ranks_of_an_alltoall_go_piece_by_piece),
     CASE(long_broadcasts_end_at_any_length_and_truncate), CASE(parts_may_have_different_types),
     CASE(data_moves_at_every_length), CASE(sums_are_right_at_every_length), CASE(each_kind_of_number_reduces),
     CASE(a_users_operator_keeps_rank_order_and_the_callers_thread),
     CASE(a_communicator_outlives_bad_arguments_and_truncation))
