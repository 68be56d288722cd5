//! How a payload's type is told to its receiver.

use std::any::type_name;
use std::collections::BTreeMap;
use std::fmt;

use parking_lot::Mutex;

use crate::error::{self, Error};

/// What to do when a type may differ between two executables.
pub(crate) const SCHEMA_ADVICE: &str = "Its fields may differ there. Run one executable on all \
    ranks, or, if they define the type alike, give all the same name in RANKWIRE_SCHEMA or \
    Config::schema";

/// Whether the type of this name is the same in every executable: it is made of numbers, the
/// standard containers and Rankwire's own types, which change only with the wire's version.
pub(crate) fn is_standard(name: &str) -> bool {
    const CRATES: [&str; 8] =
        ["core", "alloc", "std", "rend", "half", "num_complex", "rankwire", "rankwire_workloads"];
    let paths = name.split(|c: char| !(c.is_alphanumeric() || c == '_' || c == ':'));
    paths.filter_map(|path| path.split_once("::")).all(|(root, _)| CRATES.contains(&root))
}

/// The most bytes of a [packed](Kind::packed) message. It passes whatever the user's limit on messages is.
pub const LONGEST_PACK: usize = 16 << 20;

/// Bits of a fingerprint that lie above those of any type's size.
#[cfg(feature = "serde")]
const SERIALIZED: u64 = 1 << 63;
#[cfg(feature = "ndarray")]
const AXES: u64 = 1 << 56;

/// A payload's type, identified by a fingerprint of its name, size and alignment.
#[derive(Clone, Copy, Debug)]
pub struct Kind {
    pub(crate) fingerprint: u64,
    /// `None` if it has not been looked up, since most receivers know it.
    name: Option<&'static Name>,
}

#[derive(Debug)]
enum Name {
    Known(fn(&mut fmt::Formatter<'_>) -> fmt::Result),
    Told(&'static str),
    Custom(&'static str),
}

/// The names of the types that peers have sent to receives of any type. Each is kept once, for good.
static TOLD: Mutex<BTreeMap<&str, &Name>> = Mutex::new(BTreeMap::new());

impl PartialEq for Kind {
    fn eq(&self, other: &Self) -> bool {
        self.fingerprint == other.fingerprint
    }
}

impl Kind {
    /// The type of a buffer of `T`.
    #[inline(always)]
    pub fn buffer<T>() -> Self {
        let name = Some(const { &Name::Known(|f| f.write_str(type_name::<T>())) });
        Self { fingerprint: fingerprint::<T>(type_name::<T>(), false), name }
    }

    /// The type of what the collectives make up themselves, such as several parts in one message.
    pub fn packed() -> Self {
        struct Packed;
        Self::buffer::<Packed>()
    }

    pub(crate) fn value<V: rkyv::Archive>() -> Self {
        let name = Some(const { &Name::Known(|f| write!(f, "Value<{}>", type_name::<V>())) });
        Self { fingerprint: fingerprint::<V::Archived>(type_name::<V>(), true), name }
    }

    #[cfg(feature = "serde")]
    pub(crate) fn serialized<V>() -> Self {
        let name = Some(const { &Name::Known(|f| write!(f, "Serialized<{}>", type_name::<V>())) });
        // How a `V` lies in memory does not matter to serde.
        Self { fingerprint: fingerprint::<()>(type_name::<V>(), true) ^ SERIALIZED, name }
    }

    #[cfg(feature = "ndarray")]
    pub(crate) fn array<T, D: ndarray::Dimension>() -> Self {
        let name = const {
            &Name::Known(|f| match D::NDIM {
                Some(axes) => write!(f, "Array{axes}<{}>", type_name::<T>()),
                None => write!(f, "ArrayD<{}>", type_name::<T>()),
            })
        };
        let axes = D::NDIM.map_or(1, |axes| axes as u64 + 2);
        Self { fingerprint: Self::buffer::<T>().fingerprint ^ (axes * AXES), name: Some(name) }
    }

    #[inline]
    pub(crate) fn untold(fingerprint: u64) -> Self {
        Self { fingerprint, name: None }
    }

    pub(crate) fn is_untold(&self) -> bool {
        self.name.is_none()
    }

    /// What a message's head carries of it.
    #[inline(always)]
    pub fn fingerprint(&self) -> u64 {
        self.fingerprint
    }

    /// A type that the layer above names and checks by itself. Its name is kept for good.
    pub fn custom(fingerprint: u64, name: String) -> Self {
        Self { fingerprint, name: Some(Box::leak(Box::new(Name::Custom(name.leak())))) }
    }

    /// Bytes of any custom type.
    pub const UNCHECKED: Self = Self { fingerprint: 1, name: Some(&Name::Custom("bytes")) };

    /// The type of the others' parts of a collective in which this rank's own has this one.
    pub fn of_peers(self) -> Self {
        if let Some(Name::Custom(_)) = self.name { Self::UNCHECKED } else { self }
    }

    pub(crate) fn told(fingerprint: u64, text: &str) -> Self {
        let mut told = TOLD.lock();
        let name = told.get(text).copied().unwrap_or_else(|| {
            let text = &*text.to_owned().leak();
            *told.entry(text).or_insert(Box::leak(Box::new(Name::Told(text))))
        });
        Self { fingerprint, name: Some(name) }
    }

    /// The error for `what`, which has this type, being asked for as `expected`.
    pub(crate) fn is_not(&self, expected: &Self, what: impl fmt::Display) -> Error {
        let (sent, expected) = (self.to_string(), expected.to_string());
        error::wrong_type(if sent == expected {
            format!("{what} holds a {sent} of another executable. {SCHEMA_ADVICE}")
        } else {
            format!("{what} holds {sent}, not {expected}")
        })
    }
}

/// The compiler works it out, since the name is a constant.
#[inline(always)]
fn fingerprint<T>(name: &str, archived: bool) -> u64 {
    let layout = (size_of::<T>() as u64) << 8 | u64::from(align_of::<T>().ilog2()) << 1;
    xxhash_rust::xxh3::xxh3_64(name.as_bytes()) ^ (layout | u64::from(archived))
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name {
            Some(Name::Known(write)) => write(f),
            Some(Name::Told(name) | Name::Custom(name)) => f.write_str(name),
            None => f.write_str("unknown"),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn only_numbers_and_their_standard_containers_are_the_same_everywhere() {
        assert!(is_standard(type_name::<[f64; 3]>()));
        assert!(is_standard(type_name::<HashMap<String, (Option<u8>, Vec<Box<[char]>>)>>()));
        assert!(!is_standard(type_name::<Kind>()));
        assert!(!is_standard(type_name::<(u8, Vec<[Kind; 2]>)>()));
    }
}
