//! Deals out a stream that only rank 0 can read, in rounds of one block for each rank.
//!
//! A round is two scatters, of the text and of its positions, and an allreduce that says whether
//! another round follows. Every rank takes part in the allreduce, so rank 0 cannot read more than a
//! round ahead of the slowest rank.

use rankwire::op::Max;
use rankwire::{Buffer, Comm, Element, Request};

/// A part of a stream that one rank can process by itself. `P` says where in the stream it lies.
pub struct Block<P: Element> {
    pub text: Buffer<u8>,
    pub positions: Buffer<P>,
}

/// Cuts a stream into blocks, on rank 0.
pub trait Source {
    type Position: Element;
    type Error;

    /// Reads the next block. After the end of the stream, its text is empty.
    fn next(&mut self, comm: &Comm) -> Result<Block<Self::Position>, Self::Error>;

    /// Whether all further blocks would be empty.
    fn has_ended(&self) -> bool;
}

/// A round that has started. Every rank awaits [`block`](Self::block) once, and then
/// [`finish`](Self::finish).
pub struct Round<P: Element> {
    text: Request<Buffer<u8>>,
    positions: Request<Buffer<P>>,
    more: Request<u8>,
}

impl<P: Element> Round<P> {
    /// Reads a block for each rank and starts to send them. Rank 0 passes the source, and the other
    /// ranks pass `None`.
    ///
    /// If the source fails, only rank 0 gets the error. The other ranks wait for their blocks until
    /// the caller revokes `comm`.
    pub fn start<S: Source<Position = P>>(
        comm: &mut Comm,
        mut source: Option<&mut S>,
    ) -> Result<Self, S::Error> {
        let blocks = source.as_mut().map(|source| {
            let blocks =
                (0..comm.size()).map(|_| source.next(comm).map(|it| (it.text, it.positions)));
            blocks.collect::<Result<(Vec<_>, Vec<_>), _>>()
        });
        let (texts, positions) = blocks.transpose()?.unzip();
        let more = source.is_some_and(|source| !source.has_ended());
        Ok(Self {
            text: comm.scatter(0, texts),
            positions: comm.scatter(0, positions),
            more: comm.allreduce_one(u8::from(more), Max),
        })
    }

    /// Waits for this rank's block.
    pub async fn block(&mut self) -> rankwire::Result<Block<P>> {
        Ok(Block { text: (&mut self.text).await?, positions: (&mut self.positions).await? })
    }

    /// Waits until every rank has started this round. Returns whether another round follows.
    pub async fn finish(self) -> rankwire::Result<bool> {
        Ok(self.more.await? == 1)
    }
}
