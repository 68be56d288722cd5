//! Feeds a busy engine arbitrary bytes from a peer. It may fail, but must not panic.

use super::Simulation;
use crate::bootstrap::control::Waits;
use crate::core::engine::Call;
use crate::error::Reason;
use crate::link::Event;
use crate::memory::{Bytes, Pool};
use crate::payload::{Buffer, Carried, Raw, Value};
use crate::settings::Settings;
use crate::wire::{Assembler, Class, Digest, Frame, Head, Lane, MAX_HEAD, Signal, Signature};

/// Divides an input into pieces, after each of which the engine runs.
const CUT: u8 = 0xfd;

/// Rank 0 of three, with all kinds of operations waiting, gets `input` from ranks 1 and 2. A piece
/// that starts as JSON does is wrapped as a signal; any other is part of the stream of frames.
pub fn feed_hostile(input: &[u8]) {
    let mut settings = Settings::default();
    settings.limits.budget = 1000;
    let (simulation, worlds) = Simulation::new(0, &[0, 1, 1], &settings);
    let world = &worlds[0];
    let _forming = world.reserve();
    let _sends = [0; 3].map(|tag| world.send(1, tag, Buffer::from(vec![0_u8; 600]).into_parcel()));
    let _receives =
        (world.recv::<Buffer<u32>>(Some(1), None), world.recv::<Value<Vec<String>>>(None, Some(1)));
    let mut raw = world.recv::<Raw>(Some(2), Some(0));
    let _waits = (world.probe(None, Some(2)), world.watch(vec![2]));
    let _collective = world.collective(Lane::Collective, Call::new("wait"), |round| async move {
        round.recv(1).await
    });

    let mut streams = [0; 2].map(|_| Assembler::new(Pool::new(0), 0));
    let mut _finish = None;
    for (number, piece) in input.split(|&byte| byte == CUT).enumerate() {
        let from = 1 + number % 2;
        let mut deliver =
            |frame| simulation.network.lock().inboxes[0].push(Event::Frame(from, frame));
        match piece {
            [] => simulation.tick(),
            b"r" => raw = world.recv(None, None),
            b"f" => _finish = Some(simulation.endpoint(0).finish()),
            [b'{' | b'"', ..] => deliver(Frame {
                head: Head { class: Class::Signal, len: piece.len(), ..Head::default() },
                body: Bytes::from_vec(piece.to_vec()),
            }),
            _ if streams[from - 1].feed(piece, &mut deliver).is_err() => break,
            _ => {}
        }
        while simulation.step(0) {}
        simulation.endpoint(0).shared.lock().engine.waits();
    }
    drop(raw);
}

/// One well-formed piece of each kind, to start from.
pub fn sample_inputs() -> Vec<Vec<u8>> {
    let (context, lane, tag, stamp) = (
        0,
        Lane::Collective,
        Some(0),
        Some(Signature { what: 1, root: 2, count: 3, key: 4, site: 5 }),
    );
    let signals = [
        Signal::Define { fingerprint: 1, text: "bcast\n\nf64".into() },
        Signal::Want { context, lane: Lane::Direct, seen: 1, tags: vec![None, tag] },
        Signal::Waiting { context, reply_to: 1, lane, tag, stamp },
        Signal::Never { context, lane, tag },
        Signal::Revoke { context, from: 1, reason: Reason::Lost(2, "died".into()) },
        Signal::Digest(Digest {
            group: 0,
            calls: 1,
            digest: 2,
            last: "barrier()".into(),
            failed: false,
            is_cut_short: false,
        }),
        Signal::Lost { rank: 2, cause: "died".into(), exited: false },
        Signal::Abort { rank: 1, status: 3 },
        Signal::Ping,
        Signal::Stall(Some(Waits { stalled_ms: Some(1), waits: Vec::new() })),
        Signal::StopSending { context, reply_to: 1 },
        Signal::FinalCount { context, count: 1 },
        Signal::Fin { unsent: Vec::new() },
        Signal::FinAck { mismatch: None },
        Signal::Done { mismatch: None, unmet: None },
        Signal::Release { mismatch: None },
    ];
    let heads = [
        Head { len: 8, ..Head::default() },
        Head { lane, stamp, seq: 1, ..Head::default() },
        Head { context: 1, ..Head::default() },
        Frame::credit(900).head,
    ];
    let frames = heads.map(|head| [head.encode(&mut [0; MAX_HEAD]), &vec![7; head.len]].concat());
    let signals = signals.iter().map(|signal| Frame::signal(signal).body.to_vec());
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
