//! Host lists and hostfiles, in the dialects of Open MPI and MPICH.
//!
//! This file depends only on `std`, so that a fuzz target can include it.

use std::collections::{BTreeSet, HashMap};
use std::net::Ipv6Addr;

/// The longest entry in a list, in bytes. With the limit on hosts, it bounds an expansion's memory.
const MAX_ENTRY: usize = 1024;

/// One machine of a job.
#[derive(Clone, Debug, PartialEq)]
pub struct Host {
    /// The name or address that ssh is given.
    pub name: String,
    /// How many ranks it takes before the others are oversubscribed.
    pub slots: u32,
    pub options: Options,
}

/// A host's options other than its name and slots.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Options {
    pub user: Option<String>,
    pub port: Option<u16>,
    /// The most ranks that it takes, even when the job is oversubscribed.
    pub max_slots: Option<u32>,
    /// Warnings about words on the host's line that only MPI uses.
    pub warnings: BTreeSet<&'static str>,
}

/// Hosts in the order of their first mention. A repeated host adds its slots.
#[derive(Debug)]
pub struct HostList {
    hosts: Vec<Host>,
    index: HashMap<(String, Option<String>, Option<u16>), usize>,
    limit: usize,
    room: usize,
}

impl HostList {
    /// An empty list that takes `limit` mentions of hosts.
    pub fn new(limit: usize) -> Self {
        Self { hosts: Vec::new(), index: HashMap::new(), limit, room: limit }
    }

    /// Adds each host of `[USER@]PATTERN[:SLOTS]`, with `slots` if the entry gives none.
    pub fn add(&mut self, entry: &str, slots: u32, options: &Options) -> Result<(), String> {
        if entry.len() > MAX_ENTRY {
            return Err(format!("a host's entry is longer than {MAX_ENTRY} bytes"));
        }
        let (user, rest) = entry.rsplit_once('@').map_or((None, entry), |(u, r)| (Some(u), r));
        let (pattern, given) = split_slots(rest);
        let slots = given.map_or(Ok(slots), count)?;
        let mut options = options.clone();
        options.user = user.map(str::to_owned).or(options.user);
        if let Some(user) = &options.user {
            check_user(user)?;
        }
        if let Some(most) = options.max_slots.filter(|&most| most < slots) {
            return Err(format!("{pattern} has {slots} slots, but max_slots is {most}"));
        }
        for name in self.expand(pattern)? {
            self.room -= 1;
            let key = (name.to_ascii_lowercase(), options.user.clone(), options.port);
            let at = *self.index.entry(key).or_insert(self.hosts.len());
            if let Some(host) = self.hosts.get_mut(at) {
                host.slots = host.slots.saturating_add(slots);
                host.options.warnings.extend(&options.warnings);
                let both = host.options.max_slots.zip(options.max_slots);
                host.options.max_slots = both.map(|(old, new)| old.saturating_add(new));
            } else {
                self.hosts.push(Host { name, slots, options: options.clone() });
            }
        }
        Ok(())
    }

    /// Returns the hosts. It fails if there are none.
    pub fn finish(self) -> Result<Vec<Host>, String> {
        if self.hosts.is_empty() { Err("no host is named".into()) } else { Ok(self.hosts) }
    }

    /// Expands a pattern such as `rack[1-2]n[01,05-08]`. The names are counted against the limit
    /// before any is built.
    fn expand(&self, pattern: &str) -> Result<Vec<String>, String> {
        let bare = pattern.strip_prefix('[').and_then(|p| p.strip_suffix(']')).unwrap_or(pattern);
        let too_many =
            || format!("`{pattern}` makes more than {} hosts; raise --max-hosts", self.limit);
        if self.room == 0 {
            return Err(too_many());
        }
        if is_ipv6(bare) {
            return Ok(vec![bare.to_owned()]);
        }
        let mut names = vec![String::new()];
        let mut rest = pattern;
        while let Some((text, after)) = rest.split_once('[') {
            let (set, after) =
                after.split_once(']').ok_or_else(|| format!("`{pattern}` lacks a closing `]`"))?;
            let mut numbers = Vec::new();
            for range in set.split(',') {
                let (first, last, width) = bounds(range.trim())
                    .ok_or_else(|| format!("`{range}` in `{pattern}` is not a range like 01-08"))?;
                if last - first >= (self.room / names.len() - numbers.len()) as u64 {
                    return Err(too_many());
                }
                numbers.extend((first..=last).map(|number| format!("{number:0width$}")));
            }
            names = names
                .iter()
                .flat_map(|name| numbers.iter().map(move |number| format!("{name}{text}{number}")))
                .collect();
            rest = after;
        }
        for name in &mut names {
            name.push_str(rest);
            if !is_name(name) {
                return Err(format!("`{}` is not a host name", pattern.escape_debug()));
            }
        }
        Ok(names)
    }
}

