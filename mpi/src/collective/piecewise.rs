//! Lends a collective's buffers to an algorithm that packs and unpacks them piece by piece.

use std::ops::Range;
use std::sync::Arc;

use rankwire::untyped::piecewise::Buffers;
use rankwire_runtime::memory::Pool;
use rankwire_runtime::payload::{Kind, Untyped};

use super::{Collective, Incoming, Parts, Target};
use crate::communicator::Comm;
use crate::datatype::{Lent, Loan};
use crate::{Caller, Result};

pub(super) struct Ends {
    caller: Caller,
    send: Input,
    /// Where the pieces go, with the type and the length of each part that has come.
    pub target: Target,
    pub arrivals: Vec<(usize, Kind, usize)>,
}

/// What a rank sends.
pub(super) enum Input {
    Lent(Parts),
    /// The result will overwrite the program's buffer before all of that has been sent.
    Copied(Vec<Untyped>),
}

pub(super) struct Borrowed(Arc<Lent<Ends>>);

#[inline(never)]
pub(super) fn start(
    caller: Caller,
    comm: &Comm,
    (send, target): (Input, Target),
    algorithm: impl FnOnce(&mut rankwire::Comm, Borrowed) -> rankwire::Request<()>,
) -> Result<Collective> {
    let loan = Loan::new(Ends { caller, send, target, arrivals: Vec::new() });
    let request = algorithm(&mut *comm.collectives()?, Borrowed(loan.share()));
    Ok(Collective::new(comm, Incoming::Pieces(request, loan), Target::Nowhere))
}

impl Buffers for Borrowed {
    fn pack(&self, part: usize, bytes: Range<usize>, pool: &Pool) -> rankwire::Result<Untyped> {
        let packed = self.0.with(|Ends { caller, send, .. }| {
            let part = match send {
                Input::Lent(parts) => parts.get(part),
                Input::Copied(parts) => {
                    let Untyped { kind, bytes: whole } = &parts[part];
                    return Ok(Untyped {
                        kind: *kind,
                        bytes: whole.slice(bytes.start..bytes.end.min(whole.len())),
                    });
                }
            };
            let pack = |offset, piece: &mut [u8]| part.pack(bytes.start + offset, piece);
            let bytes = pool.outgoing(bytes.end.min(part.len()) - bytes.start, 1, pack)?;
            Ok(Untyped { kind: part.datatype().sent_by(*caller), bytes })
        });
        packed.unwrap_or_else(|| {
            Err(rankwire_runtime::error::closed("the collective has been abandoned"))
        })
    }

    fn unpack(&self, part: usize, offset: usize, piece: Untyped) {
        self.0.with(|Ends { target, arrivals, .. }| {
            target.unpack(part, offset, &piece.bytes);
            match arrivals.last_mut() {
                Some((_, _, len)) if offset > 0 => *len += piece.bytes.len(),
                _ => arrivals.push((part, piece.kind, piece.bytes.len())),
            }
        });
    }
}
