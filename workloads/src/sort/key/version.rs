//! The code of `-V`, in the order that the coreutils manual gives under "Version sort ordering".

use super::code;
use super::decimal::{split_digits, trim_leading_zeros};

/// What begins a code, in their order. The first three are whole codes.
const EMPTY: u8 = b'1';
const DOT: u8 = b'2';
const DOT_DOT: u8 = b'3';
const HIDDEN: u8 = b'4';
const ORDINARY: u8 = b'5';

/// In their order, and all below the letters.
const NO_EXTENSION: u8 = 2;
const TILDE: u8 = 3;
const END_OF_RUN: u8 = 4;

/// Names are compared without their extensions first, and whole if that leaves a tie.
pub fn version(text: &[u8], out: &mut Vec<u8>) {
    match text {
        b"" => return out.push(EMPTY),
        b"." => return out.push(DOT),
        b".." => return out.push(DOT_DOT),
        [b'.', ..] => out.push(HIDDEN),
        _ => out.push(ORDINARY),
    }
    let stem = without_extensions(text);
    runs(stem, out);
    // An extension can only make a name greater than one with an equal stem and none.
    if stem.len() == text.len() { out.push(NO_EXTENSION) } else { runs(text, out) }
}

/// An extension is a dot, a letter or tilde, and then any letters, digits and tildes.
fn without_extensions(mut text: &[u8]) -> &[u8] {
    while let Some(at) =
        text.iter().rposition(|&byte| !byte.is_ascii_alphanumeric() && byte != b'~')
        && matches!(text[at..], [b'.', first, ..] if !first.is_ascii_digit())
    {
        text = &text[..at];
    }
    text
}

/// Runs of other characters and runs of digits, in turn. A missing number is 0.
fn runs(mut text: &[u8], out: &mut Vec<u8>) {
    loop {
        let (others, rest) =
            text.split_at(text.iter().position(u8::is_ascii_digit).unwrap_or(text.len()));
        for &byte in others {
            match byte {
                b'~' => out.push(TILDE),
                _ if byte.is_ascii_alphabetic() => out.push(byte),
                ..0x60 => out.push(0x80 + byte),
                _ => out.extend([0xe0 + (byte >> 5), 0x20 + (byte & 0x1f)]),
            }
        }
        out.push(END_OF_RUN);
        let (digits, rest) = split_digits(rest);
        let digits = trim_leading_zeros(digits);
        code::count(digits.len() as u64, out);
        code::digits(digits.iter().copied(), out);
        if rest.is_empty() {
            // The end stands where a longer name has its next run, which is never empty.
            return out.push(END_OF_RUN);
        }
        text = rest;
    }
}
