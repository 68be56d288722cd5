//! Random lines that depend on their numbers alone, and so not on the number of ranks.

/// With the newline.
pub const LINE_BYTES: u64 = 100;

/// Fills `text` with the generated input from byte `offset` on.
pub fn fill(mut text: &mut [u8], mut offset: u64) {
    while !text.is_empty() {
        let line = line(offset / LINE_BYTES);
        let rest = &line[(offset % LINE_BYTES) as usize..LINE_BYTES as usize];
        let taken = rest.len().min(text.len());
        text.split_off_mut(..taken).expect("within the text").copy_from_slice(&rest[..taken]);
        offset += taken as u64;
    }
}

fn line(number: u64) -> [u8; 104] {
    let mut line = [0; 104];
    for (word, index) in line.as_chunks_mut().0.iter_mut().zip(number * 13..) {
        *word = split_mix(index).to_le_bytes();
    }
    for byte in &mut line {
        *byte = b'#' + ((u16::from(*byte) * 92) >> 8) as u8;
    }
    line[LINE_BYTES as usize - 1] = b'\n';
    line
}

fn split_mix(index: u64) -> u64 {
    let mut bits = (index + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}
