//! Host lists and hostfiles are read or refused, and never grow past the limit.
#![no_main]

#[allow(dead_code, reason = "only the parsers are used")]
#[path = "../../deploy/src/job/hosts.rs"]
mod hosts;

const LIMIT: usize = 500;

libfuzzer_sys::fuzz_target!(|text: &str| {
    for hosts in [hosts::parse_list(text, LIMIT), hosts::parse_file("hosts", text, LIMIT)] {
        assert!(hosts.is_err() || hosts.is_ok_and(|hosts| hosts.len() <= LIMIT));
    }
});
