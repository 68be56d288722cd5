//! Collectives of one round, in which a rank sends what it has and then receives. They run on the
//! caller's thread, and go on as a task only if a message is not there within a moment.

use rankwire_runtime::{Begun, Call};

use crate::team::Team;
use crate::{Algorithm, Comm, FromPayload, Payload, Request, Result};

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
        self.begun.end(|| output)
    }

    /// Ends with no receive, and with this rank's own data. Any copy is made with no lock held.
    #[inline(always)]
    pub(crate) fn keep<P: FromPayload>(self, data: P::Payload) -> Request<P> {
        self.begun.end(|| P::from_payload(data))
    }

    /// Ends with one rank's message.
    #[inline(always)]
    pub(crate) fn recv<P: FromPayload>(self, from: usize) -> Request<P> {
        self.recv_checked(from, P::check, P::from_payload)
    }

    /// Ends with what `finish` makes of one rank's message, unless that fails the `check`.
    #[inline(always)]
    pub(crate) fn recv_checked<P: Payload, T: Send + 'static>(
        self,
        from: usize,
        check: impl FnOnce(&P) -> Result<()> + Send + 'static,
        finish: impl FnOnce(P) -> T + Send + 'static,
    ) -> Request<T> {
        let Some(data) = self.begun.try_recv(from) else {
            return self.begun.continue_in(async move |round| {
                let data = round.open(round.recv_later(from).await?)?;
                check(&data).map(|()| finish(data))
            });
        };
        check(&data).unwrap_or_else(|error| self.begun.fail(error));
        self.begun.end(|| finish(data))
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
        self.begun.end(|| finish(parts))
    }
}
