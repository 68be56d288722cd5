/* Sends, receives, probes and requests. Each rank sends to the next. */
#include <pthread.h>
#include <unistd.h>

#include "check.h"

#define NEXT ((rank + 1) % size)
#define LAST ((rank + size - 1) % size)

static void every_mode_delivers_every_length(void) {
    typedef int start(const void *, int, MPI_Datatype, int, int, MPI_Comm, MPI_Request *);
    start *modes[] = {MPI_Isend, MPI_Issend, MPI_Ibsend, MPI_Send_init, MPI_Ssend_init};
    int room = 16 << 20, count;
    void *attached = malloc(room), *detached;
    MPI_Buffer_attach(attached, room);
    for (int mode = 0; mode < 5; mode++) EACH_LENGTH(n) {
        int *out = numbers(n, rank + mode), *in = numbers(n + 1, -1);
        MPI_Request send;
        MPI_Status status;
        modes[mode](out, n, MPI_INT, NEXT, mode, WORLD, &send);
        if (mode > 2) MPI_Start(&send);
        MPI_Recv(in, n + 1, MPI_INT, mode % 2 ? MPI_ANY_SOURCE : LAST, mode % 2 ? mode : MPI_ANY_TAG, WORLD, &status);
        MPI_Wait(&send, IGNORE);
        CHECK((send == MPI_REQUEST_NULL) == (mode <= 2));
        if (mode > 2) MPI_Request_free(&send);
        MPI_Get_count(&status, MPI_INT, &count);
        CHECK(count == n && status.MPI_SOURCE == LAST && status.MPI_TAG == mode);
        CHECK(are_numbers(in, n, LAST + mode) && in[n] == 7 * n - 1);
        MPI_Sendrecv_replace(in, n, MPI_INT, LAST, 9, NEXT, 9, WORLD, IGNORE);
        CHECK(are_numbers(in, n, rank + mode));
        free(out), free(in);
    }
    MPI_Buffer_detach(&detached, &count);
    CHECK(detached == attached && count == room);
}

static void a_truncated_receive_fills_its_buffer_and_no_more(void) {
    MPI_Comm comm;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    EACH_LENGTH(n) {
        int *out = numbers(2 * n + 1, rank), *in = numbers(n + 1, -1);
        MPI_Request requests[2];
        MPI_Status statuses[2];
        MPI_Irecv(in, n, MPI_INT, LAST, 0, comm, &requests[0]);
        MPI_Isend(out, 2 * n + 1, MPI_INT, NEXT, 0, comm, &requests[1]);
        FAILS(MPI_Waitall(2, requests, statuses), MPI_ERR_IN_STATUS);
        FAILS(statuses[0].MPI_ERROR, MPI_ERR_TRUNCATE);
        CHECK(statuses[1].MPI_ERROR == MPI_SUCCESS && are_numbers(in, n, LAST) && in[n] == 7 * n - 1);
        free(out), free(in);
    }
    FAILS(MPI_Send(&rank, 1, MPI_INT, size, 0, comm), MPI_ERR_RANK);
    FAILS(MPI_Send(&rank, 1, MPI_INT, 0, MPI_ANY_TAG, comm), MPI_ERR_TAG);
    FAILS(MPI_Send(&rank, -1, MPI_INT, 0, 0, comm), MPI_ERR_COUNT);
    FAILS(MPI_Send(NULL, 1, MPI_INT, 0, 0, comm), MPI_ERR_BUFFER);
    FAILS(MPI_Send(&rank, 1, MPI_DATATYPE_NULL, 0, 0, comm), MPI_ERR_TYPE);
    CHECK(MPI_Barrier(comm) == MPI_SUCCESS);
    MPI_Comm_free(&comm);
}