/// Reads `node[01-08]:2,big:16`.
pub fn parse_list(text: &str, limit: usize) -> Result<Vec<Host>, String> {
    let mut list = HostList::new(limit);
    for entry in split_outside_brackets(text, |c| c == ',' || c.is_whitespace()) {
        list.add(entry, 1, &Options::default())?;
    }
    list.finish()
}

/// Reads a hostfile. An error starts with `file` and the line.
pub fn parse_file(file: &str, text: &str, limit: usize) -> Result<Vec<Host>, String> {
    let mut list = HostList::new(limit);
    let mut open_comment = None;
    let lines = text.lines().flat_map(|line| line.split('\r'));
    for (number, line) in (1_usize..).zip(lines) {
        // Files that were joined with `cat` have a byte-order mark at each seam.
        let line = line.trim_start_matches('\u{feff}');
        let line = without_comments(line, number, &mut open_comment);
        add_line(&mut list, &line).map_err(|error| format!("{file}:{number}: {error}"))?;
    }
    if let Some(number) = open_comment {
        return Err(format!("{file}:{number}: this comment lacks its closing `*/`"));
    }
    list.finish().map_err(|error| format!("{file}: {error}"))
}

/// Removes `#` and `//` comments up to the line's end, and `/* */` comments. While one of the
/// latter is open, `open` holds the line on which it began.
fn without_comments(mut line: &str, number: usize, open: &mut Option<usize>) -> String {
    let mut kept = String::new();
    loop {
        if open.is_some() {
            let Some((_, after)) = line.split_once("*/") else { return kept };
            (line, *open) = (after, None);
        }
        // The slashes of `ssh://node1` start no comment, so that it is refused as a name.
        let starts = |&at: &usize| match &line.as_bytes()[at..] {
            [b'/', b'/', ..] => !line[..at].ends_with(':'),
            rest => rest.starts_with(b"#") || rest.starts_with(b"/*"),
        };
        let (text, comment) = line.split_at((0..line.len()).find(starts).unwrap_or(line.len()));
        kept.extend([text, " "]);
        let Some(after) = comment.strip_prefix("/*") else { return kept };
        (line, *open) = (after, Some(number));
    }
}

/// Splits MPICH's `node1:4:ifhn=x` into the host with its slots, and the words after them.
fn split_attached(entry: &str) -> (&str, Option<&str>) {
    let colon = entry.split_once('=').and_then(|(before, _)| before.rfind(':'));
    colon.map_or((entry, None), |at| (&entry[..at], Some(&entry[at + 1..])))
}

/// Takes the first `KEY=VALUE` off several that colons join. A value may hold colons too.
fn split_word(words: &str) -> (&str, Option<&str>) {
    let value = words.split_once('=').map_or("", |(_, value)| value);
    let rest = split_attached(value).1;
    (&words[..words.len() - rest.map_or(0, |rest| rest.len() + 1)], rest)
}

