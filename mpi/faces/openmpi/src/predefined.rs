//! What programs import from Open MPI beside the standard's functions and handles.

use std::ffi::{c_int, c_void};

use rankwire_mpi::edge::{enter, missing};

use crate::generated::This;

type Pointer = *mut c_void;

/// The callbacks behind `MPI_COMM_DUP_FN` and its kin.
macro_rules! attribute_callbacks {
    ($($null_copy:ident, $duplicate:ident, $null_delete:ident;)*) => {$(
        #[unsafe(no_mangle)]
        extern "C" fn $null_copy(_: Pointer, _: c_int, _: Pointer, _: Pointer, _: Pointer, flag: &mut c_int) -> c_int {
            *flag = 0;
            0
        }

        #[unsafe(no_mangle)]
        extern "C" fn $duplicate(_: Pointer, _: c_int, _: Pointer, value: Pointer, copy: &mut Pointer, flag: &mut c_int) -> c_int {
            (*copy, *flag) = (value, 1);
            0
        }

        #[unsafe(no_mangle)]
        extern "C" fn $null_delete(_: Pointer, _: c_int, _: Pointer, _: Pointer) -> c_int {
            0
        }
    )*};
}

attribute_callbacks! {
    OMPI_C_MPI_NULL_COPY_FN, OMPI_C_MPI_DUP_FN, OMPI_C_MPI_NULL_DELETE_FN;
    OMPI_C_MPI_COMM_NULL_COPY_FN, OMPI_C_MPI_COMM_DUP_FN, OMPI_C_MPI_COMM_NULL_DELETE_FN;
    OMPI_C_MPI_TYPE_NULL_COPY_FN, OMPI_C_MPI_TYPE_DUP_FN, OMPI_C_MPI_TYPE_NULL_DELETE_FN;
    OMPI_C_MPI_WIN_NULL_COPY_FN, OMPI_C_MPI_WIN_DUP_FN, OMPI_C_MPI_WIN_NULL_DELETE_FN;
}

/// Open MPI 4's `mpicxx` links these from libmpi_cxx.so.40, even into a program that makes only C calls.
macro_rules! cxx_bindings {
    ($($function:ident = $symbol:literal;)*) => {$(
        #[unsafe(export_name = $symbol)]
        extern "C" fn $function() {
            enter::<This>("The C++ interface that MPI 3 removed", 0.0, 0, |_| Err(missing()));
        }
    )*};
}

cxx_bindings! {
    construct_comm = "_ZN3MPI4CommC2Ev";
    free_datatype = "_ZN3MPI8Datatype4FreeEv";
    free_window = "_ZN3MPI3Win4FreeEv";
    intercept_operator = "ompi_mpi_cxx_op_intercept";
    set_operator = "ompi_op_set_cxx_callback";
}

/// Programs ask this before they pass a pointer to a GPU's memory.
#[unsafe(no_mangle)]
extern "C" fn MPIX_Query_cuda_support() -> c_int {
    0
}

#[unsafe(no_mangle)]
static MPI_F_STATUS_IGNORE: usize = 0;

#[unsafe(no_mangle)]
static MPI_F_STATUSES_IGNORE: usize = 0;
