//! The predefined datatypes.

use std::sync::LazyLock;

use super::Type;
use super::typemap::Typemap;
use crate::constants::*;
use crate::edge::long_double;
use crate::handle::Object;

/// A type that is not made of others.
pub(crate) struct Basic {
    pub handle: u32,
    pub class: Class,
    pub number: Number,
    /// The bytes of one number, of which a complex type has two.
    pub width: usize,
    /// The same in the representation external32.
    pub external_width: usize,
}

/// The standard's groups of types, which decide the operators that apply.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Class {
    Integer,
    Real,
    Complex,
    Logical,
    Byte,
    Packed,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Number {
    Signed,
    Unsigned,
    Float,
    LongDouble,
}

/// A predefined type, as operators see it.
#[derive(Clone, Copy)]
pub(crate) struct Element {
    pub handle: u32,
    pub value: &'static Basic,
    /// The second half of a pair.
    pub location: Option<&'static Basic>,
}

impl Basic {
    pub(crate) fn size(&self) -> usize {
        self.width * self.numbers()
    }

    pub(crate) fn numbers(&self) -> usize {
        if self.class == Class::Complex { 2 } else { 1 }
    }

    pub(crate) fn name(&self) -> &'static str {
        handle_name(self.handle).expect("it is predefined")
    }
}

impl Element {
    pub(crate) fn size(self) -> usize {
        self.value.size() + self.location.map_or(0, Basic::size)
    }
}

macro_rules! basic_types {
    ($($class:ident $number:ident $width:expr, $external:literal: $($handle:ident),*;)*) => {
        &[$($(Basic {
            handle: $handle,
            class: Class::$class,
            number: $number,
            width: $width,
            external_width: $external,
        },)*)*]
    };
}

pub(super) static BASIC: &[Basic] = {
    use Number::*;
    const PLAIN: Number = if std::ffi::c_char::MIN == 0 { Unsigned } else { Signed };
    basic_types! {
        Integer PLAIN 1, 1: CHAR, CHARACTER;
        Integer Signed 1, 1: SIGNED_CHAR, INT8_T, INTEGER1;
        Integer Signed 2, 2: SHORT, INT16_T, INTEGER2;
        Integer Signed 4, 4: INT, INT32_T, INTEGER, INTEGER4;
        Integer Signed 8, 4: LONG;
        Integer Signed 8, 8: LONG_LONG, INT64_T, INTEGER8, AINT, COUNT, OFFSET;
        Integer Signed 16, 16: INTEGER16;
        Integer Unsigned 1, 1: UNSIGNED_CHAR, UINT8_T;
        Integer Unsigned 2, 2: UNSIGNED_SHORT, UINT16_T;
        Integer Unsigned 4, 2: WCHAR;
        Integer Unsigned 4, 4: UNSIGNED, UINT32_T;
        Integer Unsigned 8, 4: UNSIGNED_LONG;
        Integer Unsigned 8, 8: UNSIGNED_LONG_LONG, UINT64_T;
        Real Float 2, 2: REAL2;
        Real Float 4, 4: FLOAT, REAL, REAL4;
        Real Float 8, 8: DOUBLE, DOUBLE_PRECISION, REAL8;
        Real Float 16, 16: REAL16;
        Real LongDouble long_double::SIZE, 16: LONG_DOUBLE;
        Complex Float 2, 2: COMPLEX4;
        Complex Float 4, 4: C_FLOAT_COMPLEX, CXX_FLOAT_COMPLEX, COMPLEX, COMPLEX8;
        Complex Float 8, 8: C_DOUBLE_COMPLEX, CXX_DOUBLE_COMPLEX, DOUBLE_COMPLEX, COMPLEX16;
        Complex Float 16, 16: COMPLEX32;
        Complex LongDouble long_double::SIZE, 16: C_LONG_DOUBLE_COMPLEX, CXX_LONG_DOUBLE_COMPLEX;
        Logical Unsigned 1, 1: C_BOOL, CXX_BOOL, LOGICAL1;
        Logical Unsigned 2, 2: LOGICAL2;
        Logical Unsigned 4, 4: LOGICAL, LOGICAL4;
        Logical Unsigned 8, 8: LOGICAL8;
        Logical Unsigned 16, 16: LOGICAL16;
        Byte Unsigned 1, 1: BYTE;
        Packed Unsigned 1, 1: PACKED;
    }
};

/// Each is a C struct of a value and a location.
const PAIRS: [[u32; 3]; 11] = [
    [FLOAT_INT, FLOAT, INT],
    [DOUBLE_INT, DOUBLE, INT],
    [LONG_INT, LONG, INT],
    [TWO_INT, INT, INT],
    [SHORT_INT, SHORT, INT],
    [LONG_DOUBLE_INT, LONG_DOUBLE, INT],
    [TWO_REAL, REAL, REAL],
    [TWO_DOUBLE_PRECISION, DOUBLE_PRECISION, DOUBLE_PRECISION],
    [TWO_INTEGER, INTEGER, INTEGER],
    [TWO_COMPLEX, COMPLEX, COMPLEX],
    [TWO_DOUBLE_COMPLEX, DOUBLE_COMPLEX, DOUBLE_COMPLEX],
];

/// The standard ABI keeps this many handles for datatypes, from the null one on.
const HANDLES: u32 = 256;

#[inline(always)]
pub(super) fn find(handle: u32) -> Option<&'static Object<Type>> {
    static ALL: LazyLock<[Option<&Object<Type>>; HANDLES as usize]> = LazyLock::new(|| {
        std::array::from_fn(|index| {
            let handle = DATATYPE_NULL + index as u32;
            Some(&*Box::leak(Box::new(Object::predefined(handle, make(handle)?))))
        })
    });
    *ALL.get(handle.wrapping_sub(DATATYPE_NULL) as usize)?
}

fn make(handle: u32) -> Option<Type> {
    let basic = |handle| BASIC.iter().find(|basic| basic.handle == handle);
    let (map, element) = match PAIRS.iter().find(|pair| pair[0] == handle) {
        Some(&[_, value, location]) => {
            let (value, location) = (basic(value)?, basic(location)?);
            let second = Typemap::basic(location)
                .shift(value.size().next_multiple_of(location.width) as isize);
            let map = Typemap::join([Ok(Typemap::basic(value)), second]).and_then(Typemap::pad);
            (map.ok()?, Some(Element { handle, value, location: Some(location) }))
        }
        None if [LB, UB].contains(&handle) => (Typemap::marker(handle == UB), None),
        None => (
            Typemap::basic(basic(handle)?),
            Some(Element { handle, value: basic(handle)?, location: None }),
        ),
    };
    let made = Type::new(map, element, None);
    made.name.lock().extend(handle_name(handle)?.bytes());
    Some(made)
}
