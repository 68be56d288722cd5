//! The list of `--forward-signals`.

use rustix::process::Signal;
use serde::Deserialize;

use crate::supervisor::signal_name;

/// The signals that can be forwarded. The others cannot be caught, report faults, or belong to job
/// control.
const ALLOWED: [Signal; 11] = [
    Signal::USR1,
    Signal::USR2,
    Signal::HUP,
    Signal::INT,
    Signal::QUIT,
    Signal::TERM,
    Signal::ALARM,
    Signal::XCPU,
    Signal::URG,
    Signal::WINCH,
    Signal::CONT,
];

/// Signals to pass on to the ranks, each once.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "Vec<String>")]
pub struct Signals(pub Vec<Signal>);

impl Default for Signals {
    fn default() -> Self {
        Self(vec![Signal::USR2])
    }
}

fn parse(word: &str) -> Result<Signal, String> {
    let name = |signal: &Signal| signal_name(signal.as_raw()).replacen("SIG", "", 1);
    let upper = word.to_ascii_uppercase();
    let bare = upper.strip_prefix("SIG").unwrap_or(&upper);
    let is_meant = |signal: &Signal| name(signal) == bare || word.parse() == Ok(signal.as_raw());
    ALLOWED.into_iter().find(is_meant).ok_or_else(|| {
        let names = Vec::from_iter(ALLOWED.iter().map(name)).join(", ");
        format!("`{word}` is not a signal that can be forwarded; those are {names}")
    })
}

impl TryFrom<Vec<String>> for Signals {
    type Error = String;

    fn try_from(words: Vec<String>) -> Result<Self, String> {
        let words = words.iter().map(|word| word.trim());
        let named = words.filter(|word| !word.is_empty() && !word.eq_ignore_ascii_case("none"));
        let signals = named.map(parse).collect::<Result<Vec<_>, _>>()?;
        Ok(Self(ALLOWED.into_iter().filter(|signal| signals.contains(signal)).collect()))
    }
}

impl std::str::FromStr for Signals {
    type Err = String;

    fn from_str(list: &str) -> Result<Self, String> {
        Vec::from_iter(list.split([',', ' ']).map(str::to_owned)).try_into()
    }
}
