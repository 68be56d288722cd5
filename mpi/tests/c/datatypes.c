/* Derived datatypes, against the same selection made with loops. */
#include <stddef.h>

#include "check.h"

static void a_column_lands_in_a_subarray_at_any_length(void) {
    for (int rows = 1; rows < 400000; rows *= 7) {
        int *out = numbers(5 * rows, rank), *in = calloc(3 * rows, sizeof(int));
        MPI_Datatype column, part;
        MPI_Type_vector(rows, 1, 5, MPI_INT, &column);
        MPI_Type_create_subarray(2, (int[]){rows, 3}, (int[]){rows, 1}, (int[]){0, 1}, MPI_ORDER_C, MPI_INT, &part);
        MPI_Type_commit(&column), MPI_Type_commit(&part);
        int last = (rank + size - 1) % size;
        MPI_Sendrecv(out + 2, 1, column, (rank + 1) % size, 0, in, 1, part, last, 0, WORLD, IGNORE);
        for (int i = 0; i < 3 * rows; i++) CHECK(in[i] == (i % 3 == 1 ? 7 * (i / 3 * 5 + 2) + last : 0));
        MPI_Type_free(&column), MPI_Type_free(&part), free(out), free(in);
    }
}

static void a_struct_has_the_compilers_extent_and_counts_its_elements(void) {
    struct item { double x[2]; char c; } out[2] = {{{1, 2}, 'a'}, {{3, 4}, 'b'}}, in[2];
    MPI_Datatype item, types[2];
    MPI_Aint lb, extent, places[2];
    MPI_Status status;
    int count, integers[3];
    MPI_Type_create_struct(2, (int[]){2, 1}, (MPI_Aint[]){0, offsetof(struct item, c)},
                           (MPI_Datatype[]){MPI_DOUBLE, MPI_CHAR}, &item);
    MPI_Type_commit(&item);
    MPI_Type_get_extent(item, &lb, &extent);
    CHECK(lb == 0 && extent == sizeof(struct item));
    MPI_Sendrecv(out, 2, item, 0, 0, in, 2, item, 0, 0, MPI_COMM_SELF, &status);
    MPI_Get_elements(&status, item, &count);
    CHECK(count == 6 && in[1].x[1] == 4 && in[1].c == 'b');
    MPI_Sendrecv(out, 1, MPI_DOUBLE, 0, 0, in, 2, item, 0, 0, MPI_COMM_SELF, &status);
    MPI_Get_elements(&status, item, &count);
    CHECK(count == 1);
    MPI_Get_count(&status, item, &count);
    CHECK(count == MPI_UNDEFINED);
    MPI_Type_get_contents(item, 3, 2, 2, integers, places, types);
    CHECK(integers[1] == 2 && places[1] == 16 && types[1] == MPI_CHAR);
}

/* A block of 19 is the standard ABI's value for the default, and an ordinary number in Open MPI's. */
static void a_distributed_array_selects_each_ranks_blocks(void) {
    enum { ROWS = 45, COLUMNS = 7 };
    int block = MPI_DISTRIBUTE_DFLT_DARG == 19 ? 20 : 19, *all = numbers(ROWS * COLUMNS, 0), packed[ROWS * COLUMNS];
    for (int process = 0; process < 6; process++) {
        int position = 0, next = 0, integers[12], order;
        MPI_Datatype mine, old;
        MPI_Type_create_darray(6, process, 2, (int[]){ROWS, COLUMNS}, (int[]){MPI_DISTRIBUTE_CYCLIC, MPI_DISTRIBUTE_BLOCK},
                               (int[]){block, MPI_DISTRIBUTE_DFLT_DARG}, (int[]){2, 3}, MPI_ORDER_C, MPI_INT, &mine);
        MPI_Type_commit(&mine);
        MPI_Pack(all, 1, mine, packed, sizeof packed, &position, WORLD);
        for (int i = 0; i < ROWS * COLUMNS; i++)
            if (i / COLUMNS / block % 2 == process / 3 && i % COLUMNS / 3 == process % 3) CHECK(packed[next++] == all[i]);
        CHECK(position == next * (int)sizeof(int));
        MPI_Type_get_contents(mine, 12, 0, 1, integers, NULL, &old);
        order = integers[11];
        CHECK(order == MPI_ORDER_C && integers[6] == MPI_DISTRIBUTE_BLOCK && integers[8] == MPI_DISTRIBUTE_DFLT_DARG);
    }
}

static void addresses_work_from_the_bottom(void) {
    int x = rank ? 0 : 5;
    double *y = malloc(sizeof *y);
    MPI_Aint addresses[2];
    MPI_Datatype both;
    *y = rank ? 0 : 2.5;
    MPI_Get_address(&x, &addresses[0]), MPI_Get_address(y, &addresses[1]);
    MPI_Type_create_struct(2, (int[]){1, 1}, addresses, (MPI_Datatype[]){MPI_INT, MPI_DOUBLE}, &both);
    MPI_Type_commit(&both);
    MPI_Bcast(MPI_BOTTOM, 1, both, 0, WORLD);
    CHECK(x == 5 && *y == 2.5);
}

static void external32_is_big_endian_and_loses_nothing(void) {
    unsigned char bytes[20];
    long number = -2, large = 1L << 40;
    long double third = 1.0L / 3, back;
    MPI_Aint position = 0;
    MPI_Pack_external("external32", &number, 1, MPI_LONG, bytes, 20, &position);
    MPI_Pack_external("external32", &third, 1, MPI_LONG_DOUBLE, bytes, 20, &position);
    CHECK(position == 20 && !memcmp(bytes, "\xff\xff\xff\xfe\x3f\xfd\x55", 7));
    position = number = 0;
    MPI_Unpack_external("external32", bytes, 20, &position, &number, 1, MPI_LONG);
    MPI_Unpack_external("external32", bytes, 20, &position, &back, 1, MPI_LONG_DOUBLE);
    CHECK(number == -2 && back == third);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    position = 0;
    FAILS(MPI_Pack_external("external32", &large, 1, MPI_LONG, bytes, 20, &position), MPI_ERR_CONVERSION);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}

static void a_freed_handle_names_the_next_datatype_only_if_that_is_equal(void) {
    MPI_Datatype type, stale;
    int bytes;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    MPI_Type_vector(3, 1, 2, MPI_INT, &type);
    stale = type;
    MPI_Type_free(&type);
    MPI_Type_create_hvector(3, 1, 2 * sizeof(int), MPI_INT, &type);
    CHECK(MPI_Type_size(stale, &bytes) == MPI_SUCCESS && bytes == 3 * sizeof(int));
    MPI_Type_free(&type);
    MPI_Type_vector(3, 1, 2, MPI_FLOAT, &type);
    FAILS(MPI_Type_size(stale, &bytes), MPI_ERR_TYPE);
    stale = type;
    MPI_Type_free(&type);
    MPI_Type_vector(3, 1, 4, MPI_FLOAT, &type);
    FAILS(MPI_Type_size(stale, &bytes), MPI_ERR_TYPE);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}

MAIN(CASE(a_column_lands_in_a_subarray_at_any_length), CASE(a_struct_has_the_compilers_extent_and_counts_its_elements),
     CASE(a_distributed_array_selects_each_ranks_blocks), CASE(addresses_work_from_the_bottom),
     CASE(external32_is_big_endian_and_loses_nothing), CASE(a_freed_handle_names_the_next_datatype_only_if_that_is_equal))