static void types_that_programs_mix_give_their_bytes(void) {
    MPI_Datatype four;
    MPI_Type_contiguous(4, MPI_INT, &four);
    MPI_Type_commit(&four);
    struct { MPI_Datatype sent, received; int sent_count, received_count; } pairs[] = {
        {MPI_INT, four, 4, 1},           {MPI_LONG, MPI_LONG_LONG, 2, 2}, {MPI_INT, MPI_UNSIGNED, 4, 4},
        {MPI_BYTE, MPI_DOUBLE, 16, 2},   {MPI_FLOAT, MPI_CHAR, 4, 16},    {four, MPI_PACKED, 1, 16},
    };
    for (int nth = 0; nth < 6; nth++) {
        int *out = numbers(4, nth), in[4] = {0};
        MPI_Sendrecv(out, pairs[nth].sent_count, pairs[nth].sent, NEXT, 0, in, pairs[nth].received_count,
                     pairs[nth].received, LAST, 0, WORLD, IGNORE);
        CHECK(are_numbers(in, 4, nth));
    }
}

static void probes_see_messages_and_matched_ones_take_them(void) {
    int flag, count, in[3], *out = numbers(3, rank);
    MPI_Message message;
    MPI_Status status;
    MPI_Improbe(LAST, 5, WORLD, &flag, &message, &status);
    CHECK(!flag);
    MPI_Barrier(WORLD);
    for (int n = 1; n <= 3; n++) MPI_Isend(out, n, MPI_INT, NEXT, 5, WORLD, &(MPI_Request){MPI_REQUEST_NULL});
    do MPI_Improbe(MPI_ANY_SOURCE, 5, WORLD, &flag, &message, &status); while (!flag);
    for (int n = 2; n <= 3; n++) {
        MPI_Probe(LAST, MPI_ANY_TAG, WORLD, &status);
        MPI_Get_count(&status, MPI_INT, &count);
        CHECK(count == n);
        MPI_Recv(in, n, MPI_INT, LAST, 5, WORLD, IGNORE);
    }
    MPI_Mrecv(in, 3, MPI_INT, &message, &status);
    MPI_Get_count(&status, MPI_INT, &count);
    CHECK(count == 1 && message == MPI_MESSAGE_NULL);
    MPI_Recv(in, 3, MPI_INT, MPI_PROC_NULL, 0, WORLD, &status);
    CHECK(status.MPI_SOURCE == MPI_PROC_NULL && status.MPI_TAG == MPI_ANY_TAG);
}

static void what_is_freed_while_in_use_still_completes(void) {
    EACH_LENGTH(n) {
        int *out = numbers(n, rank), *in = numbers(n, -1);
        MPI_Comm comm;
        MPI_Datatype all;
        MPI_Request send, receive;
        MPI_Comm_dup(WORLD, &comm);
        MPI_Type_contiguous(n, MPI_INT, &all);
        MPI_Type_commit(&all);
        MPI_Irecv(in, 1, all, LAST, 0, comm, &receive);
        MPI_Isend(out, 1, all, NEXT, 0, comm, &send);
        MPI_Request_free(&receive), MPI_Request_free(&send), MPI_Type_free(&all), MPI_Comm_free(&comm);
        for (int flag; !are_numbers(in, n, LAST);) MPI_Iprobe(MPI_ANY_SOURCE, 99, WORLD, &flag, IGNORE);
        MPI_Barrier(WORLD);
    }
}

static void a_barrier_stands_in_for_a_forgotten_wait(void) {
    static int in;
    MPI_Request request;
    MPI_Irecv(&in, 1, MPI_INT, LAST, 0, WORLD, &request);
    MPI_Issend(&size, 1, MPI_INT, NEXT, 0, WORLD, &request);
    MPI_Wait(&request, IGNORE);
    MPI_Barrier(WORLD);
    CHECK(in == size);
}

