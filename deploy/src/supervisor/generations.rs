//! Forms the generations of a program that uses `Member`, and restarts ranks for `--respawn`.
//!
//! The first generation is an ordinary roster. For each later one, the launcher asks every member
//! to apply, and the generation forms when all have. It waits for a rank that is being restarted,
//! so with `--respawn` the program never sees fewer ranks than it began with.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use rankwire_runtime::control::{Order, Participant};
use rankwire_runtime::{list_ranks, random_secret};
use serde_json::Value;

use super::{Action, GRACE, Supervisor};

/// After a member leaves, the others get this long to leave too, so that a program's normal end
/// forms no new generation.
const FOLLOWING: Duration = Duration::from_millis(500);
/// The time from a rank's end to its next start.
const PAUSE: Duration = Duration::from_millis(100);
/// A rank that has been restarted this many times within `RESPAWN_WINDOW` is not restarted again.
const MOST_RESPAWNS: usize = 10;
const RESPAWN_WINDOW: Duration = Duration::from_secs(60);

pub(super) struct Generations {
    number: u64,
    places: Vec<Place>,
    /// The peer info of each candidate for the next generation, and whether it is about to leave.
    candidates: BTreeMap<usize, (Value, bool)>,
    /// When the members must be asked to apply for the next generation.
    due: Option<Instant>,
    /// When the members were asked.
    asked: Option<Instant>,
    /// The end of the wait for a lost host's ranks. That wait does not count towards the join
    /// timeout.
    held_until: Option<Instant>,
}

#[derive(Clone, PartialEq)]
enum Place {
    Out,
    In,
    /// It has failed, and may still run. Once it has exited or its host is lost, the others go on at `not_before`.
    Failed {
        not_before: Instant,
        is_host_lost: bool,
        respawns: bool,
    },
    /// It has been started again after this failure, and is in no generation yet.
    Respawned(String),
}

impl Generations {
    pub(super) fn new(size: usize) -> Self {
        let (places, candidates) = (vec![Place::In; size], BTreeMap::new());
        Self { number: 0, places, candidates, due: None, asked: None, held_until: None }
    }

    /// Whether the next generation waits for a hello from `rank`.
    pub(super) fn awaits_newcomer(&self, rank: usize) -> bool {
        matches!(self.places[rank], Place::Respawned(_))
    }

    pub(super) fn stand(&mut self, now: Instant, rank: usize, info: Value, is_retiring: bool) {
        if matches!(self.places[rank], Place::In | Place::Respawned(_)) {
            self.candidates.insert(rank, (info, is_retiring));
            self.change_by(now);
        }
    }

    pub(super) fn leave(&mut self, now: Instant, rank: usize) {
        self.set(rank, Place::Out);
        self.change_by(now + FOLLOWING);
    }

    fn set(&mut self, rank: usize, place: Place) {
        self.places[rank] = place;
        self.candidates.remove(&rank);
    }

    fn change_by(&mut self, time: Instant) {
        self.due = Some(self.due.map_or(time, |due| due.min(time)));
    }

    fn ranks(&self, is: fn(&Place) -> bool) -> impl Iterator<Item = usize> {
        (0..self.places.len()).filter(move |&rank| is(&self.places[rank]))
    }

    fn members(&self) -> impl Iterator<Item = usize> {
        self.ranks(|place| *place == Place::In)
    }

    fn missing(&self) -> impl Iterator<Item = usize> {
        self.ranks(|place| *place != Place::Out).filter(|rank| !self.candidates.contains_key(rank))
    }

    fn form(&mut self) -> Order {
        let member = |(rank, (info, is_retiring))| {
            let is_new = std::mem::replace(&mut self.places[rank], Place::In) != Place::In;
            Participant { rank, info, is_new, is_retiring }
        };
        let members = Vec::from_iter(std::mem::take(&mut self.candidates).into_iter().map(member));
        (self.number, self.due, self.asked) = (self.number + 1, None, None);
        Order::Generation { number: self.number, secret: random_secret(), members }
    }
}

impl Supervisor {
    /// Records that the `ranks` of a lost host may keep running until `ended`.
    pub fn may_run_until(&mut self, ranks: &[usize], ended: Instant) {
        let Some(generations) = &mut self.generations else { return };
        for &rank in ranks.iter().filter(|&&rank| self.ranks[rank].exit.is_none()) {
            if let Place::Failed { not_before, is_host_lost, .. } = &mut generations.places[rank] {
                (*not_before, *is_host_lost) = (ended, true);
                generations.held_until = generations.held_until.max(Some(ended));
            }
        }
    }

