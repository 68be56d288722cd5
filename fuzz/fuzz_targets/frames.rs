//! Whatever a peer sends, the engine does not panic.
#![no_main]

use rankwire_runtime::sim::{feed_hostile, sample_inputs};

libfuzzer_sys::fuzz_target!(
    init: {
        // Well-formed frames to start from, in the corpus that cargo-fuzz has made.
        for (number, sample) in sample_inputs().into_iter().enumerate() {
            let path = format!("{}/corpus/frames/sample-{number}", env!("CARGO_MANIFEST_DIR"));
            std::fs::write(path, sample).expect("run this through cargo fuzz");
        }
    },
    |input: &[u8]| feed_hostile(input)
);
