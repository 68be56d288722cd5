//! The trace in which a job was started, as by a CI system.

use super::SAMPLED;
use super::record::Root;
use crate::settings::Environment;

/// The flag that says that a trace's id is random.
const RANDOM: u8 = 2;

/// The span that has started a job, as W3C Trace Context gives it.
#[derive(Clone, Debug, PartialEq)]
pub struct Caller {
    /// The span and its trace.
    pub root: Root,
    flags: u8,
    /// Its `tracestate`, or nothing.
    pub state: String,
}

impl Caller {
    /// The one in `TRACEPARENT` and `TRACESTATE`. One that is not valid is ignored, with its state.
    pub fn from_environment(environment: Environment) -> Option<Self> {
        let caller = Self::parse(&environment("TRACEPARENT")?)?;
        Some(Self { state: environment("TRACESTATE").unwrap_or_default().trim().into(), ..caller })
    }

    /// Reads a `traceparent`. A later version may have more fields.
    pub fn parse(text: &str) -> Option<Self> {
        let mut fields = text.trim().split('-');
        let mut next = |len: usize| {
            let is_hex =
                |field: &&str| field.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'));
            u128::from_str_radix(fields.next().filter(is_hex).filter(|it| it.len() == len)?, 16)
                .ok()
        };
        let (version, trace, span, flags) = (next(2)?, next(32)?, next(16)? as u64, next(2)? as u8);
        let is_known = version != 0xff && (version > 0 || fields.next().is_none());
        (is_known && trace != 0 && span != 0).then(|| Self {
            root: Root { trace, span },
            flags,
            state: String::new(),
        })
    }

    /// Whether the caller's own span is recorded.
    pub fn is_sampled(&self) -> bool {
        self.flags & SAMPLED != 0
    }

    /// The flags that may be passed on.
    pub fn known_flags(&self) -> u8 {
        self.flags & (SAMPLED | RANDOM)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_traceparent_is_read_as_the_standard_says() {
        let root = Root { trace: 0xab, span: 0xcd };
        let valid = root.to_string();
        let later = format!("{}-more", valid.replacen("00", "01", 1));
        for text in [&valid, &later] {
            assert_eq!(
                Caller::parse(text).map(|it| (it.root, it.is_sampled())),
                Some((root, true))
            );
        }
        for text in [
            valid.to_uppercase(),
            valid.replacen("00", "ff", 1),
            valid.replace("ab", "00"),
            valid.replace("cd", "00"),
            valid.replace("-01", ""),
            valid.replace("-01", "-+1"),
            format!("{valid}-more"),
        ] {
            assert_eq!(Caller::parse(&text), None, "{text}");
        }
    }
}
