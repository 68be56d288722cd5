//! Collectives. Each checks its arguments, packs what it sends, and starts an algorithm of `rankwire`'s. What
//! it returns is a future that unpacks the result, so one function is both the blocking and the nonblocking form.
//!
//! Arguments are checked before the collective gets its number, and a result that does not fit is an
//! error of this rank alone. Either way the communicator goes on working.

mod kernels;
mod movement;
mod neighborhood;
mod operator;
mod parts;
mod piecewise;
mod reduction;

use std::pin::Pin;
use std::task::{Context, Poll, ready};

pub use movement::*;
pub use neighborhood::*;
pub use operator::{Op, Operator, UserFunction, op_commutative, op_create, op_free};
use parts::Parts;
pub use parts::{Blocks, Partition, Types};
use rankwire::Request;
use rankwire_runtime::Call;
use rankwire_runtime::payload::{Kind, Untyped};
pub use reduction::*;

use crate::communicator::Comm;
use crate::datatype::{Buffer, Loan};
use crate::{Caller, Result, constants, environment, request};

/// A collective that has started.
pub struct Collective {
    incoming: Incoming,
    target: Target,
    /// This rank's part for itself and its place, if they differ in type or size and so must be checked.
    own: Option<Box<(Buffer, Buffer)>>,
    comm: Comm,
}

/// The request of an algorithm, by the shape of its result.
enum Incoming {
    Barrier(Request<()>),
    /// It has the buffers, and unpacks the result by itself.
    Pieces(Request<()>, Loan<piecewise::Ends>),
    One(Request<Untyped>),
    OneIfRoot(Request<Option<Untyped>>),
    Many(Request<Vec<Untyped>>),
    ManyIfRoot(Request<Option<Vec<Untyped>>>),
}

/// Where a result goes.
enum Target {
    Nowhere,
    /// From the root, which may have sent less than fits.
    Part(Buffer),
    /// From the root, which must have sent just as much.
    Broadcast(Buffer),
    /// A reduction's result, after so many bytes.
    Reduced(Buffer, usize),
    /// One part from each peer, except from this rank itself.
    Parts(Parts, Option<usize>),
}

/// This rank's part in a collective that has a root.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Root,
    /// With the root's rank as the runtime numbers it.
    Leaf(usize),
    /// It is in the root's group of an intercommunicator.
    Idle,
}

impl Collective {
    #[inline(always)]
    fn new(comm: &Comm, incoming: Incoming, target: Target) -> Self {
        Self { incoming, target, own: None, comm: comm.clone() }
    }

    /// Copies this rank's own part while the others travel.
    #[inline(always)]
    fn keeping(mut self, own: Option<(Buffer, Buffer)>) -> Self {
        own.iter().for_each(|(from, to)| from.copy_to(to));
        self.own = own
            .filter(|(from, to)| from.len() > to.len() || !from.datatype().is(to.datatype()))
            .map(Box::new);
        self
    }

    #[inline(always)]
    fn deliver(&self, parts: &[Untyped]) -> Result<()> {
        let mut first_error = None;
        // A part that does not fit does not keep the later ones out.
        for (place, part) in parts.iter().enumerate() {
            self.target.unpack(place, 0, &part.bytes);
            if let Err(error) = self.target.check(place, (part.kind, part.bytes.len()), &self.comm)
            {
                first_error.get_or_insert(error);
            }
        }
        first_error.map_or(Ok(()), Err)
    }

    fn check_own(&self) -> Result<()> {
        self.own.as_deref().map_or(Ok(()), |(from, to)| from.check_copy(to))
    }
}

impl Target {
    #[inline(always)]
    fn unpack(&self, part: usize, offset: usize, piece: &[u8]) {
        match self {
            Self::Part(buffer) | Self::Broadcast(buffer) => buffer.unpack(offset, piece),
            Self::Reduced(buffer, skipped) => {
                buffer.unpack(offset, piece.get(*skipped..).unwrap_or_default())
            }
            Self::Parts(places, own) if *own != Some(part) => {
                places.get(part).unpack(offset, piece)
            }
            Self::Parts(..) | Self::Nowhere => {}
        }
    }