fn add_line(list: &mut HostList, line: &str) -> Result<(), String> {
    let line = line.split('=').map(str::trim).collect::<Vec<_>>().join("=");
    let mut words = split_outside_brackets(&line, char::is_whitespace);
    let Some(entry) = words.next() else { return Ok(()) };
    let (entry, attached) = split_attached(entry);
    if entry.contains('=') {
        return Err("a line starts with a host's name; a TOML file goes to --config".into());
    }
    let mut slots = None;
    let mut options = Options::default();
    let attached =
        std::iter::successors(attached.map(split_word), |&(_, rest)| rest.map(split_word));
    for word in attached.map(|(word, _)| word).chain(words) {
        let setting = word.split_once('=').map(|(key, value)| (key.replace('-', "_"), value));
        match setting.as_ref().map(|(key, value)| (key.as_str(), *value)) {
            Some(("slots" | "cpu" | "count", value)) => {
                let host = entry.rsplit('@').next().unwrap_or(entry);
                if slots.replace(count(value)?).is_some() || split_slots(host).1.is_some() {
                    return Err(format!("the slots of `{entry}` are given twice"));
                }
            }
            Some((
                "max_slots" | "slots_max" | "max_cpu" | "cpu_max" | "max_count" | "count_max",
                value,
            )) => options.max_slots = Some(count(value)?),
            Some(("user" | "username" | "user_name", value)) => {
                options.user = Some(value.to_owned())
            }
            Some(("port", value)) => {
                let port = value.parse().ok().filter(|&port| port != 0);
                options.port = Some(port.ok_or_else(|| format!("`{value}` is not a port"))?);
            }
            Some(("ifhn", _)) => {
                options.warnings.insert("ifhn has no effect; --network chooses the interfaces");
            }
            Some(("binding", _)) => {
                options.warnings.insert("binding has no effect; --bind pins the ranks");
            }
            _ => {
                return Err(format!(
                    "cannot read `{}`; a line is one host, then any of slots=N, max_slots=N, \
                     user=NAME and port=N",
                    word.escape_debug()
                ));
            }
        }
    }
    list.add(entry, slots.or(options.max_slots).unwrap_or(1), &options)
}

fn split_outside_brackets(text: &str, at: impl Fn(char) -> bool) -> impl Iterator<Item = &str> {
    let mut inside = false;
    let split = move |c| {
        inside = c == '[' || (inside && c != ']');
        !inside && at(c)
    };
    text.split(split).filter(|word| !word.is_empty())
}

/// Splits `host:2` into the host and its slots. The colons of an IPv6 address are not separators.
fn split_slots(entry: &str) -> (&str, Option<&str>) {
    match entry.rsplit_once(':') {
        Some((host, slots)) if !is_ipv6(entry) && !slots.contains(']') => (host, Some(slots)),
        _ => (entry, None),
    }
}

fn count(text: &str) -> Result<u32, String> {
    let slots = text.parse().ok().filter(|&slots| slots > 0);
    slots.ok_or_else(|| format!("`{}` is not a number of slots, from 1 up", text.escape_debug()))
}

/// The ends of `01-08` or `5`, and the width to pad to.
fn bounds(range: &str) -> Option<(u64, u64, usize)> {
    let (first, last) = range.split_once('-').unwrap_or((range, range));
    let number =
        |text: &str| text.bytes().all(|b| b.is_ascii_digit()).then(|| text.parse().ok())?;
    let (low, high) = (number(first)?, number(last)?);
    (low <= high).then_some((low, high, first.len()))
}

fn is_ipv6(text: &str) -> bool {
    let (address, zone) = text.split_once('%').map_or((text, None), |(a, z)| (a, Some(z)));
    address.parse::<Ipv6Addr>().is_ok() && zone.is_none_or(is_name)
}

/// ssh puts names into the shell text of a `ProxyCommand`, so only plain ones are let through.
fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_.+".contains(c))
}

