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
use crate::edge::Address;
use crate::{Caller, Error, Result, constants, environment, request};

/// A collective that has started. A short one usually ends then, and so is small.
pub struct Collective {
    rest: Option<Box<Rest>>,
    /// The first that has been found in what this rank has received.
    error: Option<Error>,
}

/// What is left to do.
struct Rest {
    incoming: Incoming,
    target: Target,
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

/// An algorithm's result, as the parts to unpack.
trait Output {
    fn parts(&self) -> &[Untyped];
}

impl Output for Untyped {
    #[inline(always)]
    fn parts(&self) -> &[Untyped] {
        std::slice::from_ref(self)
    }
}

impl Output for Vec<Untyped> {
    #[inline(always)]
    fn parts(&self) -> &[Untyped] {
        self
    }
}

impl<T: Output> Output for Option<T> {
    fn parts(&self) -> &[Untyped] {
        self.as_ref().map_or(&[], T::parts)
    }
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
    Neighbors(Parts),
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
        Self { rest: Some(Box::new(Rest { incoming, target, comm: comm.clone() })), error: None }
    }

    /// One whose algorithm may have ended as it started. `pending` says what its request is otherwise.
    #[inline(always)]
    fn of<T: Output>(
        comm: &Comm,
        mut request: Request<T>,
        pending: fn(Request<T>) -> Incoming,
        target: Target,
    ) -> Self {
        match request.take_ready() {
            Some(output) => Self { rest: None, error: target.deliver(output.parts(), comm).err() },
            None => Self::new(comm, pending(request), target),
        }
    }

    /// Copies this rank's own part while the others travel.
    #[inline(always)]
    fn keeping(mut self, own: Option<(Buffer, Buffer)>) -> Self {
        if let Some((from, to)) = own {
            from.copy_to(&to);
            self.error = self.error.or(from.check_copy(&to).err());
        }
        self
    }
}

impl Target {
    #[inline(always)]
    fn deliver(&self, parts: &[Untyped], comm: &Comm) -> Result<()> {
        let mut first_error = None;
        // A part that does not fit does not keep the later ones out.
        for (place, part) in parts.iter().enumerate() {
            self.unpack(place, 0, &part.bytes);
            if let Err(error) = self.check(place, (part.kind, part.bytes.len()), comm) {
                first_error.get_or_insert(error);
            }
        }
        first_error.map_or(Ok(()), Err)
    }

    #[inline(always)]
    fn unpack(&self, part: usize, offset: usize, piece: &[u8]) {
        match self {
            Self::Part(buffer) | Self::Broadcast(buffer) => buffer.unpack(offset, piece),
            Self::Reduced(buffer, skipped) => {
                buffer.unpack(offset, piece.get(*skipped..).unwrap_or_default())
            }
            Self::Parts(_, own) if *own == Some(part) => {}
            Self::Parts(places, _) | Self::Neighbors(places) => {
                places.get(part).unpack(offset, piece)
            }
            Self::Nowhere => {}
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
                    "the root has sent {len} bytes, but this rank expects {}. They were sent as {}. \
                     RANKWIRE_MPI_CHECK=off leaves the rest of the buffer as it is",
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
            Self::Parts(_, own) if *own == Some(part) => {}
            Self::Parts(places, _) | Self::Neighbors(places) => {
                let sender = if let Self::Parts(..) = self { "rank" } else { "neighbour" };
                places.get(part).check_message((kind, len), messages, || {
                    format!("the data from {sender} {part}")
                })?;
            }
            Self::Nowhere => {}
        }
        Ok(())
    }
}

impl Future for Collective {
    type Output = Result<()>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Result<()>> {
        if let Some(rest) = &mut self.rest {
            ready!(rest.poll(cx))?;
        }
        Poll::Ready(self.error.take().map_or(Ok(()), Err))
    }
}

impl Rest {
    #[inline(never)]
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Result<()>> {
        let Self { incoming, target, comm } = self;
        let deliver = |output: &dyn Output| target.deliver(output.parts(), comm);
        Poll::Ready(match incoming {
            Incoming::Barrier(request) => {
                ready!(Pin::new(request).poll(cx))?;
                request::deliver_forgotten();
                Ok(())
            }
            Incoming::Pieces(request, loan) => {
                ready!(Pin::new(request).poll(cx))?;
                let checked = loan.share().with(|ends| {
                    let mut arrivals = ends.arrivals.iter();
                    arrivals.try_for_each(|&(part, kind, len)| {
                        ends.target.check(part, (kind, len), comm)
                    })
                });
                checked.unwrap_or(Ok(()))
            }
            Incoming::One(request) => deliver(&ready!(Pin::new(request).poll(cx))?),
            Incoming::OneIfRoot(request) => deliver(&ready!(Pin::new(request).poll(cx))?),
            Incoming::Many(request) => deliver(&ready!(Pin::new(request).poll(cx))?),
            Incoming::ManyIfRoot(request) => deliver(&ready!(Pin::new(request).poll(cx))?),
        })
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

/// Whether a buffer is `MPI_IN_PLACE`, where that is allowed.
#[inline(always)]
fn is_in_place(buffer: Address, comm: &Comm) -> bool {
    buffer.is_in_place() && !comm.is_inter()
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
