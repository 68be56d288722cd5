/* Wrong programs for two ranks. A comment such as @send names its line for the tests. */
#include <pthread.h>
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
    if (rank == 1) usleep(200000);
    MPI_Ssend(&(long){1}, 1, MPI_LONG, 1 - rank, 0, WORLD);
}

/* In these, rank 0 goes straight to MPI_Finalize. */
static void absent_sender(void) {
    if (rank == 1) MPI_Recv(&real, 1, MPI_DOUBLE, 0, 0, WORLD, IGNORE); /* @named */
}

static void absent_senders(void) {
    MPI_Request request;
    if (rank == 0) return;
    MPI_Irecv(&real, 1, MPI_DOUBLE, MPI_ANY_SOURCE, 0, WORLD, &request); /* @any */
    MPI_Wait(&request, IGNORE);
}

static void absent_receiver(void) {
    if (rank == 1) MPI_Ssend(&real, 1, MPI_DOUBLE, 0, 0, WORLD); /* @ssend */
}

static void absent_member(void) {
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    if (rank == 1) MPI_Barrier(comm); /* @member */
}

static void *wake_listener(void *unused) {
    usleep(800000);
    MPI_Send(&size, 1, MPI_INT, rank, 0, WORLD);
    return unused;
}

/* This one is legal. A rank can send to itself when the others are done, and can cancel a send to them. */
static void last_rank(void) {
    int in = 0, flag;
    MPI_Request request;
    MPI_Status status;
    pthread_t thread;
    if (rank == 0) return;
    if (LEVEL == MPI_THREAD_MULTIPLE) pthread_create(&thread, NULL, wake_listener, NULL);
    MPI_Irecv(&in, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, &request);
    if (LEVEL != MPI_THREAD_MULTIPLE) wake_listener(NULL);
    MPI_Wait(&request, IGNORE);
    if (LEVEL == MPI_THREAD_MULTIPLE) pthread_join(thread, NULL);
    MPI_Issend(&in, 1, MPI_INT, 0, 0, WORLD, &request);
    MPI_Cancel(&request);
    MPI_Wait(&request, &status);
    MPI_Test_cancelled(&status, &flag);
    CHECK(in == size && flag);
}

enum { MESSAGES = 20000 };

static void *take_all(void *count) {
    MPI_Message message;
    for (int flag, in, tag = 0; tag < MESSAGES; tag++) {
        MPI_Improbe(0, tag, WORLD, &flag, &message, IGNORE);
        if (flag) MPI_Mrecv(&in, 1, MPI_INT, &message, IGNORE), ++*(int *)count;
    }
    return NULL;
}

/* Two threads race for each message of a rank that is known to be done. Each message is the last with its tag. */
static void last_threads(void) {
    int counts[2] = {0}, in;
    pthread_t thread;
    for (int nth = 0; rank == 0 && nth < MESSAGES; nth++) MPI_Send(&nth, 1, MPI_INT, 1, nth, WORLD);
    if (rank == 0) return;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    FAILS(MPI_Recv(&in, 1, MPI_INT, 0, MESSAGES, WORLD, IGNORE), MPI_ERR_OTHER);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
    pthread_create(&thread, NULL, take_all, &counts[1]);
    take_all(&counts[0]);
    pthread_join(thread, NULL);
    CHECK(counts[0] + counts[1] == MESSAGES);
}

static void long_part(void) {
    double all[4] = {0};
    MPI_Gather(all + 2, rank + 1, MPI_DOUBLE, all, 1, MPI_DOUBLE, 0, WORLD);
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
    MPI_Comm comm, survivors, group, inter;
    MPI_Request request;
    int is_revoked, flags = rank == 0 ? 3 : 6, count;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    MPI_Comm_split(WORLD, rank > 0, 0, &group);
    MPI_Intercomm_create(group, 0, WORLD, rank == 0, 0, &inter);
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
    FAILS(MPI_Send(NULL, 0, MPI_INT, MPI_PROC_NULL, 0, comm), MPIX_ERR_REVOKED);

    /* Each group of an intercommunicator gets the other's flags. */
    flags = -1 - rank;
    MPI_Comm_set_errhandler(inter, MPI_ERRORS_RETURN);
    MPIX_Comm_iagree(inter, &flags, &request);
    FAILS(MPI_Wait(&request, IGNORE), MPIX_ERR_PROC_FAILED);
    CHECK(flags == rank - 2);

    /* An agreement without the dead rank succeeds only once all have acknowledged its death. */
    if (rank == 0) MPIX_Comm_failure_ack(comm);
    FAILS(MPIX_Comm_agree(comm, &flags), MPIX_ERR_PROC_FAILED);
    MPIX_Comm_ack_failed(comm, size, &count);
    CHECK(count == 1 && MPIX_Comm_agree(comm, &flags) == MPI_SUCCESS);

    FAILS(MPI_Barrier(inter), MPIX_ERR_PROC_FAILED);
    MPIX_Comm_is_revoked(inter, &is_revoked);
    CHECK(is_revoked);
    MPIX_Comm_shrink(inter, &survivors);
    MPI_Comm_remote_size(survivors, &count);
    CHECK(count == 1);
}

/* For three ranks. One survivor gives up before a collective, and the other in it. */
static void giving_up(void) {
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    if (rank == 2) usleep(300000), raise(SIGKILL);
    if (rank == 0) FAILS(MPI_Recv(NULL, 0, MPI_INT, 2, 0, WORLD, IGNORE), MPIX_ERR_PROC_FAILED);
    if (rank == 1) FAILS(MPI_Allreduce(MPI_IN_PLACE, &real, 1, MPI_DOUBLE, MPI_SUM, WORLD), MPIX_ERR_PROC_FAILED);
}

static void probing(void) {
    for (int flag = rank; !flag;) MPI_Iprobe(1, 0, WORLD, &flag, IGNORE);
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
     CASE(forgotten), CASE(leak), CASE(exit_handler), CASE(recovery), CASE(absent_sender), CASE(absent_senders),
     CASE(absent_receiver), CASE(absent_member), CASE(last_rank), CASE(last_threads), CASE(long_part),
     CASE(giving_up), CASE(probing))
