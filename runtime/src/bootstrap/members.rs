//! Reads the list of a service's members, and finds this process in it.

use super::network;
use crate::error::{self, Result};
use crate::settings::{Environment, Settings, variable};

pub(super) const MEMBERS: &str = "RANKWIRE_MEMBERS";
const MEMBER: &str = "RANKWIRE_MEMBER";
/// A longer range is a mistake, and is not worth its memory.
const LONGEST_RANGE: usize = 1 << 16;

/// Returns this member's number and the addresses of all members, if the variables list them.
pub(super) fn from_environment(
    environment: Environment,
    settings: &Settings,
) -> Result<Option<(usize, Vec<String>)>> {
    let expected = "addresses such as a:47000,b:47000 or kv-{0..3}.kv:47000";
    let number = variable(environment, MEMBER, "a whole number", |text| text.parse().ok())?;
    let Some(addresses) = variable(environment, MEMBERS, expected, parse)? else {
        return match number {
            Some(_) => Err(error::invalid(format!("{MEMBERS} is not set, although {MEMBER} is"))),
            None => Ok(None),
        };
    };
    let host = settings.host.clone().unwrap_or_else(network::host_name);
    Ok(Some((number.map_or_else(|| find(&host, &addresses), Ok)?, addresses)))
}

fn parse(list: &str) -> Option<Vec<String>> {
    let mut addresses = Vec::new();
    for entry in list.split([',', ' ', '\t', '\r', '\n']).filter(|entry| !entry.is_empty()) {
        let Some((before, rest)) = entry.split_once('{') else {
            addresses.push(entry.to_owned());
            continue;
        };
        let (range, after) = rest.split_once('}').filter(|(_, after)| !after.contains('{'))?;
        let (first, last) = range.split_once("..")?;
        // As in a shell, the first number's zeros give the width.
        let width = if first.starts_with('0') { first.len() } else { 0 };
        let (first, last): (usize, usize) = (first.parse().ok()?, last.parse().ok()?);
        (last.checked_sub(first)? < LONGEST_RANGE).then_some(())?;
        addresses.extend((first..=last).map(|number| format!("{before}{number:0width$}{after}")));
    }
    (!addresses.is_empty()).then_some(addresses)
}

/// Finds the one address that names this host. For example, `kv-2.kv.default.svc:47000` names
/// `kv-2`.
fn find(host: &str, addresses: &[String]) -> Result<usize> {
    let label = |name: &str| name.split(['.', ':']).next().unwrap_or_default().to_lowercase();
    let own = Vec::from_iter((0..addresses.len()).filter(|&n| label(&addresses[n]) == label(host)));
    match own[..] {
        [number] => Ok(number),
        [] => Err(error::invalid(format!(
            "none of the {} addresses in {MEMBERS} names this host, {host}. If the service has grown, \
             make the list longer. Otherwise give this member's number in {MEMBER}",
            addresses.len()
        ))),
        _ => Err(error::invalid(format!(
            "{} addresses in {MEMBERS} name this host, {host}. Give this member's number in {MEMBER}",
            own.len()
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_has_ranges_as_a_shell_writes_them() {
        let parsed = |list| parse(list).map(|addresses| addresses.join(" "));
        assert_eq!(parsed("kv-{0..2}.kv:1").unwrap(), "kv-0.kv:1 kv-1.kv:1 kv-2.kv:1");
        assert_eq!(parsed("n{09..10}:1, [::1]:2,\r\nb:3,").unwrap(), "n09:1 n10:1 [::1]:2 b:3");
        for bad in ["a{3..1}:1", "a{0..}:1", "a{0..1:1", "a{0..1}:{1..2}", "a{0..99999999}:1", ","]
        {
            assert_eq!(parsed(bad), None, "{bad}");
        }
    }

    #[test]
    fn a_member_takes_its_number_from_its_host_name() {
        let addresses = parse("kv-{0..11}.kv.default.svc:47000").unwrap();
        assert_eq!(find("kv-1", &addresses).unwrap(), 1);
        assert_eq!(find("KV-11.kv.default.svc.cluster.local", &addresses).unwrap(), 11);
        assert!(
            find("kv-12", &addresses).unwrap_err().to_string().contains("make the list longer")
        );
        assert!(find("a", &parse("a:1,a:2").unwrap()).unwrap_err().to_string().contains(MEMBER));
    }
}
