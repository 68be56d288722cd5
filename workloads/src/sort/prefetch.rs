//! Asks for memory before it is needed, so that cache misses overlap with work and each other.

#![allow(unsafe_code)]

/// Starts to load the cache line at `text[at]`. An `at` out of bounds is harmless.
#[inline]
pub fn prefetch(text: &[u8], at: usize) {
    let address = text.as_ptr().wrapping_add(at);
    cfg_select! {
        target_arch = "x86_64" => {
            use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};
            // SAFETY: every x86-64 processor has SSE, and a prefetch never faults.
            unsafe { _mm_prefetch::<_MM_HINT_T0>(address.cast()) }
        }
        _ => {
            let _ = address;
        }
    }
}
