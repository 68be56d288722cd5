//! Finds what MessagePack cannot tell apart. It writes `Some(x)` as `x`, and both `None` and `()` as nil, so
//! `Some(None)` would arrive as `None`.

use rmp_serde::encode::Error;
use serde::ser::{self, Error as _, Serialize};

type Checked = Result<(), Error>;

pub(super) fn check<V: Serialize + ?Sized>(value: &V) -> Checked {
    value.serialize(Walk { is_in_some: false })
}

/// A serialiser that writes nothing.
struct Walk {
    is_in_some: bool,
}

macro_rules! methods {
    ($output:ty = $result:expr => $($method:ident($($argument:ty),*))*) => {$(
        #[inline]
        fn $method(self, $(_: $argument),*) -> Result<$output, Error> {
            Ok($result)
        }
    )*};
}

impl ser::Serializer for Walk {
    type Ok = ();
    type Error = Error;
    type SerializeSeq = Items;
    type SerializeTuple = Items;
    type SerializeTupleStruct = Items;
    type SerializeTupleVariant = Items;
    type SerializeMap = Items;
    type SerializeStruct = Items;
    type SerializeStructVariant = Items;

    methods! { () = () =>
        serialize_bool(bool) serialize_char(char) serialize_str(&str) serialize_bytes(&[u8])
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64) serialize_i128(i128)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64) serialize_u128(u128)
        serialize_f32(f32) serialize_f64(f64)
        serialize_unit_struct(&'static str) serialize_unit_variant(&'static str, u32, &'static str)
    }

    methods! { Items = Items =>
        serialize_seq(Option<usize>) serialize_tuple(usize) serialize_map(Option<usize>)
        serialize_struct(&'static str, usize) serialize_tuple_struct(&'static str, usize)
        serialize_struct_variant(&'static str, u32, &'static str, usize)
        serialize_tuple_variant(&'static str, u32, &'static str, usize)
    }

    fn serialize_unit(self) -> Checked {
        if self.is_in_some {
            return Err(Error::custom(
                "it holds a Some of None, of () or of a null, which would arrive as None; use an enum there",
            ));
        }
        Ok(())
    }

    fn serialize_none(self) -> Checked {
        self.serialize_unit()
    }

    fn serialize_some<V: Serialize + ?Sized>(self, value: &V) -> Checked {
        value.serialize(Self { is_in_some: true })
    }

    fn serialize_newtype_struct<V: Serialize + ?Sized>(self, _: &str, value: &V) -> Checked {
        value.serialize(self)
    }

    fn serialize_newtype_variant<V: Serialize + ?Sized>(
        self,
        _: &str,
        _: u32,
        _: &str,
        value: &V,
    ) -> Checked {
        check(value)
    }
}

/// The items of a sequence, a map or a struct.
struct Items;

macro_rules! items {
    ($($container:ident: $($method:ident($($name:ty)?))*;)*) => {$(
        impl ser::$container for Items {
            type Ok = ();
            type Error = Error;

            $(fn $method<V: Serialize + ?Sized>(&mut self, $(_: $name,)? item: &V) -> Checked {
                check(item)
            })*

            fn end(self) -> Checked {
                Ok(())
            }
        }
    )*};
}

items! {
    SerializeSeq: serialize_element();
    SerializeTuple: serialize_element();
    SerializeTupleStruct: serialize_field();
    SerializeTupleVariant: serialize_field();
    SerializeMap: serialize_key() serialize_value();
    SerializeStruct: serialize_field(&'static str);
    SerializeStructVariant: serialize_field(&'static str);
}
