//! The start and the end of a collective, and the check of its signature.

use super::Engine;
use crate::core::comm::Call;
use crate::error::{self, Error, Result};
use crate::wire::{Lane, Reason, SCHEMA_ADVICE, Signature};

impl Engine {
    /// Starts a collective and returns its number.
    #[inline(always)]
    pub(crate) fn begin(&mut self, id: u64, lane: Lane, call: &Call) -> Result<u64> {
        self.membership.check_running()?;
        let comm = self.comms.usable(id)?;
        let (number, foreigner) = (comm.calls(lane).next(), comm.foreigner());
        let begun = comm.calls_mut(lane).begin(call);
        if begun.is_ok() {
            comm.hold();
        }
        if let Some(theirs) =
            begun.inspect_err(|error| self.collective_failed(id, number, error))?
        {
            self.disagree(id, number, *theirs);
        }
        if let Some(foreigner) = foreigner {
            self.check_type(id, lane, number, foreigner);
        }
        if lane == Lane::Recovery {
            self.shutdown.note_recovery();
            self.membership.remind_of_losses(&mut self.outbox);
        }
        self.running_collectives += 1;
        self.progress += 1;
        Ok(number)
    }

    /// Fails the communicator if a peer has called something else. `with_data` says that the
    /// signature came on a message.
    pub(super) fn check_signature(
        &mut self,
        id: u64,
        number: u64,
        theirs: (usize, Signature),
        with_data: bool,
    ) {
        if self.comms.get_mut(id).is_some_and(|comm| {
            !comm.calls_mut(Lane::Collective).check(number, theirs.0, &theirs.1, with_data)
        }) {
            self.disagree(id, number, theirs);
        }
    }

    #[cold]
    pub(super) fn disagree(&mut self, id: u64, number: u64, theirs: (usize, Signature)) {
        if let Some(message) = self.comms[id].disagreement(number, theirs, &self.names) {
            self.revoke_from(id, number, Reason::Mismatch(message));
        }
    }

    /// Gives a collective's signature, and makes sure that a peer has the texts behind it.
    #[cold]
    pub(super) fn introduce(&mut self, peer: usize, id: u64, number: u64) -> Option<Signature> {
        let calls = self.comms.get(id)?.calls(Lane::Collective);
        let (call, &signature) = calls.call(number).zip(calls.signature(number))?;
        self.outbox.define(peer, signature.what, || call.text());
        self.outbox.define(peer, signature.site, || call.site.marker());
        Some(signature)
    }

    /// Fails a collective whose type a member may define differently.
    #[cold]
    fn check_type(&mut self, id: u64, lane: Lane, number: u64, foreigner: usize) {
        let comm = &self.comms[id];
        let call = comm.calls(lane).call(number).expect("it has just begun");
        if let Some(kind) = call.kind.as_ref().filter(|kind| !self.names.is_standard(kind)) {
            let [one, other] = [self.roster.rank.min(foreigner), self.roster.rank.max(foreigner)];
            let message = format!(
                "{} on {} at {}: rank {one} and rank {other} have {kind} from different executables. {SCHEMA_ADVICE}",
                call.name,
                comm.group().name,
                call.place()
            );
            self.revoke_from(id, number, Reason::Mismatch(message));
        }
    }

    /// Ends a collective. If it failed, so does the communicator, and the error names the call.
    #[inline(always)]
    pub(crate) fn end(
        &mut self,
        id: u64,
        lane: Lane,
        number: u64,
        error: Option<&Error>,
    ) -> Result<()> {
        self.running_collectives -= 1;
        self.progress += 1;
        let Some(comm) = self.comms.get_mut(id) else { return error.cloned().map_or(Ok(()), Err) };
        if lane == Lane::Recovery
            || error.is_some()
            || comm.failure_for(lane, Some(number)).is_some()
        {
            return self.end_unusually(id, lane, number, error);
        }
        comm.calls_mut(lane).end(number);
        self.comms.release(id);
        Ok(())
    }

    /// Ends an agreement, or a collective that has failed.
    #[cold]
    fn end_unusually(
        &mut self,
        id: u64,
        lane: Lane,
        number: u64,
        error: Option<&Error>,
    ) -> Result<()> {
        let has_failed = lane != Lane::Recovery || error.is_some();
        let result = if has_failed { Err(self.end_badly(id, lane, number, error)) } else { Ok(()) };
        self.comms[id].calls_mut(lane).end(number);
        if lane == Lane::Recovery {
            self.discard(id, lane, |label, _| label.tag == number);
        }
        self.comms.release(id);
        result
    }

    #[cold]
    fn end_badly(&mut self, id: u64, lane: Lane, number: u64, error: Option<&Error>) -> Error {
        let comm = &self.comms[id];
        let failure = || Some(comm.failure_for(lane, Some(number))?.0.clone().into());
        let error = error.cloned().or_else(failure).expect("it has failed");
        let call = comm.calls(lane).call(number).expect("it is running");
        let name = format!("{call} on {} at {}", comm.group().name, call.place());
        if lane == Lane::Collective {
            if matches!(error, Error::Finished { .. }) {
                self.shutdown.note_unmet(|| {
                    format!("ranks disagree about collective {}, {name}: {error}", number + 1)
                });
            }
            self.collective_failed(id, number, &error);
        } else if matches!(error, Error::Mismatch { .. }) {
            self.shutdown.note_mismatch(Some(error.to_string()));
        }
        if matches!(error, Error::Mismatch { .. }) { error } else { error::during(error, name) }
    }

    #[cold]
    fn collective_failed(&mut self, id: u64, number: u64, error: &Error) {
        let reason = match error.clone() {
            _ if self.membership.is_halted() => return,
            Error::Lost { rank, message } => Reason::Lost(rank, message.to_string()),
            Error::Finished { rank, message } => Reason::Finished(rank, message.to_string()),
            Error::Mismatch { message } => Reason::Mismatch(message.to_string()),
            error => {
                let (number, rank) = (number + 1, self.roster.rank);
                Reason::Revoked(
                    rank,
                    format!("collective {number} failed on {}: {error}", self.roster.name(rank)),
                )
            }
        };
        self.revoke_from(id, number, reason);
    }
}
