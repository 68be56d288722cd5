//! Datatypes: which bytes of a buffer a message holds, and what they mean.

mod arrays;
mod buffer;
mod constructors;
mod external;
mod fortran;
mod inquiry;
mod layout;
mod loan;
mod matching;
mod pack;
mod predefined;
mod signature;
mod typemap;

use std::num::NonZeroU64;
use std::sync::OnceLock;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

pub use arrays::*;
pub use buffer::{Buffer, Triple};
pub use constructors::*;
pub use external::*;
pub use fortran::*;
pub use inquiry::*;
pub(crate) use layout::Runs;
pub(crate) use loan::{Lent, Loan};
pub use pack::*;
use parking_lot::Mutex;
pub(crate) use predefined::{Class, Element, Number};
use typemap::Typemap;

use crate::caching::Attributes;
use crate::handle::{Kind, Object, Ref, kind};
use crate::{Handle, Result};

pub type Datatype = Ref<Type>;

pub struct Type {
    map: Typemap,
    /// The predefined type that it consists of, if there is only one.
    element: Option<Element>,
    /// How it was made, unless it is predefined.
    recipe: Option<Recipe>,
    is_committed: AtomicBool,
    pattern: OnceLock<matching::Pattern>,
    reduced: OnceLock<rankwire_runtime::payload::Kind>,
    name: Mutex<Vec<u8>>,
    pub(crate) attributes: Attributes,
}

/// A constructor and its arguments, as `MPI_Type_get_contents` gives them.
struct Recipe {
    combiner: i32,
    integers: Vec<i64>,
    addresses: Vec<i64>,
    types: Vec<Datatype>,
}

impl Kind for Type {
    kind!(Type, "datatype", Datatype, DATATYPE_NULL, ERR_TYPE);

    #[inline(always)]
    fn predefined(number: u32) -> Option<&'static Object<Self>> {
        predefined::find(number)
    }

    /// Programs free a datatype, make it again, and go on with a copy of the old handle. That works on other
    /// MPIs, which give the new one the same handle.
    fn fingerprint(&self) -> Option<NonZeroU64> {
        NonZeroU64::new(self.map.fingerprint())
    }
}

impl Type {
    fn new(map: Typemap, element: Option<Element>, recipe: Option<Recipe>) -> Self {
        Self {
            map,
            element,
            is_committed: recipe.is_none().into(),
            recipe,
            pattern: OnceLock::new(),
            reduced: OnceLock::new(),
            name: Mutex::default(),
            attributes: Attributes::default(),
        }
    }

    /// The bytes of data in one element.
    #[inline(always)]
    pub(crate) fn size(&self) -> usize {
        self.map.layout.size()
    }

    /// The distance from one element to the next.
    #[inline(always)]
    pub(crate) fn extent(&self) -> isize {
        self.map.extent()
    }

    #[inline(always)]
    pub(crate) fn element(&self) -> Option<Element> {
        self.element
    }

    /// Where so many elements begin, and how many bytes they reach over with their gaps and padding.
    pub(crate) fn span(&self, count: usize) -> (isize, usize) {
        let (data, last) = (self.map.data(), (count.max(1) - 1) as isize * self.extent());
        let bounds = [data.start, data.end, self.map.lb(), self.map.ub()];
        let (first, end) = (bounds.into_iter().min(), bounds.into_iter().max());
        let (first, end) = (first.unwrap_or(0) + last.min(0), end.unwrap_or(0) + last.max(0));
        (first, end.abs_diff(first))
    }

    /// How many predefined elements so many bytes of a message hold, if they end between two.
    pub(crate) fn elements_in(&self, bytes: usize) -> Option<usize> {
        self.map.signature.elements_in(bytes)
    }

    /// The reverse of that.
    pub(crate) fn bytes_of(&self, elements: usize) -> usize {
        self.map.signature.bytes_of(elements)
    }

    #[inline(always)]
    pub(crate) fn check_committed(&self) -> Result<()> {
        ensure!(
            self.is_committed.load(Relaxed),
            ERR_TYPE,
            "the datatype needs MPI_Type_commit first"
        );
        Ok(())
    }
}

pub fn type_commit(datatype: &mut Handle<Type>) -> Result<()> {
    datatype.get()?.is_committed.store(true, Relaxed);
    Ok(())
}

pub fn type_free(datatype: &mut Handle<Type>) -> Result<()> {
    datatype.free(|datatype| {
        datatype.check_created()?;
        datatype.attributes.delete_all(datatype.handle().number())
    })
}
