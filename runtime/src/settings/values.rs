//! The one parser for each kind of setting. Flags, config keys and environment variables all use
//! these, so they accept the same values. `Display` writes the text that the parser reads.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::Deserialize;

use crate::error::{self, Error};

/// The largest number of network threads that a rank can have.
pub const MOST_NETWORK_THREADS: usize = 64;

/// Every transport, with its name.
pub const TRANSPORTS: [(&str, Transport); 2] =
    [("auto", Transport::Auto), ("quic", Transport::Quic)];

/// How messages travel between ranks.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Transport {
    /// Ranks use shared memory within a host, and QUIC between hosts. This is the default.
    #[default]
    Auto,
    /// Ranks use QUIC, even within a host.
    Quic,
}

impl FromStr for Transport {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let found = TRANSPORTS.into_iter().find(|(name, _)| *name == text);
        let (_, transport) =
            found.ok_or_else(|| error::invalid("the transports are auto and quic"))?;
        Ok(transport)
    }
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let found = TRANSPORTS.into_iter().find(|(_, transport)| transport == self);
        f.write_str(found.expect("every transport is listed").0)
    }
}

/// A range of UDP ports that includes both ends, written as `47000-47100` or as a single port.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Ports(pub u16, pub u16);

impl FromStr for Ports {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        match (first.trim().parse(), last.trim().parse()) {
            // Binding port 0 would give any port, even one that the firewall blocks.
            (Ok(first), Ok(last)) if 0 < first && first <= last => Ok(Self(first, last)),
            _ => Err(format!("`{text}` is not a range of ports such as 47000-47100")),
        }
    }
}

impl TryFrom<String> for Ports {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl fmt::Display for Ports {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.0, self.1)
    }
}

/// A number of network threads, from 0 to [`MOST_NETWORK_THREADS`].
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "i64")]
pub struct Threads(pub usize);

impl TryFrom<i64> for Threads {
    type Error = String;

    fn try_from(count: i64) -> Result<Self, String> {
        match usize::try_from(count) {
            Ok(count @ ..=MOST_NETWORK_THREADS) => Ok(Self(count)),
            _ => Err(format!("{count} is not between 0 and {MOST_NETWORK_THREADS} threads")),
        }
    }
}

impl FromStr for Threads {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.parse::<i64>().map_err(|_| "expected a whole number")?.try_into()
    }
}

impl fmt::Display for Threads {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A time in seconds, which may have a fraction.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "f64")]
pub struct Seconds(pub Duration);

impl Seconds {
    /// A longer time is cut to this one, about 31 years, so that no deadline overflows the clock.
    const LONGEST: f64 = 1e9;

    /// Returns the time as a timeout, where zero means that there is none.
    pub fn limit(self) -> Option<Duration> {
        Some(self.0).filter(|time| !time.is_zero())
    }
}

impl TryFrom<f64> for Seconds {
    type Error = String;

    fn try_from(seconds: f64) -> Result<Self, String> {
        match Duration::try_from_secs_f64(seconds) {
            Ok(time) => Ok(Self(time.min(Duration::from_secs_f64(Self::LONGEST)))),
            Err(_) => Err(format!("{seconds} is not between 0 and a billion seconds")),
        }
    }
}

impl FromStr for Seconds {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.parse::<f64>().map_err(|_| format!("`{text}` is not a number of seconds"))?.try_into()
    }
}

impl fmt::Display for Seconds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.as_secs_f64().fmt(f)
    }
}

/// Parses a size in bytes. Every unit is a power of 1024, however it is spelt.
///
/// # Errors
/// Fails if the text is not a number with an optional unit.
pub fn parse_size(text: &str) -> Result<u64, &'static str> {
    let bytes = parse_size::Config::new().with_binary().parse_size(text);
    bytes.map_err(|_| "a size is written like 8, 64KiB or 4G")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rewritten<T: FromStr + ToString>(text: &str) -> Option<String> {
        text.parse::<T>().ok().map(|value| value.to_string())
    }

    #[test]
    fn a_value_is_written_as_it_is_read() {
        assert_eq!(rewritten::<Transport>("quic").unwrap(), "quic");
        assert_eq!(rewritten::<Ports>("7 - 9").unwrap(), "7-9");
        assert_eq!(rewritten::<Ports>("7").unwrap(), "7-7");
        assert_eq!(rewritten::<Threads>("64").unwrap(), "64");
        assert_eq!(rewritten::<Seconds>("2.5").unwrap(), "2.5");
        assert_eq!(rewritten::<Seconds>("1e18").unwrap(), "1000000000");
    }

    #[test]
    fn a_value_out_of_range_is_refused() {
        assert_eq!(["0-9", "9-7", "7-65536"].map(rewritten::<Ports>), [None, None, None]);
        assert_eq!(["-1", "65"].map(rewritten::<Threads>), [None, None]);
        assert_eq!(["-1", "inf", "nan"].map(rewritten::<Seconds>), [None, None, None]);
    }

    #[test]
    fn a_unit_means_the_same_however_it_is_spelt() {
        assert_eq!(["4M", "4MB", "4MiB", "4 mib"].map(parse_size), [Ok(4 << 20); 4]);
    }
}