/* Short receives from one rank are not posted at once. Whatever follows them must not get ahead of them. */
static void receives_match_in_the_order_in_which_they_were_started(void) {
    enum { MOST = 600 };
    static int in[MOST + 1];
    static MPI_Request requests[MOST];
    for (int count = 1; count <= MOST; count = 8 * count + 1)
        for (int way = 0; way < 12; way++) {
            int flag = 0, last = count;
            MPI_Status status;
            MPI_Message message;
            memset(in, -1, sizeof in);
            if (way / 6) for (int nth = 0; nth <= count; nth++) MPI_Isend(&nth, 1, MPI_INT, NEXT, 0, WORLD, &(MPI_Request){MPI_REQUEST_NULL});
            for (int nth = 0; nth < count; nth++) MPI_Irecv(&in[nth], 1, MPI_INT, LAST, nth % 3 ? 0 : MPI_ANY_TAG, WORLD, &requests[nth]);
            if (way / 6 == 0) for (int nth = 0; nth <= count; nth++) MPI_Send(&nth, 1, MPI_INT, NEXT, 0, WORLD);
            switch (way % 6) {
            case 0: MPI_Waitall(count, requests, MPI_STATUSES_IGNORE); break;
            case 1: for (int nth = count; nth--;) MPI_Wait(&requests[nth], IGNORE); break;
            case 2: MPI_Mprobe(LAST, 0, WORLD, &message, &status), MPI_Mrecv(&in[last--], 1, MPI_INT, &message, IGNORE); break;
            case 3: MPI_Recv(&in[last--], 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, IGNORE); break;
            case 4: while (!flag) MPI_Testall(count, requests, &flag, MPI_STATUSES_IGNORE); break;
            }
            if (last == count) MPI_Recv(&in[last], 1, MPI_INT, LAST, 0, WORLD, IGNORE);
            MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
            for (int nth = 0; nth <= count; nth++) CHECK(in[nth] == nth);
            MPI_Barrier(WORLD);
        }
}

static void a_cancelled_receive_leaves_its_message_to_the_next(void) {
    int in[2] = {0}, flag;
    MPI_Request requests[2];
    MPI_Status status;
    for (int nth = 0; nth < 2; nth++) MPI_Irecv(&in[nth], 1, MPI_INT, LAST, 0, WORLD, &requests[nth]);
    MPI_Cancel(&requests[0]), MPI_Wait(&requests[0], &status), MPI_Test_cancelled(&status, &flag);
    MPI_Barrier(WORLD);
    MPI_Send(&size, 1, MPI_INT, NEXT, 0, WORLD);
    MPI_Wait(&requests[1], IGNORE);
    CHECK(flag && in[0] == 0 && in[1] == size);
}

static void a_synchronous_send_ends_while_its_receiver_makes_no_call(void) {
    int in = 0;
    MPI_Request request;
    if (rank == 0 && size > 1) {
        MPI_Recv(NULL, 0, MPI_INT, 1, 0, WORLD, IGNORE);
        MPI_Ssend(&size, 1, MPI_INT, 1, 0, WORLD);
        fclose(fopen("sent", "w"));
    } else if (rank == 1) {
        MPI_Irecv(&in, 1, MPI_INT, 0, 0, WORLD, &request);
        MPI_Send(NULL, 0, MPI_INT, 0, 0, WORLD);
        while (unlink("sent")) usleep(1000);
        MPI_Wait(&request, IGNORE);
        CHECK(in == size);
    }
}

static void any_and_some_complete_each_request_once(void) {
    enum { N = 20 };
    int in[N], which[N], count, sum = 0;
    MPI_Request requests[N];
    for (int tag = 0; tag < N; tag++) MPI_Irecv(&in[tag], 1, MPI_INT, LAST, tag, WORLD, &requests[tag]);
    for (int tag = N; tag--;) MPI_Send(&tag, 1, MPI_INT, NEXT, tag, WORLD);
    MPI_Waitany(N, requests, which, IGNORE);
    for (count = 1; count != MPI_UNDEFINED; MPI_Waitsome(N, requests, &count, which, MPI_STATUSES_IGNORE))
        for (int nth = 0; nth < count; nth++) sum += in[which[nth]] == which[nth];
    CHECK(sum == N);
}

