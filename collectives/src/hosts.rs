//! Which members of a communicator share a host.

use std::collections::HashMap;

pub(crate) struct Hosts {
    /// The members on each host in order, and the hosts in the order of their first members.
    pub members: Vec<Vec<usize>>,
    /// Each host's first member.
    pub leaders: Vec<usize>,
    /// Each member's host.
    pub of: Vec<usize>,
    /// This rank's host, and its place among the members there.
    pub mine: (usize, usize),
    /// Whether going host by host visits the members in rank order.
    pub keep_order: bool,
}

impl Hosts {
    pub(crate) fn new(rank: usize, machines: impl Iterator<Item = u64>) -> Self {
        let (mut numbers, mut members, mut of) =
            (HashMap::new(), Vec::<Vec<usize>>::new(), Vec::new());
        for (member, machine) in machines.enumerate() {
            let host = *numbers.entry(machine).or_insert(members.len());
            members.resize_with(numbers.len(), Vec::new);
            members[host].push(member);
            of.push(host);
        }
        let mine = (of[rank], members[of[rank]].partition_point(|&member| member < rank));
        Self {
            leaders: members.iter().map(|members| members[0]).collect(),
            members,
            keep_order: of.is_sorted(),
            of,
            mine,
        }
    }

    #[inline]
    pub(crate) fn count(&self) -> usize {
        self.members.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hosts_are_numbered_by_their_first_members() {
        let hosts = Hosts::new(3, [9, 4, 9, 4, 7].into_iter());
        assert_eq!(hosts.members, [vec![0, 2], vec![1, 3], vec![4]]);
        assert_eq!((hosts.leaders, hosts.mine, hosts.keep_order), (vec![0, 1, 4], (1, 1), false));
        assert!(Hosts::new(0, [9, 9, 4].into_iter()).keep_order);
    }
}
