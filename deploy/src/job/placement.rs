//! Which rank runs on which host.

use super::flags::Place;
use super::hosts::Host;

/// Gives each host its ranks. When the slots are full, they are filled again in the same order.
pub fn place(hosts: &[Host], ranks: usize, by: Place) -> Result<Vec<Vec<usize>>, String> {
    let most = |host: &Host| host.options.max_slots.map_or(usize::MAX, |most| most as usize);
    let room = hosts.iter().map(most).fold(0, usize::saturating_add);
    if room < ranks {
        return Err(format!("the hosts' max_slots allow {room} ranks, not {ranks}"));
    }
    let mut placed = vec![Vec::new(); hosts.len()];
    let (mut next, mut round) = (0, 1);
    while next < ranks {
        let before = next;
        for (host, mine) in hosts.iter().zip(&mut placed) {
            let free = (host.slots as usize * round).min(most(host)) - mine.len();
            let take = if by == Place::Host { free.min(1) } else { free }.min(ranks - next);
            mine.extend(next..next + take);
            next += take;
        }
        round += usize::from(next == before);
    }
    Ok(placed)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::job::hosts::parse_file;

    fn placed(hosts: &str, ranks: usize, by: Place) -> Result<String, String> {
        let placed = place(&parse_file("f", hosts, 9).unwrap(), ranks, by)?;
        Ok(placed
            .iter()
            .map(|ranks| rankwire_runtime::runs(ranks, ","))
            .collect::<Vec<_>>()
            .join("|"))
    }

    #[test]
    fn slots_fill_in_order_and_then_again() {
        assert_eq!(placed("a:3\nb:1", 2, Place::Slot).unwrap(), "0-1|");
        assert_eq!(placed("a:3\nb:1", 9, Place::Slot).unwrap(), "0-2,4-6,8|3,7");
        assert_eq!(placed("a:3\nb:1", 6, Place::Host).unwrap(), "0,2-4|1,5");
    }

    #[test]
    fn max_slots_is_never_passed() {
        assert_eq!(placed("a max_slots=1\nb", 4, Place::Slot).unwrap(), "0|1-3");
        assert!(placed("a max_slots=3", 4, Place::Host).unwrap_err().contains("allow 3 ranks"));
    }
}
