//! The macros that make a crate a face.

/// Includes a face's generated source. The crate supplies `handle_in` and `handle_out`.
#[macro_export]
macro_rules! face {
    (status_size: $size:literal, interface: $interface:literal, is_strict: $is_strict:literal) => {
        #[allow(
            warnings,
            clippy::all,
            clippy::undocumented_unsafe_blocks,
            reason = "it is generated"
        )]
        mod generated {
            use std::ffi::{c_char, c_int};

            use $crate::collective::{Blocks, Types, members, peers, peers_of_root};
            use $crate::datatype::Triple;
            use $crate::edge::*;
            use $crate::topology::{destinations, dimensions, last, sources, sum};
            use $crate::*;

            use super::*;

            include!(concat!(env!("OUT_DIR"), "/face.rs"));

            pub struct This;

            impl Face for This {
                const FACTS: Facts = Facts {
                    interface: $interface,
                    version: (VERSION, SUBVERSION),
                    proc_null: PROC_NULL,
                    default_block: DISTRIBUTE_DFLT_DARG,
                    max_info_key: MAX_INFO_KEY,
                    max_info_value: MAX_INFO_VAL,
                    is_strict: $is_strict,
                    order_out,
                    distribution_out,
                };
                const STATUS_SIZE: usize = $size;

                fn handle_out(handle: u32) -> usize {
                    handle_out(handle)
                }

                $crate::forward!(rank_in, rank_out, tag_in, tag_out, error_in, error_out);
            }

            #[used]
            #[unsafe(link_section = ".init_array")]
            static ON_LOAD: extern "C" fn() = on_load;
        }
    };
}

/// Implements methods of `Face` by the generated functions of the same names.
#[macro_export]
macro_rules! forward {
    ($($function:ident),*) => {$(
        #[inline]
        fn $function(value: i32) -> i32 {
            $function(value)
        }
    )*};
}

/// Exports an entry point under its name and its profiling name.
///
/// Stable Rust cannot ask for a return address. No MPI function takes a floating-point argument, so
/// each export puts the address in the first register for those, and jumps to an entry point that has one.
#[macro_export]
macro_rules! export {
    ($name:ident, $profiling_name:ident, $entry:ident) => {
        $crate::export!($name, $entry);
        $crate::export!($profiling_name, $entry);
    };
    ($name:ident, $entry:ident) => {
        #[unsafe(no_mangle)]
        #[unsafe(naked)]
        unsafe extern "C" fn $name() {
            #[cfg(target_arch = "x86_64")]
            std::arch::naked_asm!("movq xmm0, qword ptr [rsp]", "jmp {}", sym $entry);
            #[cfg(target_arch = "aarch64")]
            std::arch::naked_asm!("fmov d0, x30", "b {}", sym $entry);
            #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
            compile_error!("the MPI library needs x86-64 or AArch64");
        }
    };
}
