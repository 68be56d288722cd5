//! The config file that describes a cluster.
//!
//! The format grows by new optional keys. `version` changes only if an old key changes its meaning.

use std::collections::BTreeMap;
use std::fmt;
use std::num::{NonZeroU16, NonZeroU32};
use std::path::PathBuf;

use rankwire_runtime::settings::{Ports, Seconds, Threads, Transport};
use serde::Deserialize;
use serde::de;
use toml::Spanned;

use super::flags::{Bind, Place};
use super::hosts::{self, Host, HostList, Options};
use super::signals::Signals;
use crate::parsed::Parsed;

const VERSION: u32 = 1;

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    #[serde(rename = "version")]
    _version: Option<u32>,
    hosts: Option<Vec<Spanned<Entry>>>,
    slots: Option<NonZeroU32>,
    pub place: Option<Place>,
    pub bind: Option<Bind>,
    pub workdir: Option<PathBuf>,
    pub shared_fs: bool,
    pub peer_timeout: Option<Seconds>,
    pub join_timeout: Option<Seconds>,
    pub stall_timeout: Option<Seconds>,
    pub wait_timeout: Option<Seconds>,
    pub timeout: Option<Seconds>,
    pub grace: Option<Seconds>,
    pub forward_signals: Option<Signals>,
    pub max_restarts: u32,
    pub respawn: bool,
    pub profile: bool,
    pub mpi: Option<bool>,
    pub ssh: Ssh,
    pub env: BTreeMap<Name, Text>,
    pub network: Network,
    pub tracing: Tracing,
}

/// How to log in to the hosts, and where to keep what is shipped to them.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Ssh {
    /// The program and its first arguments. Empty means `ssh`.
    pub command: Vec<String>,
    user: Option<Spanned<String>>,
    port: Option<NonZeroU16>,
    /// Further arguments.
    pub options: Vec<String>,
    /// The hosts' folder for shipped files.
    pub cache: Option<String>,
    /// The hosts' own `rankwire`, to be run instead of shipping this one.
    pub installed: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Network {
    pub interfaces: Vec<String>,
    pub ports: Option<Ports>,
    pub transport: Option<Parsed<Transport>>,
    pub threads: Option<Threads>,
}

/// Where the job's trace goes.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tracing {
    pub otlp: Option<String>,
    pub file: Option<PathBuf>,
}

/// Reads a config and the hosts that it lists, if it lists any. Errors start with file and line.
pub fn parse(file: &str, text: &str, limit: usize) -> Result<(Config, Option<Vec<Host>>), String> {
    #[derive(Deserialize)]
    struct Versioned {
        version: Option<Spanned<u32>>,
    }
    let line_of = |offset| text.bytes().take(offset).filter(|&byte| byte == b'\n').count();
    let at = |offset, error: &str| format!("{file}:{}: {}", line_of(offset) + 1, error.trim_end());
    let locate = |error: toml::de::Error| {
        let offset = error.span().map_or(0, |span| span.start);
        // Pasted text may hold non-ASCII spaces and quotes that look like the ASCII ones.
        let line = text.lines().nth(line_of(offset)).unwrap_or_default();
        let odd = line.chars().take_while(|&c| c != '#').find(|c| !c.is_ascii());
        let hint = odd.map(|odd| format!("; the line holds {odd:?}, which is not ASCII"));
        at(offset, error.message()) + &hint.unwrap_or_default()
    };

    // The version is checked first, so that a newer file's keys are not reported as typos.
    let Versioned { version } = toml::from_str(text).map_err(locate)?;
    if let Some(version) = version.filter(|version| *version.get_ref() != VERSION) {
        let error = format!("this rankwire reads version {VERSION}, not {version}; upgrade it");
        return Err(at(version.span().start, &error));
    }
    let mut config: Config = toml::from_str(text).map_err(locate)?;
    if let Some(user) = &config.ssh.user {
        hosts::check_user(user.get_ref()).map_err(|error| at(user.span().start, &error))?;
    }
    let Some(entries) = config.hosts.take() else { return Ok((config, None)) };
    let mut list = HostList::new(limit);
    for entry in entries {
        let offset = entry.span().start;
        let Entry(host) = entry.into_inner();
        let options = Options {
            user: host.user.or_else(|| config.ssh.user.clone().map(Spanned::into_inner)),
            port: host.port.or(config.ssh.port).map(NonZeroU16::get),
            max_slots: host.max_slots.map(NonZeroU32::get),
            ..Options::default()
        };
        let slots = host.slots.or(config.slots).map_or(1, NonZeroU32::get);
        list.add(&host.name, slots, &options).map_err(|error| at(offset, &error))?;
    }
    let hosts = list.finish().map_err(|error| format!("{file}: {error}"))?;
    Ok((config, Some(hosts)))
}

