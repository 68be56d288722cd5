//! The operators of reductions.

use std::sync::Arc;

use rankwire::untyped::{Kernel, SharedKernel};

use super::kernels;
use crate::constants::*;
use crate::datatype::Datatype;
use crate::handle::{Kind, Object, Ref, create, kind};
use crate::{Handle, Result};

pub type Op = Ref<Operator>;

/// `right = left op right`, for the packed data of some elements of a datatype.
pub type UserFunction = Box<dyn Fn(&Datatype, &[u8], &mut [u8]) + Send + Sync>;

pub struct Operator {
    /// `None` if it is predefined.
    function: Option<UserFunction>,
    commutes: bool,
}

/// A function of the program's is given at most this many elements at a time.
const MOST_ELEMENTS: usize = 1 << 16;

impl Kind for Operator {
    kind!(Operator, "operator", Op, OP_NULL, ERR_OP);

    #[inline(always)]
    fn predefined(number: u32) -> Option<&'static Object<Self>> {
        macro_rules! among {
            ($($handle:ident),*) => {
                match number {
                    $($handle => {
                        static OBJECT: Object<Operator> =
                            Object::predefined($handle, Operator { function: None, commutes: $handle < REPLACE });
                        Some(&OBJECT)
                    })*
                    _ => None,
                }
            };
        }
        among!(
            SUM, MIN, MAX, PROD, BAND, BOR, BXOR, LAND, LOR, LXOR, MINLOC, MAXLOC, REPLACE, NO_OP
        )
    }
}

impl Op {
    #[inline(always)]
    pub(super) fn is_users(&self) -> bool {
        self.function.is_some()
    }

    #[inline(always)]
    pub(super) fn name(&self) -> &'static str {
        let users = if self.commutes { "user operator" } else { "ordered user operator" };
        handle_name(self.handle().number()).unwrap_or(users)
    }

    /// What applies it to the packed data of a datatype.
    #[inline(always)]
    pub(super) fn kernel(&self, datatype: &Datatype) -> Result<SharedKernel> {
        if self.is_users() {
            return Ok(SharedKernel::Counted(Arc::new(Applied(self.clone(), datatype.clone()))));
        }
        let kernel =
            datatype.element().and_then(|element| kernels::find(self.handle().number(), element));
        kernel.map(SharedKernel::Static).ok_or_else(|| {
            let name = datatype.element().and_then(|element| handle_name(element.handle));
            error!(
                ERR_OP,
                "{} cannot reduce {}",
                self.name(),
                name.unwrap_or("a datatype of mixed types")
            )
        })
    }
}

/// An operator of the program's, with its datatype.
struct Applied(Op, Datatype);

impl Kernel for Applied {
    fn layout(&self) -> (usize, usize) {
        (self.1.size().max(1), 1)
    }

    fn commutes(&self) -> bool {
        self.0.commutes
    }

    fn is_exact(&self) -> bool {
        false
    }

    fn for_link(&self) -> Option<Box<dyn Kernel>> {
        None
    }

    fn combine(&self, out: &mut [u8], left: &[u8], right: &[u8]) {
        let (function, step) = (
            self.0.function.as_ref().expect("it is the program's"),
            self.layout().0 * MOST_ELEMENTS,
        );
        out.copy_from_slice(right);
        left.chunks(step)
            .zip(out.chunks_mut(step))
            .for_each(|(left, out)| function(&self.1, left, out));
    }

    fn absorb(&self, left: &mut [u8], right: &[u8]) {
        let before = left.to_vec();
        self.combine(left, &before, right);
    }
}

pub fn op_create(function: UserFunction, commutes: bool) -> Result<Handle<Operator>> {
    create(Operator { function: Some(function), commutes })
}

pub fn op_commutative(op: &Op) -> Result<bool> {
    Ok(op.commutes)
}

pub fn op_free(op: &mut Handle<Operator>) -> Result<()> {
    op.free(Ref::check_created)
}
