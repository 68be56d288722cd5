//! Handles, and the shared objects behind them.
//!
//! An object lives while the program holds a handle to it, or while another object or an operation uses
//! it. It keeps its number for all that time, so a callback can be given a handle that has been freed.

use std::marker::PhantomData;
use std::num::NonZeroU64;
use std::ops::Deref;
use std::sync::{Arc, Weak};

use crate::slots::Slots;
use crate::{Error, Result, constants};

/// A number that the program has given, which may be null or not valid.
pub struct Handle<T>(u32, PhantomData<fn() -> T>);

/// A kind of shared object.
pub trait Kind: Sized + Send + Sync + 'static {
    const NOUN: &str;
    const NULL: u32;
    /// The error class for a handle that is not valid.
    const CLASS: i32;

    fn slots() -> &'static Slots<Entry<Self>>;

    fn predefined(_number: u32) -> Option<&'static Object<Self>> {
        None
    }

    /// An object may get the handle of a freed one that had the same fingerprint.
    fn fingerprint(&self) -> Option<NonZeroU64> {
        None
    }
}

pub struct Object<T: Kind> {
    number: u32,
    value: T,
}

pub struct Entry<T: Kind> {
    object: Weak<Object<T>>,
    /// The object and the number of handles to it that the program holds, if there are any.
    held: Option<(Arc<Object<T>>, usize)>,
}

/// Keeps an object alive. A predefined one costs no counting.
pub enum Ref<T: Kind> {
    Predefined(&'static Object<T>),
    Created(Arc<Object<T>>),
}

impl<T> Handle<T> {
    #[inline]
    pub const fn new(number: u32) -> Self {
        Self(number, PhantomData)
    }

    #[inline]
    pub fn number(self) -> u32 {
        self.0
    }
}

impl<T: Kind> Handle<T> {
    pub(crate) const NULL: Self = Self::new(T::NULL);

    #[inline(always)]
    pub fn get(self) -> Result<Ref<T>> {
        T::predefined(self.0).map_or_else(|| self.get_created(), |it| Ok(Ref::Predefined(it)))
    }

    #[inline(never)]
    fn get_created(self) -> Result<Ref<T>> {
        let object = T::slots().find(self.0).and_then(|entry| entry.object.upgrade());
        object.map(Ref::Created).ok_or_else(|| invalid(T::CLASS, T::NOUN, self.0))
    }

    /// The object, unless the handle is null.
    pub(crate) fn optional(self) -> Result<Option<Ref<T>>> {
        (self.0 != T::NULL).then(|| self.get()).transpose()
    }

    /// Gives the program's handle up, and makes it null. If it is the last, `before` runs first, and may refuse.
    pub(crate) fn free(&mut self, before: impl FnOnce(&Ref<T>) -> Result<()>) -> Result<()> {
        let object = self.get()?;
        let entry = || T::slots().find(self.0);
        let holds = entry().map(|entry| entry.held.as_ref().map_or(0, |(_, holds)| *holds));
        match holds {
            // Freeing an object again does no harm while something else keeps it alive, and programs do it.
            Some(0 | 2..) => {}
            Some(1) | None => before(&object)?,
        }
        if let Some(mut entry) = entry() {
            entry.held.take_if(|(_, holds)| {
                *holds -= 1;
                *holds == 0
            });
        }
        *self = Self::NULL;
        Ok(())
    }
}

/// The error for a number that stands for no object of its kind.
#[cold]
pub(crate) fn invalid(class: i32, noun: &str, number: u32) -> Error {
    if let (constants::COMM_WORLD | constants::COMM_SELF, Err(error)) =
        (number, crate::environment::check_running())
    {
        return error;
    }
    match constants::handle_name(number) {
        Some(name) => Error::new(class, format_args!("the {noun} is {name}")),
        None => Error::new(class, format_args!("the {noun} is not valid; it may have been freed")),
    }
}

impl<T> Clone for Handle<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Handle<T> {}

impl<T: Kind> Object<T> {
    pub(crate) const fn predefined(number: u32, value: T) -> Self {
        Self { number, value }
    }
}

impl<T: Kind> Drop for Object<T> {
    fn drop(&mut self) {
        T::slots().find(self.number).map(|entry| entry.remove());
    }
}

impl<T: Kind> Ref<T> {
    pub(crate) fn new(value: T) -> Result<Self> {
        let mut made = None;
        T::slots().occupy(value.fingerprint(), |number| {
            let object = made.insert(Arc::new(Object { number, value }));
            Entry { object: Arc::downgrade(object), held: None }
        })?;
        Ok(Self::Created(made.expect("it has been inserted")))
    }

    /// A handle for the program, which must free it.
    pub(crate) fn hold(&self) -> Handle<T> {
        if let Self::Created(object) = self {
            let mut entry = T::slots().find(object.number).expect("the object is alive");
            entry.held.get_or_insert_with(|| (object.clone(), 0)).1 += 1;
        }
        self.handle()
    }

    /// Its handle, for as long as this lives.
    #[inline]
    pub(crate) fn handle(&self) -> Handle<T> {
        Handle::new(self.object().number)
    }

    pub(crate) fn is(&self, other: &Self) -> bool {
        std::ptr::eq(self.object(), other.object())
    }

    /// Refuses to free a predefined object.
    pub(crate) fn check_created(&self) -> Result<()> {
        let name = constants::handle_name(self.object().number);
        name.map_or(Ok(()), |name| {
            Err(Error::new(T::CLASS, format_args!("{name} cannot be freed")))
        })
    }

    #[inline(always)]
    fn object(&self) -> &Object<T> {
        match self {
            Self::Predefined(object) => object,
            Self::Created(object) => object,
        }
    }
}

/// Makes an object, and gives the program a handle to it.
pub(crate) fn create<T: Kind>(value: T) -> Result<Handle<T>> {
    Ok(Ref::new(value)?.hold())
}

impl<T: Kind> Clone for Ref<T> {
    #[inline]
    fn clone(&self) -> Self {
        match self {
            Self::Predefined(object) => Self::Predefined(object),
            Self::Created(object) => Self::Created(object.clone()),
        }
    }
}

impl<T: Kind> Deref for Ref<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        &self.object().value
    }
}

/// The items of [`Kind`] that every kind has.
macro_rules! kind {
    ($type:ty, $noun:literal, $tag:ident, $null:ident, $class:ident) => {
        const NOUN: &str = $noun;
        const NULL: u32 = $crate::constants::$null as u32;
        const CLASS: i32 = $crate::constants::$class;

        fn slots() -> &'static $crate::slots::Slots<$crate::handle::Entry<Self>> {
            static SLOTS: $crate::slots::Slots<$crate::handle::Entry<$type>> =
                $crate::slots::Slots::new($crate::slots::Tag::$tag);
            &SLOTS
        }
    };
}

pub(crate) use kind;