    /// Checks the type and the length of a part that has been unpacked.
    #[inline(always)]
    fn check(&self, part: usize, (kind, len): (Kind, usize), comm: &Comm) -> Result<()> {
        let (messages, from_root) = (comm.messages()?, || "the root's data".to_owned());
        match self {
            Self::Part(buffer) => buffer.check_message((kind, len), messages, from_root)?,
            Self::Broadcast(buffer) => {
                buffer.check_message((kind, len), messages, from_root)?;
                ensure!(
                    len == buffer.len() || !environment::checks_types(),
                    ERR_OTHER,
                    "the root has sent {len} bytes, but this rank expects {}. They were sent as {}",
                    buffer.len(),
                    messages.name_of(kind)
                );
            }
            Self::Reduced(buffer, skipped) => {
                ensure!(
                    skipped + buffer.len() <= len,
                    ERR_NOT_SAME,
                    "the other group has reduced fewer elements"
                );
            }
            Self::Parts(places, own) if *own != Some(part) => {
                places.get(part).check_message((kind, len), messages, || format!("part {part}"))?;
            }
            Self::Parts(..) | Self::Nowhere => {}
        }
        Ok(())
    }
}

impl Future for Collective {
    type Output = Result<()>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        let (one, many);
        let parts = match &mut self.incoming {
            Incoming::Barrier(request) => {
                ready!(Pin::new(request).poll(cx))?;
                request::deliver_forgotten();
                return Poll::Ready(Ok(()));
            }
            Incoming::Pieces(request, loan) => {
                ready!(Pin::new(request).poll(cx))?;
                let checked = loan.share().with(|ends| {
                    let mut arrivals = ends.arrivals.iter();
                    arrivals.try_for_each(|&(part, kind, len)| {
                        ends.target.check(part, (kind, len), &self.comm)
                    })
                });
                return Poll::Ready(checked.unwrap_or(Ok(())).and(self.check_own()));
            }
            Incoming::One(request) => {
                one = Some(ready!(Pin::new(request).poll(cx))?);
                one.as_slice()
            }
            Incoming::OneIfRoot(request) => {
                one = ready!(Pin::new(request).poll(cx))?;
                one.as_slice()
            }
            Incoming::Many(request) => {
                many = ready!(Pin::new(request).poll(cx))?;
                &many[..]
            }
            Incoming::ManyIfRoot(request) => {
                many = ready!(Pin::new(request).poll(cx))?.unwrap_or_default();
                &many[..]
            }
        };
        Poll::Ready(self.deliver(parts).and_then(|()| self.check_own()))
    }
}

/// This rank's role, and the call as all members must make it. Only some members of an intercommunicator
/// know the root, so there it is not compared.
#[inline(always)]
fn rooted(caller: Caller, root: i32, comm: &Comm) -> Result<(Role, Call)> {
    let role = match root {
        constants::ROOT if comm.is_inter() => Role::Root,
        constants::PROC_NULL if comm.is_inter() => Role::Idle,
        _ if !comm.is_inter() && root == comm.rank() as i32 => Role::Root,
        _ => Role::Leaf(comm.peer(root).map_err(|error| error.with_code(constants::ERR_ROOT))?),
    };
    Ok((role, Call { root: (!comm.is_inter()).then_some(root as usize), ..caller.collective() }))
}

/// Refuses one buffer for both the data and the result, which the standard forbids.
#[inline(always)]
fn check_apart(send: &Buffer, recv: &Buffer) -> Result<()> {
    ensure!(
        !(send.starts_like(recv) && environment::is_strict()),
        ERR_BUFFER,
        "the send buffer is the receive buffer; pass MPI_IN_PLACE instead"
    );
    Ok(())
}

/// The length of an array that has an entry for each peer.
pub fn peers(comm: &Comm) -> usize {
    comm.peers().len()
}

/// The same for an array that only the root must give.
pub fn peers_of_root(comm: &Comm, root: i32) -> usize {
    let own = if comm.is_inter() { constants::ROOT } else { comm.rank() as i32 };
    if root == own { peers(comm) } else { 0 }
}

/// The length of an array that has an entry for each member of this rank's group.
pub fn members(comm: &Comm) -> usize {
    comm.members().len()
}
