//! Where lines end. In CSV that depends on all the quotes before them.

use memchr::{memchr, memchr2, memrchr};

use super::{Fields, Options};

/// What spreadsheets and Windows put before UTF-8.
pub(crate) const BYTE_ORDER_MARK: &[u8] = b"\xef\xbb\xbf";

/// Finds the ends of lines in a text that it is shown piece by piece, each byte once.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct LineEnds {
    pub terminator: u8,
    /// Of CSV. Other text has no quotes, and so no state.
    separator: Option<u8>,
    pub state: State,
}

/// What the text so far means for the next byte.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum State {
    /// The input has begun with this many bytes of a byte-order mark.
    Start(u8),
    CellStart,
    Unquoted,
    Quoted,
    /// After a quote that either closes the cell or is the first of a doubled one.
    Closed,
}

impl State {
    pub const ALL: [Self; 7] = [
        Self::Start(0),
        Self::Start(1),
        Self::Start(2),
        Self::CellStart,
        Self::Unquoted,
        Self::Quoted,
        Self::Closed,
    ];
}

impl LineEnds {
    /// For the start of an input.
    pub fn new(options: &Options) -> Self {
        let separator = match options.fields {
            Fields::Csv(separator) => Some(separator),
            Fields::Blanks | Fields::Separated(_) => None,
        };
        let terminator = if options.zero_terminated { 0 } else { b'\n' };
        Self { terminator, separator, state: State::Start(0) }
    }

    /// For the line that starts at `offset` of an input.
    pub fn at_line(self, offset: u64) -> Self {
        Self { state: if offset == 0 { State::Start(0) } else { State::CellStart }, ..self }
    }

    pub fn has_quotes(self) -> bool {
        self.separator.is_some()
    }

    /// Reads `text` through the first terminator that ends a line, and says where that is.
    #[inline]
    pub fn first(&mut self, text: &[u8]) -> Option<usize> {
        match self.separator {
            None => memchr(self.terminator, text),
            Some(separator) => self.first_of_csv(text, separator),
        }
    }

    /// Reads all of `text`, and says where the last terminator is that ends a line.
    pub fn last(&mut self, text: &[u8]) -> Option<usize> {
        if !self.has_quotes() {
            return memrchr(self.terminator, text);
        }
        let mut at = 0;
        while let Some(len) = self.first(&text[at..]) {
            at += len + 1;
        }
        at.checked_sub(1)
    }

    fn first_of_csv(&mut self, text: &[u8], separator: u8) -> Option<usize> {
        let mut at = 0;
        while let rest @ [byte, ..] = &text[at..] {
            let (len, state) = match self.state {
                State::Start(seen) if *byte == BYTE_ORDER_MARK[usize::from(seen)] => {
                    (1, if seen == 2 { State::CellStart } else { State::Start(seen + 1) })
                }
                State::Quoted => (memchr(b'"', rest)? + 1, State::Closed),
                State::Start(0) | State::CellStart | State::Closed if *byte == b'"' => {
                    (1, State::Quoted)
                }
                _ => match memchr2(self.terminator, b'"', rest).unwrap_or(rest.len()) {
                    len if rest.get(len) == Some(&self.terminator) => {
                        self.state = State::CellStart;
                        return Some(at + len);
                    }
                    0 => (1, State::Unquoted),
                    len if rest[len - 1] == separator => (len, State::CellStart),
                    len => (len, State::Unquoted),
                },
            };
            (at, self.state) = (at + len, state);
        }
        None
    }
}
