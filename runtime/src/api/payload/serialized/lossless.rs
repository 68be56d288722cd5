//! Stands between a value and MessagePack's serialiser, so that no value is read back as another.
//!
//! MessagePack writes `Some(x)` as `x`, and both `None` and `()` as nil, so `Some(None)` is refused. A unit struct
//! is written as nil too, since an untagged enum would take its usual empty array for a sequence.

use serde::ser::{self, Error as _, Serialize, Serializer};

/// A value that is serialised in this way.
pub(super) struct Lossless<'a, V: ?Sized> {
    value: &'a V,
    is_in_some: bool,
}

pub(super) fn lossless<V: ?Sized>(value: &V) -> Lossless<'_, V> {
    Lossless { value, is_in_some: false }
}

impl<V: Serialize + ?Sized> Serialize for Lossless<'_, V> {
    fn serialize<S: Serializer>(&self, inner: S) -> Result<S::Ok, S::Error> {
        self.value.serialize(Adapter { inner, is_in_some: self.is_in_some })
    }
}

struct Adapter<S> {
    inner: S,
    is_in_some: bool,
}

macro_rules! scalars {
    ($($method:ident($type:ty))*) => {$(
        #[inline]
        fn $method(self, value: $type) -> Result<S::Ok, S::Error> {
            self.inner.$method(value)
        }
    )*};
}

macro_rules! containers {
    ($($items:ident = $method:ident($($name:ident: $type:ty),*);)*) => {$(
        type $items = Items<S::$items>;

        #[inline]
        fn $method(self, $($name: $type),*) -> Result<Self::$items, S::Error> {
            self.inner.$method($($name),*).map(Items)
        }
    )*};
}

type Name = &'static str;

impl<S: Serializer> Serializer for Adapter<S> {
    type Ok = S::Ok;
    type Error = S::Error;

    scalars! {
        serialize_bool(bool) serialize_char(char) serialize_str(&str) serialize_bytes(&[u8])
        serialize_i8(i8) serialize_i16(i16) serialize_i32(i32) serialize_i64(i64) serialize_i128(i128)
        serialize_u8(u8) serialize_u16(u16) serialize_u32(u32) serialize_u64(u64) serialize_u128(u128)
        serialize_f32(f32) serialize_f64(f64)
    }

    containers! {
        SerializeSeq = serialize_seq(len: Option<usize>);
        SerializeTuple = serialize_tuple(len: usize);
        SerializeMap = serialize_map(len: Option<usize>);
        SerializeStruct = serialize_struct(name: Name, len: usize);
        SerializeTupleStruct = serialize_tuple_struct(name: Name, len: usize);
        SerializeStructVariant = serialize_struct_variant(name: Name, index: u32, variant: Name, len: usize);
        SerializeTupleVariant = serialize_tuple_variant(name: Name, index: u32, variant: Name, len: usize);
    }

    fn serialize_unit(self) -> Result<S::Ok, S::Error> {
        if self.is_in_some {
            return Err(S::Error::custom(
                "it holds a Some of None, of (), of a unit struct or of a null, which would arrive as None; use an enum there",
            ));
        }
        self.inner.serialize_unit()
    }

    fn serialize_none(self) -> Result<S::Ok, S::Error> {
        self.serialize_unit()
    }

    fn serialize_unit_struct(self, _: Name) -> Result<S::Ok, S::Error> {
        self.serialize_unit()
    }

    fn serialize_unit_variant(
        self,
        name: Name,
        index: u32,
        variant: Name,
    ) -> Result<S::Ok, S::Error> {
        self.inner.serialize_unit_variant(name, index, variant)
    }

    fn serialize_some<V: Serialize + ?Sized>(self, value: &V) -> Result<S::Ok, S::Error> {
        self.inner.serialize_some(&Lossless { value, is_in_some: true })
    }

    fn serialize_newtype_struct<V: Serialize + ?Sized>(
        self,
        name: Name,
        value: &V,
    ) -> Result<S::Ok, S::Error> {
        self.inner.serialize_newtype_struct(name, &Lossless { value, is_in_some: self.is_in_some })
    }

    fn serialize_newtype_variant<V: Serialize + ?Sized>(
        self,
        name: Name,
        index: u32,
        variant: Name,
        value: &V,
    ) -> Result<S::Ok, S::Error> {
        self.inner.serialize_newtype_variant(name, index, variant, &lossless(value))
    }

    fn is_human_readable(&self) -> bool {
        self.inner.is_human_readable()
    }
}

/// The items of a sequence, a map or a struct.
struct Items<C>(C);

macro_rules! items {
    ($($container:ident: $($method:ident($($name:ident)?))*;)*) => {$(
        impl<C: ser::$container> ser::$container for Items<C> {
            type Ok = C::Ok;
            type Error = C::Error;

            $(fn $method<V: Serialize + ?Sized>(&mut self, $($name: Name,)? item: &V) -> Result<(), C::Error> {
                self.0.$method($($name,)? &lossless(item))
            })*

            fn end(self) -> Result<C::Ok, C::Error> {
                self.0.end()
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
    SerializeStruct: serialize_field(name);
    SerializeStructVariant: serialize_field(name);
}
