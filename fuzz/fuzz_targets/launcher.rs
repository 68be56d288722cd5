//! The records between a launcher and its agents and ranks: what is read can be written back.
#![no_main]

#[allow(dead_code, reason = "only the decoder is used")]
#[path = "../../deploy/src/protocol.rs"]
mod protocol;

use rankwire_runtime::control::{self, Notice, Order, Wait, Waits};

fn round_trip<T: serde::Serialize + serde::de::DeserializeOwned>(mut input: &[u8]) {
    while let Ok(Some((head, body))) = protocol::decode::<T>(&mut input) {
        let bytes = protocol::encode(&head, body);
        assert_eq!(protocol::decode::<T>(&mut &bytes[..]).unwrap().unwrap().1, body);
    }
}

/// Well-formed records to start from, in the corpus that cargo-fuzz has made.
fn seed() {
    let wait = Wait { peers: vec![0, 2], near_miss: Some("tag 8".into()), ..Wait::default() };
    let samples = [
        control::encode(&Order::Roster { secret: "s".into(), infos: vec![7.into()] }),
        control::encode(&Order::Gone { rank: 1, cause: "died".into(), exited: true }),
        control::encode(&Notice::Waits(Waits {
            stalled_ms: Some(1),
            waits: vec![wait],
            ..Waits::default()
        })),
        control::encode(&Notice::Failed { message: "no".into(), after: Some(2) }),
        protocol::encode(&protocol::Up::Notice { rank: 3 }, b"body"),
    ];
    for (number, sample) in samples.into_iter().enumerate() {
        let path = format!("{}/corpus/launcher/sample-{number}", env!("CARGO_MANIFEST_DIR"));
        std::fs::write(path, sample).expect("run this through cargo fuzz");
    }
}

libfuzzer_sys::fuzz_target!(init: seed(), |input: &[u8]| {
    if let Ok(order) = control::decode::<Order>(input) {
        control::decode::<Order>(&control::encode(&order)).unwrap();
    }
    if let Ok(Notice::Waits(waits)) = control::decode(input) {
        rankwire_runtime::stall::report(&[Some(waits.clone()), None, Some(waits)], |_, _| None);
    }
    // The input as a stream of frames, and as the head of one.
    for stream in [input, &[&(input.len() as u64).to_le_bytes(), input].concat()] {
        round_trip::<protocol::Down>(stream);
        round_trip::<protocol::Up>(stream);
    }
});
