//! Collectives of one round, in which a rank sends what it has and then receives. They run on the
//! caller's thread, and go on as a task only if a message is not there within a moment.

use rankwire_runtime::{Begun, Call};

use crate::team::Team;
use crate::{Algorithm, Comm, Payload, Request, Result};

pub(crate) struct Exchange<'a, 'comm> {
    begun: &'a mut Begun<'comm>,
    pub rank: usize,
    pub size: usize,
}

impl Comm {
    /// Begins a collective that [`Comm::choose`] has seen. The trace will name `algorithm`.
    #[inline(always)]
    pub(crate) fn exchange<T>(
        &mut self,
        call: &Call,
        algorithm: Algorithm,
        run: impl FnOnce(Exchange) -> Request<T>,
    ) -> Request<T> {
        let (rank, size) = (self.rank(), self.size());
        self.inner.begin(call, |begun| {
            begun.note_algorithm(|| algorithm.name());
            run(Exchange { begun, rank, size })
        })
    }
}

impl Exchange<'_, '_> {
    #[inline(always)]
    pub(crate) fn send(&mut self, to: usize, data: &impl Payload) {
        self.begun.send(to, data);
    }

    /// Sends each other rank its part, starting after this one so that not everyone turns to rank 0 first.
    #[inline(always)]
    pub(crate) fn send_each<'p, P: Payload>(&mut self, part: impl Fn(usize) -> &'p P) {
        let mut to = self.rank;
        for _ in 1..self.size {
            to = if to + 1 == self.size { 0 } else { to + 1 };
            self.begun.send(to, part(to));
        }
    }

    /// Ends with no receive.
    #[inline(always)]
    pub(crate) fn end<T: Send + 'static>(self, output: T) -> Request<T> {
        self.begun.end(|| Ok(output))
    }

    /// Ends with what `finish` makes of one rank's message.
    #[inline(always)]
    pub(crate) fn recv<P: Payload, T: Send + 'static>(
        self,
        from: usize,
        finish: impl FnOnce(P) -> Result<T> + Send + 'static,
    ) -> Request<T> {
        match self.begun.try_recv(from) {
            Some(data) => self.begun.end(|| finish(data)),
            None => self
                .begun
                .continue_in(async move |round| finish(round.open(round.recv_later(from).await?)?)),
        }
    }

    /// Ends with what `finish` makes of the messages of all, with `mine` in its place among them. They go into
    /// `parts`, which must be empty.
    #[inline(always)]
    pub(crate) fn recv_from_all<P: Payload, T: Send + 'static>(
        self,
        mine: P,
        mut parts: Vec<P>,
        finish: impl FnOnce(Vec<P>) -> T + Send + 'static,
    ) -> Request<T> {
        let mut mine = Some(mine);
        for from in 0..self.size {
            match if from == self.rank { mine.take() } else { self.begun.try_recv(from) } {
                Some(part) => parts.push(part),
                None => {
                    return self.begun.continue_in(async move |round| {
                        let open = |parcel| round.open(parcel);
                        Team::all(&round).recv_rest(mine, parts, open).await.map(finish)
                    });
                }
            }
        }
        self.begun.end(|| Ok(finish(parts)))
    }
}
