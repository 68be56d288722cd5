/* Times MPI operations: speed SECONDS OPERATION:BYTES...
 *
 * Prints the library's version, then the seconds that each cell takes: one way for a
 * pingpong, one message for a stream, and the slowest rank's mean for a collective.
 */
#include <mpi.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { PAGE_DOUBLES = 512, MOST_WINDOW = 64, WINDOW_BYTES = 16 << 20 };
static const double UNTOUCHED = -1;

static int rank, size;

/* Each buffer has `parts` messages of `count` doubles, in runs of `block` every `stride`. */
struct cell {
    const char *name;
    void (*step)(const struct cell *);
    int parts, count, block, stride;
    long part_length;
    int messages_per_step;
    MPI_Datatype type;
    int type_count;
    double *out, *in;
};

static long iteration;
static bool check_everything;

static void fail(const char *cell, const char *why) {
    fprintf(stderr, "speed: rank %d, %s: %s\n", rank, cell, why);
    MPI_Abort(MPI_COMM_WORLD, 1);
    exit(1);
}

static long place(const struct cell *c, int part, int i) {
    long within = c->block == c->stride ? i : (long)(i / c->block) * c->stride + i % c->block;
    return part * c->part_length + within;
}

/* Only the marks change between iterations: the first double of each page, and the last. */
static bool is_mark(const struct cell *c, int i) {
    return i % PAGE_DOUBLES == 0 || i == c->count - 1;
}

static int next_mark(const struct cell *c, int i) {
    if (i == c->count - 1) return c->count;
    return i + PAGE_DOUBLES < c->count ? i + PAGE_DOUBLES : c->count - 1;
}

/* Whole numbers, so that a sum is exact in any order. */
static double value(const struct cell *c, int sender, int part, int i) {
    return i + 1e6 * (sender * MOST_WINDOW + part) + (is_mark(c, i) ? 1e10 * (iteration % 4096) : 0);
}

static void mark(const struct cell *c) {
    for (int part = 0; part < c->parts; part++)
        for (int i = 0; i < c->count; i = next_mark(c, i))
            c->out[place(c, part, i)] = value(c, rank, part, i);
}

/* Part `part` of the input must be the sum of part `sent` of `senders` ranks from `first`. */
static void check(const struct cell *c, int part, int first, int senders, int sent) {
    for (int i = 0; i < c->count; i = check_everything ? i + 1 : next_mark(c, i)) {
        double ends = value(c, first, sent, i) + value(c, first + senders - 1, sent, i);
        if (c->in[place(c, part, i)] != ends * senders / 2) fail(c->name, "wrong data");
    }
}

