//! Where a cell ends: separators, padding, quotes and remarks.
//!
//! The csv crate does not serve here. It knows no padding before a quote, no runs of spaces and no
//! remark after a cell, and it cannot be handed the rare cell in the midst of a quicker loop.

use super::{cell, is_line_end, line_from};

/// How the cells of a table are written.
#[derive(Clone, Copy, Debug, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
pub(crate) struct Dialect {
    /// A comma, semicolon or tab; or a space, which stands for any run of spaces and tabs.
    pub(super) separator: u8,
    /// Whether `#` begins a remark.
    pub(super) remarks: bool,
    /// Whether text may be cut only between rows.
    pub(super) whole_rows: bool,
}

/// A cell as it is written.
#[derive(Clone, Copy)]
pub(super) struct Field<'a> {
    /// Without its padding and its quotes, and where that starts.
    pub text: &'a [u8],
    pub start: usize,
    pub quoted: bool,
    /// Whether a remark follows it.
    pub remark: bool,
    /// Where the separator or line end after it is.
    pub len: usize,
}

impl Dialect {
    pub(super) fn is_spaced(self) -> bool {
        self.separator == b' '
    }

    pub(super) fn separates(self, byte: u8) -> bool {
        byte == self.separator || (self.is_spaced() && byte == b'\t')
    }

    pub(super) fn ends_cell(self, byte: u8) -> bool {
        self.separates(byte) || is_line_end(byte)
    }

    #[inline]
    pub(super) fn pads(self, byte: u8) -> bool {
        byte == b' ' || (byte == b'\t' && self.separator != b'\t')
    }

    /// The cell that `text` starts with, in which `#` is a character like any other. Gives `None`
    /// if `text` ends first.
    #[inline]
    pub(super) fn field(self, text: &[u8]) -> Option<Field<'_>> {
        let start = text.iter().position(|&byte| !self.pads(byte))?;
        let field = |start, end, quoted, len| {
            let text = text[start..end].trim_ascii_start();
            let start = end - text.len();
            Some(Field { text: text.trim_ascii_end(), start, quoted, remark: false, len })
        };
        if text[start] == b'"' {
            let close = closing_quote(text, start)?;
            let is_past_padding = |&byte: &u8| self.separates(byte) || !self.pads(byte);
            let len = close + 1 + text[close + 1..].iter().position(is_past_padding)?;
            if self.ends_cell(text[len]) {
                return field(start + 1, close, true, len);
            }
        }
        let len = start + text[start..].iter().position(|&byte| self.ends_cell(byte))?;
        field(start, len, false, len)
    }

    /// The cell that `text` starts with, where a number is due and so `#` begins a remark.
    #[inline]
    pub(super) fn number_field(self, text: &[u8]) -> Option<Field<'_>> {
        let field = self.field(text)?;
        let Some(hash) = self.remark_in(field, text[field.len]) else { return Some(field) };
        let len = field.len + memchr::memchr2(b'\n', b'\r', &text[field.len..])?;
        let before = field.text[..hash].trim_ascii_end();
        let inner = before.strip_prefix(b"\"").and_then(|rest| rest.strip_suffix(b"\""));
        let (quoted, text) = (inner.is_some(), inner.unwrap_or(before));
        Some(Field { text, start: field.start + usize::from(quoted), quoted, remark: true, len })
    }

    /// Where a remark begins in a `field` that `end` follows. Programs also write `#` in the place
    /// of a number, as in `#N/A`, `1.#INF` and `####`, and such a cell must not vanish.
    fn remark_in(self, field: Field, end: u8) -> Option<usize> {
        if field.quoted || !self.remarks {
            return None;
        }
        let hash = field.text.iter().position(|&byte| byte == b'#')?;
        let is_overflow = field.text.len() > 2 && field.text.iter().all(|&byte| byte == b'#');
        let is_value = field.text[..hash].ends_with(b".")
            || (is_overflow && end == self.separator && !self.is_spaced())
            || cell::is_error_value(&String::from_utf8_lossy(field.text));
        (!is_value).then_some(hash)
    }

    /// Whether the line that `text` starts with is nothing but a remark.
    pub(super) fn is_remark(self, text: &[u8]) -> bool {
        line_from(text).trim_ascii_start().starts_with(b"#")
            && self.number_field(text).is_some_and(|field| field.remark)
    }
}

impl Field<'_> {
    /// The cell as a name, in which a doubled quote is one.
    pub fn name(self) -> String {
        let text = String::from_utf8_lossy(self.text);
        if self.quoted { text.trim().replace("\"\"", "\"") } else { text.trim().to_owned() }
    }
}

/// The quote that closes the one at `open`.
fn closing_quote(text: &[u8], open: usize) -> Option<usize> {
    let mut at = open + 1;
    loop {
        at += memchr::memchr(b'"', &text[at..])?;
        if *text.get(at + 1)? != b'"' {
            return Some(at);
        }
        at += 2;
    }
}