static int query(void *state, MPI_Status *status) { return ++*(int *)state, MPI_Status_set_elements(status, MPI_INT, 3); }
static int release(void *state) { return *(int *)state += 10, MPI_SUCCESS; }
static int withdraw(void *state, int is_complete) { return *(int *)state += 100 * !is_complete, MPI_SUCCESS; }
static void *complete(void *request) { return MPI_Grequest_complete(*(MPI_Request *)request), NULL; }

static void another_thread_completes_a_generalized_request(void) {
    int calls = 0, count;
    MPI_Request request, copy;
    MPI_Status status;
    pthread_t thread;
    MPI_Grequest_start(query, release, withdraw, &calls, &request);
    MPI_Cancel(&request);
    copy = request;
    pthread_create(&thread, NULL, complete, &copy);
    MPI_Wait(&request, &status);
    pthread_join(thread, NULL);
    MPI_Get_count(&status, MPI_INT, &count);
    CHECK(calls == 111 && count == 3);
}

static void *talk(void *comm) {
    for (int round = 0, in, sum; round < 200; round++) {
        MPI_Sendrecv(&round, 1, MPI_INT, NEXT, 0, &in, 1, MPI_INT, LAST, 0, *(MPI_Comm *)comm, IGNORE);
        MPI_Allreduce(&in, &sum, 1, MPI_INT, MPI_SUM, *(MPI_Comm *)comm);
        CHECK(sum == round * size);
    }
    return NULL;
}

static void threads_communicate_at_once(void) {
    MPI_Comm comms[4];
    pthread_t threads[4];
    for (int nth = 0; nth < 4; nth++) MPI_Comm_dup(WORLD, &comms[nth]);
    for (int nth = 0; nth < 4; nth++) pthread_create(&threads[nth], NULL, talk, &comms[nth]);
    for (int nth = 0; nth < 4; nth++) pthread_join(threads[nth], NULL);
}

/* It is last, since the other ranks go on to MPI_Finalize. */
static void a_receive_whose_senders_are_gone_can_be_tested_and_cancelled(void) {
    int flag, in;
    MPI_Comm comm;
    MPI_Request request;
    MPI_Status status;
    MPI_Comm_dup(WORLD, &comm);
    if (rank == 0) {
        MPI_Irecv(&in, 1, MPI_INT, MPI_ANY_SOURCE, 0, comm, &request);
        for (double end = MPI_Wtime() + 0.6; MPI_Wtime() < end;) {
            MPI_Test(&request, &flag, IGNORE);
            CHECK(!flag);
            MPI_Iprobe(LAST, 0, comm, &flag, IGNORE);
            CHECK(!flag);
        }
        MPI_Cancel(&request);
        MPI_Wait(&request, &status);
        MPI_Test_cancelled(&status, &flag);
        CHECK(flag);
    }
    MPI_Comm_free(&comm);
}

MAIN(CASE(every_mode_delivers_every_length), CASE(a_truncated_receive_fills_its_buffer_and_no_more),
     CASE(types_that_programs_mix_give_their_bytes), CASE(probes_see_messages_and_matched_ones_take_them),
     CASE(what_is_freed_while_in_use_still_completes), CASE(any_and_some_complete_each_request_once),
     CASE(a_barrier_stands_in_for_a_forgotten_wait), CASE(receives_match_in_the_order_in_which_they_were_started),
     CASE(a_cancelled_receive_leaves_its_message_to_the_next), CASE(a_synchronous_send_ends_while_its_receiver_makes_no_call),
     CASE(another_thread_completes_a_generalized_request), CASE(threads_communicate_at_once),
     CASE(a_receive_whose_senders_are_gone_can_be_tested_and_cancelled))
