//! Tells the executables of two ranks apart.

use std::sync::LazyLock;

use findshlibs::{Avma, IterationControl, Segment, SharedLibrary, TargetSharedLibrary};
use xxhash_rust::xxh3::xxh3_64;

/// Returns a number that is equal in all processes that run the same build of the program, or of
/// the shared library that Rankwire is linked into.
pub(crate) fn identity() -> u64 {
    static IDENTITY: LazyLock<u64> = LazyLock::new(|| {
        let mut identity = None;
        TargetSharedLibrary::each(|object| {
            let here = Avma(self::identity as fn() -> u64 as usize);
            if !object.segments().any(|part| part.is_load() && part.contains_avma(object, here)) {
                return IterationControl::Continue;
            }
            // The linker's hash of the contents costs nothing to read, and survives stripping.
            let build_id = object.id().map(|id| xxh3_64(id.as_bytes()));
            identity = build_id.or_else(|| Some(xxh3_64(&std::fs::read(object.name()).ok()?)));
            IterationControl::Break
        });
        // An executable that cannot be read must not match any other.
        identity.unwrap_or_else(|| u64::from_le_bytes(crate::random::bytes()))
    });
    *IDENTITY
}
