//! Attributes, which programs cache on communicators and datatypes.
//!
//! Their callbacks may make MPI calls, so they run with no lock held.

use std::sync::atomic::AtomicI32;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;

use crate::communicator::Comm;
use crate::constants::*;
use crate::datatype::Datatype;
use crate::edge::Facts;
use crate::handle::{Kind, Ref, create, kind};
use crate::{Handle, Result, environment};

/// Both are given an object's handle, the keyval, its state and the attribute.
pub type Copier = Box<dyn Fn(u32, i32, usize, usize) -> Result<Option<usize>> + Send + Sync>;
pub type Deleter = Box<dyn Fn(u32, i32, usize, usize) -> Result<()> + Send + Sync>;

type Keyval = Ref<Key>;

pub struct Key {
    owner: Owner,
    copy: Copier,
    delete: Deleter,
    state: usize,
}

#[derive(Clone, Copy, PartialEq)]
enum Owner {
    Comm,
    Datatype,
}

impl Kind for Key {
    kind!(Key, "keyval", Keyval, KEYVAL_INVALID, ERR_KEYVAL);
}

/// In the order in which they were set.
#[derive(Default)]
pub(crate) struct Attributes(Mutex<Vec<(Keyval, usize)>>);

impl Owner {
    fn keyval(self, keyval: i32) -> Result<Keyval> {
        ensure!(
            !(TAG_UB..=WIN_MODEL).contains(&keyval),
            ERR_KEYVAL,
            "a predefined attribute cannot be used in this way"
        );
        let keyval = Handle::<Key>::new(keyval as u32).get()?;
        ensure!(keyval.owner == self, ERR_KEYVAL, "the keyval is for another kind of object");
        Ok(keyval)
    }
}

impl Keyval {
    fn number(&self) -> i32 {
        self.handle().number() as i32
    }
}

impl Attributes {
    fn get(&self, keyval: &Keyval) -> Option<usize> {
        self.0.lock().iter().find(|(key, _)| key.is(keyval)).map(|&(_, value)| value)
    }

    fn set(&self, object: u32, keyval: Keyval, value: usize) -> Result<()> {
        self.delete(object, &keyval)?;
        self.0.lock().push((keyval, value));
        Ok(())
    }

    /// An attribute whose callback fails stays.
    fn delete(&self, object: u32, keyval: &Keyval) -> Result<()> {
        let Some(value) = self.get(keyval) else { return Ok(()) };
        (keyval.delete)(object, keyval.number(), keyval.state, value)?;
        self.0.lock().retain(|(key, _)| !key.is(keyval));
        Ok(())
    }

    /// The latest goes first.
    pub(crate) fn delete_all(&self, object: u32) -> Result<()> {
        std::iter::from_fn(|| self.0.lock().last().cloned())
            .try_for_each(|(keyval, _)| self.delete(object, &keyval))
    }

    /// Gives the duplicate of an object the attributes that their callbacks copy.
    pub(crate) fn copy(&self, object: u32, to: &Self, duplicate: u32) -> Result<()> {
        let all = self.0.lock().clone();
        let copied = all.into_iter().try_for_each(|(keyval, value)| {
            let copy = (keyval.copy)(object, keyval.number(), keyval.state, value)?;
            to.0.lock().extend(copy.map(|copy| (keyval, copy)));
            Ok(())
        });
        // The first error is the one that counts.
        copied.inspect_err(|_| drop(to.delete_all(duplicate)))
    }
}

macro_rules! functions {
    ($($object:ident: $create:ident, $free:ident, $set:ident, $delete:ident;)*) => {$(
        pub fn $create(copy: Copier, delete: Deleter, state: usize) -> Result<i32> {
            Ok(create(Key { owner: Owner::$object, copy, delete, state })?.number() as i32)
        }

        pub fn $free(keyval: &mut i32) -> Result<()> {
            Owner::$object.keyval(*keyval)?.handle().free(|_| Ok(()))?;
            *keyval = KEYVAL_INVALID;
            Ok(())
        }

        pub fn $set(object: &$object, keyval: i32, value: usize) -> Result<()> {
            object.attributes.set(object.handle().number(), Owner::$object.keyval(keyval)?, value)
        }

        pub fn $delete(object: &$object, keyval: i32) -> Result<()> {
            object.attributes.delete(object.handle().number(), &Owner::$object.keyval(keyval)?)
        }
    )*};
}

functions! {
    Comm: comm_create_keyval, comm_free_keyval, comm_set_attr, comm_delete_attr;
    Datatype: type_create_keyval, type_free_keyval, type_set_attr, type_delete_attr;
}

pub fn type_get_attr(datatype: &Datatype, keyval: i32) -> Result<(Option<usize>, bool)> {
    let value = datatype.attributes.get(&Owner::Datatype.keyval(keyval)?);
    Ok((value, value.is_some()))
}

/// A predefined attribute is the address of an integer. Every communicator has them, as on other MPIs.
pub fn comm_get_attr(facts: &Facts, comm: &Comm, keyval: i32) -> Result<(Option<usize>, bool)> {
    static INTEGERS: [AtomicI32; (UNIVERSE_SIZE - TAG_UB) as usize] =
        [const { AtomicI32::new(0) }; _];
    let publish = |integer| {
        let place = &INTEGERS[(keyval - TAG_UB) as usize];
        place.store(integer, Relaxed);
        Some(place.as_ptr().expose_provenance())
    };
    let value = match keyval {
        TAG_UB => publish(i32::MAX),
        IO => publish(ANY_SOURCE),
        HOST => publish(facts.proc_null),
        WTIME_IS_GLOBAL => publish(0),
        APPNUM => publish(environment::program_number()),
        LASTUSEDCODE => publish(environment::last_error_code()),
        UNIVERSE_SIZE => None,
        _ => comm.attributes.get(&Owner::Comm.keyval(keyval)?),
    };
    Ok((value, value.is_some()))
}
