//! Searches for bytes that are a few places apart, where a call to `memchr` for each costs more
//! than reading a word at a time.

/// The top bit of each byte of `word` that is `byte`.
#[inline]
fn matches(byte: u8, word: [u8; 8]) -> u64 {
    const LOW_BITS: u64 = u64::from_ne_bytes([0x7f; 8]);
    let other = u64::from_le_bytes(word) ^ u64::from_ne_bytes([byte; 8]);
    !(((other & LOW_BITS) + LOW_BITS) | other | LOW_BITS)
}

/// Where `byte` first is in `text`.
#[inline]
pub fn find_near(byte: u8, text: &[u8]) -> Option<usize> {
    let mut at = 0;
    for &word in text.as_chunks().0.iter().take(2) {
        match matches(byte, word) {
            0 => at += 8,
            found => return Some(at + found.trailing_zeros() as usize / 8),
        }
    }
    Some(at + memchr::memchr(byte, &text[at..])?)
}

/// Appends where `byte` is in `text`, until `places` has at least `wanted`.
#[inline]
pub fn find_all(byte: u8, text: &[u8], wanted: usize, places: &mut Vec<usize>) {
    let (words, rest) = text.as_chunks();
    for (index, &word) in words.iter().enumerate() {
        let mut found = matches(byte, word);
        while found != 0 {
            places.push(8 * index + found.trailing_zeros() as usize / 8);
            found &= found - 1;
        }
        if places.len() >= wanted {
            return;
        }
    }
    places.extend((text.len() - rest.len()..text.len()).filter(|&at| text[at] == byte));
}
