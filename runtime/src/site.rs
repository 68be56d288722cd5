//! Where the user made a call.
#![allow(unsafe_code)]

use std::fmt;
use std::panic::Location;
use std::sync::OnceLock;

/// A place in Rust source, or the return address of a call from another language.
///
/// Every operation carries one, so it is one word: the address of a `Location`, which is even, or twice a
/// return address plus one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Site(usize);

/// Describes return addresses.
pub struct Locator {
    /// A text that is quick to make, and that another rank can turn into the line later.
    pub marker: fn(usize) -> String,
    /// The file and the line. It may take long.
    pub line: fn(usize) -> String,
}

static LOCATOR: OnceLock<&Locator> = OnceLock::new();

impl Site {
    /// The place from which the calling function was called, if that tracks its caller.
    #[inline(always)]
    #[track_caller]
    pub fn caller() -> Self {
        Self(std::ptr::from_ref(Location::caller()).expose_provenance())
    }

    /// The call that returns to an address.
    #[inline(always)]
    pub fn returning_to(address: usize) -> Self {
        Self(address << 1 | 1)
    }

    /// Says how this process describes return addresses. Only the first call counts.
    pub fn set_locator(locator: &'static Locator) {
        LOCATOR.get_or_init(|| locator);
    }

    /// A number that no other site of this process has.
    #[inline(always)]
    pub fn id(self) -> usize {
        self.0
    }

    /// What to tell a peer of it while nothing has gone wrong.
    pub fn marker(self) -> String {
        self.describe(|locator| locator.marker)
    }

    fn describe(self, how: fn(&Locator) -> fn(usize) -> String) -> String {
        if self.0 & 1 == 1 {
            let address = self.0 >> 1;
            return LOCATOR.get().map_or(format!("{address:#x}"), |locator| how(locator)(address));
        }
        // SAFETY: an even site comes from `caller`, and so from a reference that lives for ever.
        let location = unsafe { &*std::ptr::with_exposed_provenance::<Location>(self.0) };
        format!("{}:{}", location.file(), location.line())
    }
}

/// As `src/main.rs:12`.
impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.describe(|locator| locator.line))
    }
}