    /// Takes a rank that has failed out of the generations, and tells whether it will be started again.
    pub(super) fn remove_member(&mut self, now: Instant, rank: usize) -> bool {
        let obstacle = self.policy.respawn.then(|| self.obstacle_to_respawn(now, rank));
        let respawns = obstacle == Some(None);
        if let Some(generations) = &mut self.generations {
            match generations.places[rank] {
                Place::Failed { respawns, .. } => return respawns,
                Place::Out => return false,
                Place::In | Place::Respawned(_) => {}
            }
            let not_before = now + PAUSE;
            generations.set(rank, Place::Failed { not_before, is_host_lost: false, respawns });
            generations.change_by(now);
            if self.ranks[rank].exit.is_none() && (respawns || self.policy.keep_going) {
                self.actions.push(Action::Kill { rank });
            }
        }
        let own = &self.ranks[rank];
        let is_news =
            self.end_at.is_none() && (self.generations.is_some() || own.joined && !own.is_member);
        self.actions.extend(match obstacle {
            Some(None) => Some(Action::Say(format!("{}; starting it again", own.account()))),
            Some(Some(why)) if is_news && !own.finished => {
                Some(Action::Say(format!("{own} is not started again, since {why}")))
            }
            _ => None,
        });
        respawns
    }

    fn obstacle_to_respawn(&self, now: Instant, rank: usize) -> Option<String> {
        let Some(generations) = &self.generations else {
            return Some("--respawn needs a program that uses rankwire::Member".into());
        };
        let is_recent = |start: &&Instant| now.duration_since(**start) < RESPAWN_WINDOW;
        if self.end_at.is_some() {
            Some("the job has failed".into())
        } else if generations.members().all(|member| member == rank) {
            Some("no other rank is left to hand it any state".into())
        } else if self.ranks[rank].respawns.iter().filter(is_recent).count() >= MOST_RESPAWNS {
            Some(format!("it has been {MOST_RESPAWNS} times within a minute"))
        } else {
            None
        }
    }

    /// Restarts ranks, asks the members to apply, and forms the next generation, as each step
    /// becomes due.
    pub(super) fn regroup(&mut self, now: Instant) {
        let is_hopeful = self.abandoned.is_none();
        let Some(mut generations) = self.generations.take_if(|_| is_hopeful) else { return };
        for rank in 0..self.ranks.len() {
            self.advance_place(now, rank, &mut generations);
        }
        if generations.members().next().is_none() {
            return self.drop_newcomers(&generations);
        }
        if generations.asked.is_none() && generations.due.is_some_and(|due| due <= now) {
            generations.asked = Some(now);
            self.order(None, Order::Regroup);
        }
        if let Some(asked) = generations.asked.filter(|_| self.end_at.is_none()) {
            let waited = now - generations.held_until.map_or(asked, |until| until.max(asked));
            let limit = self.policy.join_timeout.filter(|&limit| waited >= limit);
            if generations.missing().next().is_none() {
                self.order(None, generations.form());
            } else if let Some(limit) = limit {
                let reason = format!(
                    "generation {} cannot start: {} did not join within {} s. --join-timeout allows longer",
                    generations.number + 1,
                    list_ranks(Vec::from_iter(generations.missing())),
                    limit.as_secs_f64()
                );
                self.order(None, Order::Abandon { reason: reason.clone() });
                (self.abandoned, self.end_at) = (Some(reason), Some(now + GRACE));
            }
        }
        self.generations = Some(generations);
    }

    fn advance_place(&mut self, now: Instant, rank: usize, generations: &mut Generations) {
        let own = &mut self.ranks[rank];
        match generations.places[rank] {
            Place::Failed { not_before, is_host_lost, respawns }
                if not_before <= now && (is_host_lost || own.exit.is_some()) =>
            {
                if !respawns || self.end_at.is_some() {
                    return generations.set(rank, Place::Out);
                }
                generations.set(rank, Place::Respawned(own.fate()));
                own.respawn(now);
                self.actions.push(Action::Respawn { rank, count: own.respawns.len() as u32 });
                self.troubled.retain(|&troubled| troubled != rank);
                self.complaints.forget(rank);
                self.stalls.moving(rank);
            }
            // With `--respawn`, the exit status of a process that has dropped its member is waited for.
            Place::In | Place::Respawned(_)
                if own.exit.is_some() || own.left && !self.policy.respawn =>
            {
                generations.set(rank, Place::Out);
                generations.change_by(now);
            }
            _ => {}
        }
    }

    /// The last member has left or failed, so ranks that were started again have nothing to join.
    fn drop_newcomers(&mut self, generations: &Generations) {
        for (rank, place) in generations.places.iter().enumerate() {
            if let Place::Respawned(fate) = place {
                let cause = format!("{fate}, and the others had ended before it was back");
                self.ranks[rank].given_up = Some(cause);
                self.troubled.push(rank);
                self.actions.push(Action::Kill { rank });
            }
        }
    }
}
