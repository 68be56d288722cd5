//! What a message tells of the span that sent it, as W3C Trace Context defines that.
//!
//! The ids and the flags are in the message's head. The `tracestate` is too long for that, and goes
//! ahead as a [signal](super::Signal::TraceState).

use super::Head;

/// The longest `tracestate` that is passed on, which is the least that the standard asks for.
const LONGEST_STATE: usize = 512;

/// The span that sent a message, and when.
#[derive(Clone, Debug)]
pub struct TraceContext {
    /// The trace's id, or 0 if no span sent it.
    pub(crate) trace: u128,
    pub(crate) span: u64,
    /// The trace flags, of which the lowest says that it is sampled.
    pub(crate) flags: u8,
    /// In a profiled job, nanoseconds on the sender's clock.
    pub(crate) sent_at: Option<u64>,
    /// It is held in place, so that dropping a message needs no more code than to free this.
    state: [u8; LONGEST_STATE],
    state_len: usize,
}

impl Default for TraceContext {
    fn default() -> Self {
        Self::new(0, 0, 0)
    }
}

impl TraceContext {
    pub(crate) fn new(trace: u128, span: u64, flags: u8) -> Self {
        Self { trace, span, flags, sent_at: None, state: [0; LONGEST_STATE], state_len: 0 }
    }

    pub(crate) fn state(&self) -> &str {
        str::from_utf8(&self.state[..self.state_len]).unwrap_or_default()
    }

    /// A state that is too long loses whole entries: first those of over 128 bytes, and then the last.
    pub(crate) fn set_state(&mut self, state: &str) {
        let mut entries: Vec<_> = state.split(',').collect();
        while entries.iter().map(|entry| entry.len() + 1).sum::<usize>() > LONGEST_STATE + 1 {
            let long = entries.iter().rposition(|entry| entry.len() > 128);
            entries.remove(long.unwrap_or(entries.len() - 1));
        }
        let state = entries.join(",");
        self.state[..state.len()].copy_from_slice(state.as_bytes());
        self.state_len = state.len();
    }

    /// The context in a head that has one. It has no state yet.
    #[cold]
    pub(crate) fn of(head: &Head) -> Box<Self> {
        let ids = head.trace.unwrap_or_default();
        let trace = u128::from_be_bytes(*ids.first_chunk().expect("16 of 24"));
        let span = u64::from_be_bytes(*ids.last_chunk().expect("8 of 24"));
        let sent_at = (head.trace_tail >> 8).checked_sub(1).map(|micros| micros.wrapping_mul(1000));
        Box::new(Self { sent_at, ..Self::new(trace, span, head.trace_tail as u8) })
    }

    pub(crate) fn put_in(&self, head: &mut Head) {
        let ids = head.trace.insert(Default::default());
        ids[..16].copy_from_slice(&self.trace.to_be_bytes());
        ids[16..].copy_from_slice(&self.span.to_be_bytes());
        let stamp = self.sent_at.map_or(0, |nanos| nanos / 1000 + 1);
        head.trace_tail = u64::from(self.flags) | stamp << 8;
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::MAX_HEAD;

    #[test]
    fn a_context_passes_through_a_head() {
        for sent_at in [None, Some(0), Some(86_400_000_000_000)] {
            let (mut sent, mut read) = (Head::default(), Head::default());
            TraceContext { sent_at, ..TraceContext::new(7 << 70, 9, 3) }.put_in(&mut sent);
            read.read(sent.encode(&mut [0; MAX_HEAD])).unwrap().unwrap();
            let got = TraceContext::of(&read);
            assert_eq!((got.trace, got.span, got.flags, got.sent_at), (7 << 70, 9, 3, sent_at));
        }
    }

    #[test]
    fn a_long_state_loses_its_long_entries_and_then_its_last() {
        let entry = |key: char, len: usize| format!("{key}={}", "v".repeat(len - 2));
        let kept = |lengths: &[usize]| {
            let entries = Vec::from_iter(('a'..).zip(lengths).map(|(key, &len)| entry(key, len)));
            let mut context = TraceContext::default();
            context.set_state(&entries.join(","));
            String::from_iter(context.state().split(',').map(|entry| &entry[..1]))
        };
        assert_eq!(kept(&[255, 256]), "ab");
        assert_eq!(kept(&[100, 250, 100, 100]), "acd");
        assert_eq!(kept(&[100; 7]), "abcde");
    }
}