static void pingpong(const struct cell *c) {
    int peer = 1 - rank;
    for (int sender = 0; sender < 2; sender++) {
        if (rank == sender) {
            mark(c);
            MPI_Send(c->out, c->type_count, c->type, peer, 0, MPI_COMM_WORLD);
        } else {
            MPI_Recv(c->in, c->type_count, c->type, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            check(c, 0, peer, 1, 0);
        }
    }
}

static void stream(const struct cell *c) {
    MPI_Request requests[MOST_WINDOW];
    if (rank == 0) {
        mark(c);
        for (int part = 0; part < c->parts; part++)
            MPI_Isend(c->out + place(c, part, 0), c->count, MPI_DOUBLE, 1, 0, MPI_COMM_WORLD, &requests[part]);
        MPI_Waitall(c->parts, requests, MPI_STATUSES_IGNORE);
        MPI_Recv(NULL, 0, MPI_BYTE, 1, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    } else {
        for (int part = 0; part < c->parts; part++)
            MPI_Irecv(c->in + place(c, part, 0), c->count, MPI_DOUBLE, 0, 0, MPI_COMM_WORLD, &requests[part]);
        MPI_Waitall(c->parts, requests, MPI_STATUSES_IGNORE);
        for (int part = 0; part < c->parts; part++) check(c, part, 0, 1, part);
        MPI_Send(NULL, 0, MPI_BYTE, 0, 1, MPI_COMM_WORLD);
    }
}

/* The root rotates, so that it cannot run ahead by buffering. */
static void bcast(const struct cell *c) {
    int root = (int)(iteration % size);
    if (rank == root) mark(c);
    MPI_Bcast(rank == root ? c->out : c->in, c->count, MPI_DOUBLE, root, MPI_COMM_WORLD);
    if (rank != root) check(c, 0, root, 1, 0);
}

static void allreduce(const struct cell *c) {
    mark(c);
    MPI_Allreduce(c->out, c->in, c->count, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    check(c, 0, 0, size, 0);
}

static void alltoall(const struct cell *c) {
    mark(c);
    MPI_Alltoall(c->out, c->count, MPI_DOUBLE, c->in, c->count, MPI_DOUBLE, MPI_COMM_WORLD);
    for (int peer = 0; peer < size; peer++) check(c, peer, peer, 1, rank);
}

static struct cell parse(const char *name) {
    char operation[16];
    int bytes;
    if (sscanf(name, "%15[a-z]:%d", operation, &bytes) != 2 || bytes < 8 || bytes > WINDOW_BYTES)
        fail(name, "expected OPERATION:BYTES, from 8 B to 16 MiB");
    struct cell c = {.name = name, .parts = 1, .count = bytes / 8, .block = 1, .stride = 1, .messages_per_step = 1};
    if (!strcmp(operation, "pingpong")) {
        c.step = pingpong;
    } else if (!strcmp(operation, "column")) {
        c.step = pingpong;
        c.stride = 8;
    } else if (!strcmp(operation, "blocks")) {
        c.step = pingpong;
        c.block = 8;
        c.stride = 16;
    } else if (!strcmp(operation, "stream")) {
        c.step = stream;
        c.parts = WINDOW_BYTES / bytes < MOST_WINDOW ? WINDOW_BYTES / bytes : MOST_WINDOW;
        c.messages_per_step = c.parts;
    } else if (!strcmp(operation, "bcast")) {
        c.step = bcast;
    } else if (!strcmp(operation, "allreduce")) {
        c.step = allreduce;
    } else if (!strcmp(operation, "alltoall")) {
        c.step = alltoall;
        c.parts = size;
        c.count = c.count > size ? c.count / size : 1;
    } else {
        fail(name, "no such operation");
    }
    if (c.step == pingpong) c.messages_per_step = 2;
    if ((c.step == pingpong || c.step == stream) && size != 2) fail(name, "needs 2 ranks");
    if (c.count % c.block) fail(name, "needs whole blocks");
    c.part_length = (long)c.count / c.block * c.stride;
    return c;
}

static void clear(const struct cell *c, double *buffer) {
    for (long i = 0; i < c->parts * c->part_length; i++) buffer[i] = UNTOUCHED;
}

/* Returns the slowest rank's time, so that all ranks choose the same number of steps. */
static double batch(const struct cell *c, long steps) {
    MPI_Barrier(MPI_COMM_WORLD);
    double start = MPI_Wtime();
    for (long i = 0; i < steps; i++, iteration++) c->step(c);
    double seconds = MPI_Wtime() - start;
    MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return seconds;
}

static double measure(const char *name, double duration) {
    struct cell c = parse(name);
    long length = c.parts * c.part_length;
    size_t bytes = (length + PAGE_DOUBLES - 1) / PAGE_DOUBLES * 4096;
    c.out = aligned_alloc(4096, bytes);
    c.in = aligned_alloc(4096, bytes);
    if (!c.out || !c.in) fail(name, "out of memory");
    memset(c.out, 0, bytes);
    clear(&c, c.in);
    for (int part = 0; part < c.parts; part++)
        for (int i = 0; i < c.count; i++) c.out[place(&c, part, i)] = value(&c, rank, part, i);
    c.type = MPI_DOUBLE;
    c.type_count = c.count;
    if (c.block != c.stride) {
        MPI_Type_vector(c.count / c.block, c.block, c.stride, MPI_DOUBLE, &c.type);
        MPI_Type_commit(&c.type);
        c.type_count = 1;
    }

    /* A batch gives each root a turn. The first pays for connections and page faults. */
    long turn = c.step == bcast ? size : 1, steps = turn;
    batch(&c, steps);
    double seconds;
    while ((seconds = batch(&c, steps)) < duration / 8) steps *= 2;
    steps = ((long)(steps * duration / seconds) / turn + 1) * turn;
    seconds = batch(&c, steps);

    clear(&c, c.in);
    check_everything = true;
    batch(&c, 1);
    check_everything = false;
    for (long i = 0; i < length; i++)
        if (i % c.stride >= c.block && c.in[i] != UNTOUCHED) fail(name, "a gap was written");

    if (c.block != c.stride) MPI_Type_free(&c.type);
    free(c.out);
    free(c.in);
    return seconds / steps / c.messages_per_step;
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    if (argc < 3 || !(atof(argv[1]) > 0)) fail("usage", "speed SECONDS OPERATION:BYTES...");
    char version[MPI_MAX_LIBRARY_VERSION_STRING];
    int length;
    MPI_Get_library_version(version, &length);
    if (rank == 0) printf("library %.*s\n", (int)strcspn(version, ",\n"), version);
    for (int i = 2; i < argc; i++) {
        double seconds = measure(argv[i], atof(argv[1]));
        if (rank == 0) printf("time %s %.6e\n", argv[i], seconds);
        fflush(stdout);
    }
    MPI_Finalize();
    return 0;
}
