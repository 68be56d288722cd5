//! Bytes that nobody can guess.

use ring::rand::{SecureRandom, SystemRandom};

pub(crate) fn bytes<const N: usize>() -> [u8; N] {
    let mut bytes = [0; N];
    SystemRandom::new().fill(&mut bytes).expect("the kernel has random bytes");
    bytes
}

/// A number that nobody can guess.
pub fn number() -> u64 {
    u64::from_le_bytes(bytes())
}