#[derive(Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
struct HostTable {
    name: String,
    slots: Option<NonZeroU32>,
    max_slots: Option<NonZeroU32>,
    user: Option<String>,
    port: Option<NonZeroU16>,
}

/// A host as a string or a table. An untagged enum would hide which key was misspelt.
#[derive(Debug)]
struct Entry(HostTable);

impl<'de> Deserialize<'de> for Entry {
    fn deserialize<D: de::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Visitor;
        impl<'de> de::Visitor<'de> for Visitor {
            type Value = HostTable;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a host such as \"node1:4\" or { name = \"node1\", slots = 4 }")
            }

            fn visit_str<E: de::Error>(self, name: &str) -> Result<HostTable, E> {
                Ok(HostTable { name: name.trim().to_owned(), ..HostTable::default() })
            }

            fn visit_map<A: de::MapAccess<'de>>(self, map: A) -> Result<HostTable, A::Error> {
                HostTable::deserialize(de::value::MapAccessDeserializer::new(map))
            }
        }
        deserializer.deserialize_any(Visitor).map(Self)
    }
}

/// The name of a variable.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct Name(pub String);

impl TryFrom<String> for Name {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        if name.is_empty() || name.contains(['=', '\0']) {
            return Err(format!("{name:?} is not the name of a variable"));
        }
        Ok(Self(name))
    }
}

/// The value of a variable. A whole number needs no quotes.
#[derive(Debug, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Text(pub String);

impl TryFrom<toml::Value> for Text {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, &'static str> {
        match value {
            toml::Value::String(text) if !text.contains('\0') => Ok(Self(text)),
            toml::Value::Integer(number) => Ok(Self(number.to_string())),
            _ => Err("a variable's value is a whole number or text in quotes"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_example_lists_eight_nodes_and_its_commented_keys_are_real() {
        let example = include_str!("../../cluster8.toml");
        assert_eq!(parse("f", example, 100).unwrap().1.unwrap().len(), 8);
        let is_key = |line: &&str| line.split(' ').nth(1) == Some("=");
        let lines = example.lines().map(|l| l.strip_prefix("# ").filter(is_key).unwrap_or(l));
        let (config, _) = parse("f", &lines.collect::<Vec<_>>().join("\n"), 100).unwrap();
        assert_eq!(config.network.ports, Some(Ports(47000, 47100)));
        assert!(config.tracing.otlp.is_some() && config.tracing.file.is_some());
    }

    #[test]
    fn a_host_overrides_the_defaults() {
        let text = "\u{feff}slots = 2\r\nhosts = ['a', 'bob@b:3', { name = 'c', port = 23 }]\r\n\
                    [ssh]\r\nuser = 'ann'\r\n[env]\r\nTHREADS = 4";
        let (config, hosts) = parse("f", text, 100).unwrap();
        let hosts = hosts.unwrap();
        let seen: Vec<_> =
            hosts.iter().map(|h| (h.slots, h.options.user.as_deref(), h.options.port)).collect();
        let ann = Some("ann");
        assert_eq!(seen, [(2, ann, None), (3, Some("bob"), None), (2, ann, Some(23))]);
        assert_eq!(config.env[&Name("THREADS".into())].0, "4");
    }

    #[test]
    fn a_character_that_only_looks_right_is_named() {
        for (text, odd) in
            [("slots\u{a0}= 1", r"'\u{a0}'"), ("hosts = [\u{201c}a\u{201d}]", "\u{201c}")]
        {
            let said = parse("f", text, 100).unwrap_err();
            assert!(said.contains(odd) && said.ends_with("not ASCII"), "{said}");
        }
        assert!(!parse("f", "slot = 1 # caf\u{e9}", 100).unwrap_err().contains("ASCII"));
    }

    #[test]
    fn mistakes_are_given_with_their_line() {
        for (text, error) in [
            ("\nhost = ['a']", "f:2: unknown field `host`"),
            ("[ssh]\n\nusr = 'a'", "f:3: unknown field `usr`"),
            ("hosts = [\n'a',\n{ name = 'b', slot = 2 }]", "f:3: unknown field `slot`"),
            ("hosts = [\n'a',\n'b[2-1]']", "f:3: `2-1` in `b[2-1]` is not a range"),
            ("[network]\nports = '9-1'", "f:2: `9-1` is not a range of ports"),
            ("\npeer_timeout = -1", "f:2: -1 is not between"),
            ("[env]\nA = 1.10", "f:2: a variable's value"),
            ("novel = 1\nversion = 2", "f:2: this rankwire reads version 1, not 2"),
            ("hosts = []", "f: no host is named"),
        ] {
            let said = parse("f", text, 100).unwrap_err();
            assert!(said.starts_with(error), "{said}");
        }
    }
}
