/* Wrong programs for two ranks. A comment such as @send names its line for the tests. */
#include <signal.h>
#include <unistd.h>

#include "check.h"

static double real = 1;
static long whole;

static void types(void) {
    if (rank == 0) MPI_Send(&real, 1, MPI_DOUBLE, 1, 3, WORLD);     /* @send */
    if (rank == 1) MPI_Recv(&whole, 1, MPI_LONG, 0, 3, WORLD, IGNORE); /* @recv */
    CHECK(rank == 0 || !memcmp(&real, &whole, sizeof real));
}

static void collectives(void) {
    if (rank == 0) MPI_Barrier(WORLD);                                             /* @barrier */
    if (rank == 1) MPI_Allreduce(MPI_IN_PLACE, &real, 1, MPI_DOUBLE, MPI_SUM, WORLD); /* @sum */
}

static void operators(void) { MPI_Allreduce(MPI_IN_PLACE, &real, 1, MPI_DOUBLE, rank ? MPI_MAX : MPI_MIN, WORLD); }

static void roots(void) { MPI_Bcast(&real, 1, MPI_DOUBLE, rank, WORLD); /* @bcast */ }

static void omission(void) {
    if (rank == 0) MPI_Bcast(&real, 1, MPI_DOUBLE, 0, WORLD); /* @lone */
}

static void cycle(void) { MPI_Recv(&real, 1, MPI_DOUBLE, 1 - rank, 0, WORLD, IGNORE); /* @cycle */ }

static void stuck(void) {
    MPI_Barrier(WORLD); /* @before */
    while (rank == 1) sleep(1);
    MPI_Barrier(WORLD); /* @after */
}

static void crash(void) {
    if (rank == 1) *(volatile int *)whole = 1; /* @crash */
}

static void abortion(void) {
    printf("unflushed");
    if (rank == 1) MPI_Abort(WORLD, 7); /* @abort */
}

static void unreceived(void) {
    if (rank == 1) MPI_Send(&real, 1, MPI_DOUBLE, 0, 5, WORLD);
}

static void forgotten(void) {
    MPI_Request request;
    MPI_Irecv(&whole, 1, MPI_LONG, 1 - rank, 0, WORLD, &request); /* @forgotten */
    MPI_Send(&(long){1}, 1, MPI_LONG, 1 - rank, 0, WORLD);
    MPI_Sendrecv(NULL, 0, MPI_INT, 1 - rank, 1, NULL, 0, MPI_INT, 1 - rank, 1, WORLD, IGNORE);
}

static void leak(void) {
    for (MPI_Comm comm;;) MPI_Comm_dup(MPI_COMM_SELF, &comm);
}

static void finalize(void) {
    MPI_Allreduce(MPI_IN_PLACE, &real, 1, MPI_DOUBLE, MPI_SUM, WORLD);
    MPI_Finalize();
    printf("%g\n", real);
}

/* This one is legal. Exit handlers run after the thread's own variables have been destroyed. */
static void exit_handler(void) {
    if (rank == 1) usleep(50000);
    MPI_Barrier(WORLD);
    atexit(finalize);
    exit(0);
}

/* For three ranks, of which the last dies. */
static void recovery(void) {
    MPI_Comm comm, survivors;
    int is_revoked, flags = rank == 0 ? 3 : 6, count;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    MPIX_Comm_is_revoked(comm, &is_revoked);
    CHECK(!is_revoked);
    MPI_Barrier(WORLD);
    if (rank == 2) {
        MPI_Recv(NULL, 0, MPI_INT, 0, 0, comm, IGNORE);
        MPI_Recv(NULL, 0, MPI_INT, 1, 0, comm, IGNORE);
        raise(SIGKILL);
    }
    MPI_Send(NULL, 0, MPI_INT, 2, 0, comm);
    if (rank == 0) {
        FAILS(MPI_Recv(&count, 1, MPI_INT, 2, 0, comm, IGNORE), MPIX_ERR_PROC_FAILED);
        MPIX_Comm_revoke(comm);
    } else {
        FAILS(MPI_Recv(&count, 1, MPI_INT, 0, 0, comm, IGNORE), MPIX_ERR_REVOKED);
    }
    MPIX_Comm_is_revoked(comm, &is_revoked);
    CHECK(is_revoked);
    MPIX_Comm_shrink(comm, &survivors);
    MPIX_Comm_agree(survivors, &flags);
    MPI_Comm_size(survivors, &count);
    CHECK(count == 2 && flags == 2);
}

static void missing(void) {
    MPI_File file;
    MPI_File_open(WORLD, "data", MPI_MODE_RDONLY, MPI_INFO_NULL, &file); /* @open */
}

static void freed(void) {
    MPI_Comm comm, stale;
    MPI_Comm_dup(WORLD, &comm);
    stale = comm;
    MPI_Comm_free(&comm);
    MPI_Comm_dup(WORLD, &comm);
    MPI_Barrier(stale); /* @stale */
}

static void late(void) {
    if (rank == 1) usleep(300000);
    MPI_Barrier(WORLD); /* @late */
}

MAIN(CASE(types), CASE(collectives), CASE(operators), CASE(roots), CASE(omission), CASE(cycle), CASE(stuck),
     CASE(crash), CASE(abortion), CASE(unreceived), CASE(missing), CASE(freed), CASE(late),
     CASE(forgotten), CASE(leak), CASE(exit_handler), CASE(recovery))
