/* Groups, communicators, attributes, topologies and error handlers, on five ranks. */
#include <signal.h>
#include <unistd.h>

#include "check.h"

static void groups_make_communicators_in_their_order(void) {
    MPI_Group world, some;
    MPI_Comm made, alone;
    int place, result;
    MPI_Comm_group(WORLD, &world);
    MPI_Group_range_incl(world, 1, (int[][3]){{4, 0, -2}}, &some);
    MPI_Comm_create(WORLD, some, &made);
    CHECK((made == MPI_COMM_NULL) == rank % 2);
    if (rank % 2) return;
    MPI_Comm_create_group(WORLD, some, 7, &alone);
    MPI_Comm_compare(made, alone, &result);
    MPI_Scan((int[]){1}, &place, 1, MPI_INT, MPI_SUM, alone);
    CHECK(result == MPI_CONGRUENT && place == 3 - rank / 2);
    CHECK(MPI_Comm_f2c(MPI_Comm_c2f(made)) == made && MPI_Comm_f2c(MPI_Comm_c2f(WORLD)) == WORLD);
}

static void two_groups_reduce_for_each_other_and_merge(void) {
    int is_odd = rank % 2, sum, remote, all[3], place;
    MPI_Comm half, inter, copy, merged;
    MPI_Request request;
    MPI_Comm_split(WORLD, is_odd, -rank, &half);
    MPI_Intercomm_create(half, 0, WORLD, is_odd ? 4 : 3, 0, &inter);
    MPI_Comm_idup(inter, &copy, &request);
    MPI_Wait(&request, IGNORE);
    MPI_Comm_remote_size(copy, &remote);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, copy);
    MPI_Allgather(&rank, 1, MPI_INT, all, 1, MPI_INT, copy);
    CHECK(remote == 2 + is_odd && sum == (is_odd ? 6 : 4) && all[0] == 3 + is_odd && all[1] == 1 + is_odd);
    sum = rank;
    MPI_Bcast(&sum, 1, MPI_INT, !is_odd ? 1 : rank == 1 ? MPI_ROOT : MPI_PROC_NULL, inter);
    CHECK(sum == (is_odd ? rank : 1));
    MPI_Intercomm_merge(inter, !is_odd, &merged);
    MPI_Comm_rank(merged, &place);
    CHECK(place == (is_odd ? 1 : 4) - rank / 2);
}

static void neighbours_on_short_periodic_axes_keep_their_sides(void) {
    int out[4], in[4], dims[3] = {0, 0, 0};
    MPI_Comm grid;
    MPI_Dims_create(360, 3, dims);
    CHECK(dims[0] * dims[1] * dims[2] == 360 && dims[0] - dims[2] == 4);
    MPI_Cart_create(WORLD, 2, (int[]){2, 2}, (int[]){1, 0}, 1, &grid);
    CHECK((grid == MPI_COMM_NULL) == (rank == 4));
    if (rank == 4) return;
    for (int side = 0; side < 4; side++) out[side] = 10 * rank + side, in[side] = -1;
    MPI_Neighbor_alltoall(out, 1, MPI_INT, in, 1, MPI_INT, grid);
    CHECK(in[0] == 10 * (rank ^ 2) + 1 && in[1] == 10 * (rank ^ 2));
    CHECK(rank % 2 ? in[2] == 10 * (rank - 1) + 3 && in[3] == -1 : in[2] == -1 && in[3] == 10 * (rank + 1) + 2);
}

static void one_rank_can_describe_a_whole_graph(void) {
    int source, destination, weights[2], heard;
    MPI_Comm ring;
    MPI_Dist_graph_create(WORLD, rank ? 0 : 5, (int[]){0, 1, 2, 3, 4}, (int[]){1, 1, 1, 1, 1}, (int[]){1, 2, 3, 4, 0},
                          (int[]){10, 11, 12, 13, 14}, MPI_INFO_NULL, 0, &ring);
    MPI_Dist_graph_neighbors(ring, 1, &source, &weights[0], 1, &destination, &weights[1]);
    MPI_Neighbor_allgather(&rank, 1, MPI_INT, &heard, 1, MPI_INT, ring);
    CHECK(source == (rank + 4) % 5 && heard == source && destination == (rank + 1) % 5 && weights[1] == 10 + rank);
}

static MPI_Comm seen;
static int seen_code;

static int forget(MPI_Comm comm, int keyval, void *value, void *state) {
    return (void)keyval, (void)state, seen = comm, ++*(int *)value, MPI_SUCCESS;
}

static void note(MPI_Comm *comm, int *code, ...) { seen = *comm, seen_code = *code; }

static void callbacks_get_the_programs_own_handles(void) {
    int keyval, flag, deletions = 0, *value, length;
    char text[MPI_MAX_ERROR_STRING];
    MPI_Comm first, second, freed;
    MPI_Errhandler handler;
    MPI_Comm_get_attr(WORLD, MPI_HOST, &value, &flag);
    CHECK(flag && *value == MPI_PROC_NULL);
    MPI_Comm_create_keyval(MPI_COMM_DUP_FN, forget, &keyval, NULL);
    MPI_Comm_create_errhandler(note, &handler);
    MPI_Comm_dup(WORLD, &first);
    MPI_Comm_set_attr(first, keyval, &deletions);
    MPI_Comm_set_errhandler(first, handler);
    MPI_Errhandler_free(&handler), MPI_Comm_free_keyval(&keyval);
    MPI_Comm_dup(first, &second);
    MPI_Win window;
    MPI_Win_create(NULL, 0, 1, MPI_INFO_NULL, second, &window);
    MPI_Error_string(seen_code, text, &length);
    CHECK(seen == second && seen_code == MPI_ERR_UNSUPPORTED_OPERATION && strstr(text, "MPI_Win_create"));
    freed = first;
    MPI_Comm_free(&second), MPI_Comm_free(&first);
    CHECK(deletions == 2 && seen == freed && keyval == MPI_KEYVAL_INVALID);
}

/* If one of the library's threads took the signal, its default action would end the process. */
static void the_librarys_threads_take_no_signal(void) {
    sigset_t set;
    int taken;
    sigemptyset(&set), sigaddset(&set, SIGUSR1);
    pthread_sigmask(SIG_BLOCK, &set, NULL);
    kill(getpid(), SIGUSR1);
    MPI_Barrier(WORLD);
    sigwait(&set, &taken);
    CHECK(taken == SIGUSR1);
}

MAIN(CASE(groups_make_communicators_in_their_order), CASE(two_groups_reduce_for_each_other_and_merge),
     CASE(neighbours_on_short_periodic_axes_keep_their_sides), CASE(one_rank_can_describe_a_whole_graph),
     CASE(callbacks_get_the_programs_own_handles), CASE(the_librarys_threads_take_no_signal))
