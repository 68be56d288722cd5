//! Feeds a busy rank arbitrary bytes from a peer. It may fail, but must not panic.

use super::Simulation;
use crate::SendMode;
use crate::core::Call;
use crate::link::sim::Packet;
use crate::memory::{Bytes, Stride, lend_sink};
use crate::payload::{Buffer, Carried, Kind, Raw, Value};
use crate::settings::Settings;
use crate::wire::{
    Class, Digest, Frame, Head, Lane, MAX_HEAD, Pattern, Permit, Reason, Signal, Signature, Waits,
};

/// Divides an input into pieces, after each of which the engine runs.
const CUT: u8 = 0xfd;

/// Rank 0 of three, with all kinds of operations waiting, gets `input` from ranks 1 and 2. A piece
/// that starts as JSON does is wrapped as a signal; any other is part of the stream of frames.
pub fn feed_hostile(input: &[u8]) {
    let mut settings = Settings::default();
    (settings.limits.budget, settings.limits.max_message) = (1000, 1000);
    let (simulation, mut worlds) = Simulation::new(0, &[0, 1, 1], &settings);
    let world = &mut worlds[0];
    let _forming = world.reserve();
    let _sends = [0; 3].map(|tag| {
        world.send(1, tag, Buffer::from(vec![0_u8; 600]).into_parcel(), SendMode::Synchronous)
    });
    let _into_slice = lend_sink(&mut [0; 8], Stride::DENSE, |sink| {
        world.recv_into(
            Some(2),
            Some(3),
            Kind::buffer::<u8>(),
            (Some(sink), 8),
            crate::Site::caller(),
        )
    });
    let _receives =
        (world.recv::<Buffer<u32>>(Some(1), None), world.recv::<Value<Vec<String>>>(None, Some(1)));
    let mut raw = world.recv::<Raw>(Some(2), Some(0));
    let _waits = (world.probe(None, Some(2)), world.watch(vec![2]));
    let _collective = world.collective(Lane::Collective, Call::new("wait"), |round| async move {
        round.recv(1).await
    });

    let mut _finish = None;
    for (number, piece) in input.split(|&byte| byte == CUT).enumerate() {
        let from = 1 + number % 2;
        let deliver = |packet| simulation.network.lock().inboxes[0].push((from, packet));
        match piece {
            [] => simulation.tick(),
            b"r" => raw = world.recv(None, None),
            b"f" => _finish = Some(simulation.endpoint(0).finish()),
            [b'{' | b'"', ..] => {
                let head = Head { class: Class::Signal, len: piece.len(), ..Head::default() };
                deliver(Packet::Loan(head, Bytes::from_vec(piece.to_vec())));
            }
            _ => deliver(Packet::Stream(piece.to_vec())),
        }
        while simulation.step(0) {}
        simulation.endpoint(0).rank.lock().waits();
    }
    drop(raw);
}

/// One well-formed piece of each kind, to start from.
pub fn sample_inputs() -> Vec<Vec<u8>> {
    let (comm, lane, tag, signature) = (
        0,
        Lane::Collective,
        Some(0),
        Some(Signature { what: 1, root: 2, count: 3, key: 4, site: 5 }),
    );
    let signals = [
        Signal::Define { fingerprint: 1, text: "bcast\n\nf64".into() },
        Signal::Want([None, tag].map(|tag| (Pattern { comm, lane: Lane::Direct, tag }, 1)).into()),
        Signal::WantNothing,
        Signal::Forgotten,
        Signal::Never { comm, lane: Lane::Direct, tag: None },
        Signal::Waiting { comm, reply_to: 1, lane, tag, signature },
        Signal::Never { comm, lane, tag },
        Signal::Revoke { comm, from: 1, reason: Reason::Lost(2, "died".into()) },
        Signal::Digest(Digest {
            group: 0,
            calls: 1,
            checksum: 2,
            last: "barrier()".into(),
            failed: false,
            is_cut_short: false,
        }),
        Signal::Lost { rank: 2, cause: "died".into(), exited: false },
        Signal::Abort { rank: 1, status: 3 },
        Signal::Ping,
        Signal::Stall(Some(Waits { stalled_ms: Some(1), ..Waits::default() })),
        Signal::Fin { unsent: Vec::new() },
        Signal::FinAck { mismatch: None },
        Signal::Done { mismatch: None, unmet: None },
        Signal::Release { mismatch: None },
    ];
    let heads = [
        Head { len: 8, ..Head::default() },
        Head { lane, signature, seq: 1, ..Head::default() },
        Head { comm: 1, ..Head::default() },
        Frame::credit(900).head,
        Head {
            len: 8,
            tag: 3,
            kind: Kind::buffer::<u8>().fingerprint,
            is_chunked: true,
            ..Head::default()
        },
        Head {
            len: 8,
            seq: 1,
            is_chunked: true,
            is_synchronous: true,
            permit: Permit::Tag,
            ..Head::default()
        },
        Head::chunk(0, 0, 4),
        Head::chunk(0, 4, 4),
        Head { class: Class::Abort, ..Head::default() },
        Head { class: Class::Matched, ..Head::default() },
        Head { class: Class::Refused, seq: 1, ..Head::default() },
    ];
    let frames = heads.map(|head| {
        [head.encode(&mut [0; MAX_HEAD]), &vec![7; if head.is_chunked { 0 } else { head.len }]]
            .concat()
    });
    let signals =
        signals.iter().map(|signal| serde_json::to_vec(signal).expect("it has only text keys"));
    signals.chain(frames).chain([vec![], b"r".to_vec(), b"f".to_vec()]).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn mangled_frames_in_any_order_never_panic_a_rank() {
        let samples = sample_inputs();
        for seed in 0..2000 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let mut input = (0..12)
                .map(|_| rng.choice(&samples).unwrap().clone())
                .collect::<Vec<_>>()
                .join(&CUT);
            for _ in 0..rng.usize(..20) {
                let at = rng.usize(..input.len());
                input[at] = if input[at].is_ascii_digit() {
                    rng.u8(b'0'..=b'9')
                } else if input[at] < 8 {
                    rng.u8(..) >> rng.u8(..8)
                } else {
                    input[at]
                };
            }
            assert!(std::panic::catch_unwind(|| feed_hostile(&input)).is_ok(), "seed {seed}");
        }
    }
}