/// Refuses what could not be a login name. Directory services use `name@realm`.
pub fn check_user(user: &str) -> Result<(), String> {
    if user.split('@').all(is_name) {
        Ok(())
    } else {
        Err(format!("`{}` is not a user name", user.escape_debug()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn show(hosts: Result<Vec<Host>, String>) -> String {
        let each = |host: &Host| format!("{}*{}", host.name, host.slots);
        hosts.map_or_else(|error| error, |h| h.iter().map(each).collect::<Vec<_>>().join(" "))
    }

    #[test]
    fn ranges_expand_in_order_and_keep_their_padding() {
        for (list, hosts) in [
            ("node[08-10]:2,big:16", "node08*2 node09*2 node10*2 big*16"),
            ("n[9-10,3]", "n9*1 n10*1 n3*1"),
            ("r[1-2]n[1-2].lan", "r1n1.lan*1 r1n2.lan*1 r2n1.lan*1 r2n2.lan*1"),
            ("a, b,A,", "a*2 b*1"),
            ("10.0.0.[1-2]:3", "10.0.0.1*3 10.0.0.2*3"),
            ("[::1]:2,fd00::2,[fe80::1%eth0]", "::1*2 fd00::2*1 fe80::1%eth0*1"),
        ] {
            assert_eq!(show(parse_list(list, 100)), hosts);
        }
    }

    #[test]
    fn bad_entries_are_named() {
        for (list, error) in [
            ("n[3-1]", "`3-1` in `n[3-1]` is not a range"),
            ("n[1-2", "lacks a closing"),
            ("n[]", "is not a range"),
            ("n:0", "`0` is not a number of slots"),
            ("n:two", "`two` is not a number of slots"),
            ("-v", "`-v` is not a host name"),
            ("\u{ff41}", "is not a host name"),
            ("a;b", "is not a host name"),
            ("-l@a", "is not a user name"),
            (":2", "is not a host name"),
            (",", "no host is named"),
        ] {
            let said = show(parse_list(list, 100));
            assert!(said.contains(error), "{list}: {said}");
        }
    }

    #[test]
    fn expansion_stops_at_the_limit() {
        assert_eq!(parse_list("a[1-10]b[1-10]", 100).unwrap().len(), 100);
        for list in ["a[1-10]b[0-10]", "a[0-18446744073709551615]", "a[1-100],b", "a[1-60,1-60]"] {
            assert!(show(parse_list(list, 100)).contains("more than 100 hosts"), "{list}");
        }
    }

    #[test]
    fn both_dialects_are_read_as_people_save_them() {
        let text = "\u{feff}# rack 1\r\na slots=2\r\n\r\nb:3 # new\r\n\ta\r\n[::1]\r\n\
                    ann@c  slots = 2 max-slots=4 port=2222\r\nd max_slots=5";
        let hosts = parse_file("f", text, 100);
        let (user, warnings) = (Some("ann".into()), BTreeSet::new());
        let options = Options { user, port: Some(2222), max_slots: Some(4), warnings };
        assert_eq!(hosts.as_ref().unwrap()[3].options, options);
        assert_eq!(show(hosts), "a*3 b*3 ::1*1 c*2 d*5");
    }

    #[test]
    fn every_kind_of_comment_and_each_spelling_of_a_word_is_read() {
        let text = "// rack 1\na slots_max=3 // new\n/* b\nc */ d /* é */ cpu-max=2 # /*\n\
                    e:4:ifhn=fd00::1:user=ann\nf:ifhn=x\n[::1]:2:binding=user:0,1\ng:5 ifhn=y";
        let hosts = parse_file("f", text, 100);
        let e = hosts.as_ref().unwrap()[2].options.clone();
        assert_eq!((e.user.as_deref(), e.warnings.len()), (Some("ann"), 1));
        assert_eq!(show(hosts), "a*3 d*2 e*4 f*1 ::1*2 g*5");
    }

    #[test]
    fn a_typo_is_given_with_its_file_and_line() {
        for (line, error) in [
            ("b slot=2", "f:3: cannot read `slot=2`"),
            ("hosts = ['b']", "f:3: a line starts with a host's name"),
            ("b /* c", "f:3: this comment lacks"),
            ("b:2:ifh=x", "f:3: cannot read `ifh=x`"),
            ("ssh://b", "f:3: `//b` is not a number of slots"),
            ("b c", "f:3: cannot read `c`"),
            ("b:2 slots=3", "f:3: the slots of `b:2` are given twice"),
            ("b slots=3 max_slots=2", "f:3: b has 3 slots, but max_slots is 2"),
        ] {
            let said = show(parse_file("f", &format!("a\r\n\r\n{line}\r\n"), 100));
            assert!(said.starts_with(error), "{said}");
        }
    }
}
