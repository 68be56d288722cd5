//! Groups: ordered sets of the world's ranks.

use std::collections::HashMap;
use std::sync::OnceLock;

use crate::constants::*;
use crate::handle::{Kind, Object, Ref, kind};
use crate::{Handle, Result, environment};

pub type Group = Ref<Members>;

pub struct Members {
    world_ranks: Vec<usize>,
    /// Each member's rank here, once that has been asked for.
    ranks: OnceLock<HashMap<usize, usize>>,
}

impl Kind for Members {
    kind!(Members, "group", Group, GROUP_NULL, ERR_GROUP);

    fn predefined(number: u32) -> Option<&'static Object<Self>> {
        static EMPTY: Object<Members> = Object::predefined(
            GROUP_EMPTY,
            Members { world_ranks: Vec::new(), ranks: OnceLock::new() },
        );
        (number == GROUP_EMPTY).then_some(&EMPTY)
    }
}

impl Group {
    pub(super) fn of(world_ranks: Vec<usize>) -> Result<Self> {
        match world_ranks[..] {
            [] => Handle::new(GROUP_EMPTY).get(),
            _ => Self::new(Members { world_ranks, ranks: OnceLock::new() }),
        }
    }
}

impl Members {
    pub(super) fn size(&self) -> usize {
        self.world_ranks.len()
    }

    pub(super) fn world_ranks(&self) -> &[usize] {
        &self.world_ranks
    }

    pub(super) fn rank_of(&self, world_rank: usize) -> Option<usize> {
        self.ranks
            .get_or_init(|| self.world_ranks.iter().copied().zip(0..).collect())
            .get(&world_rank)
            .copied()
    }

    /// This process's rank in it.
    pub(super) fn rank(&self) -> Result<Option<usize>> {
        Ok(self.rank_of(environment::runtime()?.roster().rank))
    }

    pub(super) fn check_within(&self, other: &Self) -> Result<()> {
        ensure!(
            self.only_in(other).next().is_none(),
            ERR_GROUP,
            "the group has a process that the communicator lacks"
        );
        Ok(())
    }

    fn only_in(&self, other: &Self) -> impl Iterator<Item = usize> {
        self.world_ranks.iter().copied().filter(|&member| other.rank_of(member).is_none())
    }

    fn check(&self, rank: i32) -> Result<usize> {
        let size = self.size();
        ensure!(
            (0..size as i32).contains(&rank),
            ERR_RANK,
            "rank {rank} is out of range for a group of size {size}"
        );
        Ok(rank as usize)
    }

    /// Checks a list of ranks, and tells for each member whether it is listed.
    fn listed(&self, ranks: &[i32]) -> Result<Vec<bool>> {
        let mut is_listed = vec![false; self.size()];
        for &rank in ranks {
            ensure!(
                !std::mem::replace(&mut is_listed[self.check(rank)?], true),
                ERR_RANK,
                "rank {rank} is listed twice"
            );
        }
        Ok(is_listed)
    }

    fn expand(&self, ranges: &[[i32; 3]]) -> Result<Vec<i32>> {
        let mut ranks = Vec::new();
        for &[first, last, stride] in ranges {
            let (distance, step) = (i64::from(last) - i64::from(first), i64::from(stride));
            ensure!(
                step != 0 && distance * step.signum() >= 0,
                ERR_ARG,
                "steps of {stride} do not lead from {first} to {last}"
            );
            for rank in (0..=distance / step).map(|nth| (i64::from(first) + nth * step) as i32) {
                self.check(rank)?;
                ensure!(ranks.len() < self.size(), ERR_RANK, "the ranges overlap");
                ranks.push(rank);
            }
        }
        Ok(ranks)
    }
}

fn create(world_ranks: impl Iterator<Item = usize>) -> Result<Handle<Members>> {
    Ok(Group::of(world_ranks.collect())?.hold())
}

fn or_undefined(rank: Option<usize>) -> i32 {
    rank.map_or(UNDEFINED, |rank| rank as i32)
}

pub fn group_size(group: &Group) -> Result<i32> {
    Ok(group.size() as i32)
}

pub fn group_rank(group: &Group) -> Result<i32> {
    group.rank().map(or_undefined)
}

pub fn group_translate_ranks(group: &Group, ranks: &[i32], other: &Group) -> Result<Vec<i32>> {
    let translate = |&rank: &i32| match rank {
        PROC_NULL => Ok(PROC_NULL),
        _ => Ok(or_undefined(other.rank_of(group.world_ranks[group.check(rank)?]))),
    };
    ranks.iter().map(translate).collect()
}

pub fn group_compare(group: &Group, other: &Group) -> Result<i32> {
    let is_similar = || group.size() == other.size() && group.only_in(other).next().is_none();
    Ok(if group.world_ranks == other.world_ranks {
        IDENT
    } else if is_similar() {
        SIMILAR
    } else {
        UNEQUAL
    })
}

pub fn group_union(group: &Group, other: &Group) -> Result<Handle<Members>> {
    create(group.world_ranks.iter().copied().chain(other.only_in(group)))
}

pub fn group_intersection(group: &Group, other: &Group) -> Result<Handle<Members>> {
    create(group.world_ranks.iter().copied().filter(|&member| other.rank_of(member).is_some()))
}

pub fn group_difference(group: &Group, other: &Group) -> Result<Handle<Members>> {
    create(group.only_in(other))
}

pub fn group_incl(group: &Group, ranks: &[i32]) -> Result<Handle<Members>> {
    group.listed(ranks)?;
    create(ranks.iter().map(|&rank| group.world_ranks[rank as usize]))
}

pub fn group_excl(group: &Group, ranks: &[i32]) -> Result<Handle<Members>> {
    let members = group.world_ranks.iter().zip(group.listed(ranks)?);
    create(members.filter(|&(_, is_listed)| !is_listed).map(|(&member, _)| member))
}

pub fn group_range_incl(group: &Group, ranges: &[[i32; 3]]) -> Result<Handle<Members>> {
    group_incl(group, &group.expand(ranges)?)
}

pub fn group_range_excl(group: &Group, ranges: &[[i32; 3]]) -> Result<Handle<Members>> {
    group_excl(group, &group.expand(ranges)?)
}

/// Any constructor may give `MPI_GROUP_EMPTY`, so that may be freed too.
pub fn group_free(group: &mut Handle<Members>) -> Result<()> {
    group.free(|_| Ok(()))
}
