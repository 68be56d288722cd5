//! Turns a rank's sorted records back into lines, on all cores.

use memchr::memchr_iter;

use super::format::Format;
use super::line::{self, Line};
use crate::cores::Cores;

pub struct Decoder<'a> {
    format: &'a Format,
    /// If repeats are dropped, the keys of the record before the next.
    last_keys: Option<Vec<u8>>,
    /// One for each core.
    lines: Vec<Vec<u8>>,
}

impl<'a> Decoder<'a> {
    /// `preceding` is the record before this rank's share, or enough of it to tell its repeats.
    pub fn new(format: &'a Format, preceding: Option<&[u8]>, cores: &Cores) -> Self {
        let last_keys = preceding.map(|record| format.encoder.keys_of(record).to_vec());
        Self { format, last_keys, lines: vec![Vec::new(); cores.count()] }
    }

    /// The lines of the next whole `records`, in pieces. It drops those that repeat a key. Whole
    /// lines that repeat are for the merge to drop, which finds them at no cost.
    pub fn decode<'s>(&'s mut self, records: &'s [u8], cores: &Cores) -> Vec<&'s [u8]> {
        let encoder = &self.format.encoder;
        if encoder.is_identity() || records.is_empty() {
            return vec![records];
        }
        let drops = self.format.unique && encoder.has_keys();
        let keys_before = |at: usize| match at {
            0 => self.last_keys.as_deref(),
            _ => Some(encoder.keys_of(&records[line::around(records, at - 1)])),
        };
        let (stride, mut start) = (records.len().div_ceil(cores.count()), 0);
        let jobs = self.lines.iter_mut().map(|lines| {
            let near = (start + stride).min(records.len()) - 1;
            let end = near + Line::first(&records[near..]).len + 1;
            (lines, std::mem::replace(&mut start, end)..end)
        });
        cores.map(jobs, |(lines, range)| {
            lines.clear();
            let (text, mut start) = (&records[range.clone()], 0);
            if !drops {
                return encoder.decode_lines(text, lines);
            }
            let mut last = keys_before(range.start);
            for end in memchr_iter(b'\n', text) {
                let record = &text[std::mem::replace(&mut start, end + 1)..end];
                let keys = encoder.keys_of(record);
                if last.replace(keys) != Some(keys) {
                    encoder.decode(record, lines);
                }
            }
        });
        if drops {
            self.last_keys = keys_before(records.len()).map(<[u8]>::to_vec);
        }
        self.lines.iter().map(Vec::as_slice).collect()
    }
}
