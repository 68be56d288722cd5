//! Members come, go, die and are cut off, also in the middle of a change. All see the same generations, and none that
//! has been replaced holds a lease.

mod world;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use fastrand::Rng;
use futures_lite::future::or;
use tokio::sync::Notify;
use world::{Process, World};

use super::for_some_seeds;
use crate::member::view::View;
use crate::op::Sum;
use crate::{Generation, Lease, Member, Result};

/// A change after a silent death takes a peer timeout and a lease, of 50 and 28 ticks.
const SETTLING: usize = 900;

/// What the test knows of one process.
#[derive(Default)]
struct Diary {
    told_to_end: Notify,
    lease: RefCell<Option<Lease>>,
    /// The number and the members of the generation that it has taken last.
    latest: RefCell<Option<(u64, Vec<usize>)>>,
    /// Whether it has the service's state, which each generation hands to those that lack it.
    has_state: Cell<bool>,
}

struct Service {
    world: Rc<World>,
    diaries: Vec<Rc<Diary>>,
    /// Each number's newest process.
    newest: BTreeMap<usize, usize>,
    /// The newest generation that any program has been given.
    newest_view: Rc<RefCell<Option<View>>>,
    /// Whether the state has ever been missing after the first generation.
    has_lost_state: Rc<Cell<bool>>,
}

impl Service {
    fn new(rng: &mut Rng, size: usize) -> Self {
        let mut service = Self {
            world: World::new(rng.fork(), size),
            diaries: Vec::new(),
            newest: BTreeMap::new(),
            newest_view: Rc::default(),
            has_lost_state: Rc::default(),
        };
        (0..size).for_each(|number| service.start(number, rng));
        service
    }

    fn start(&mut self, number: usize, rng: &mut Rng) {
        let (diary, retires) = (Rc::<Diary>::default(), rng.bool());
        let (newest_view, has_lost_state) = (self.newest_view.clone(), self.has_lost_state.clone());
        self.diaries.push(diary.clone());
        let process =
            self.world.spawn(number, async move |mut member: Member, process: Process| {
                loop {
                    let told_to_end = async {
                        diary.told_to_end.notified().await;
                        Ok(None)
                    };
                    let Some(mut generation) =
                        or(async { member.next().await.map(Some) }, told_to_end).await?
                    else {
                        if retires && diary.latest.borrow().is_some() {
                            member.retire();
                            continue;
                        }
                        return member.leave().await;
                    };
                    note(&generation, &diary, process.view_of(generation.number), &newest_view);
                    let Ok(holders) =
                        generation.comm.allreduce_one(u32::from(diary.has_state.get()), Sum).await
                    else {
                        continue;
                    };
                    has_lost_state
                        .set(has_lost_state.get() || holders == 0 && generation.number > 0);
                    diary.has_state.set(true);
                    if generation.retiring.contains(&generation.comm.rank()) {
                        return member.leave().await;
                    }
                }
            });
        self.newest.insert(number, process);
    }

    fn end(&self, number: usize) {
        let diary = &self.diaries[self.newest[&number]];
        diary.told_to_end.notify_one();
    }

    /// Whether the newest processes of these numbers serve in one generation, and no others.
    fn is_settled(&self, numbers: &[usize]) -> bool {
        let latest = |number: &usize| {
            let diary = &self.diaries[self.newest[number]];
            let serves = diary.lease.borrow().as_ref().is_some_and(Lease::is_held);
            diary.latest.borrow().clone().filter(|_| serves && diary.has_state.get())
        };
        latest(&numbers[0]).is_some_and(|first| {
            first.1 == numbers
                && numbers.iter().all(|number| latest(number).as_ref() == Some(&first))
        })
    }

    /// Runs until `is_done`, and returns whether it got there. `meddle` is called before each step.
    fn run(
        &mut self,
        rng: &mut Rng,
        ticks: usize,
        mut meddle: impl FnMut(&mut Self, &mut Rng),
        is_done: impl Fn(&Self) -> bool,
    ) -> bool {
        for tick in 0..ticks {
            // Time may pass at any moment, but everything that can happen does so within a second.
            for _ in 0..if tick % 4 == 3 { usize::MAX } else { rng.usize(..400) } {
                meddle(self, rng);
                if !self.world.step() {
                    break;
                }
                self.check_leases();
            }
            if is_done(self) {
                return true;
            }
            self.world.tick();
        }
        false
    }

    fn settle(&mut self, rng: &mut Rng, numbers: &[usize]) {
        let is_settled = self.run(rng, SETTLING, |_, _| {}, |service| service.is_settled(numbers));
        assert!(is_settled, "{numbers:?} do not settle: {}", self.describe());
    }

    /// Once a generation has been given to anybody, no earlier process outside it holds a lease.
    fn check_leases(&self) {
        let Some(view) = &*self.newest_view.borrow() else { return };
        for (process, diary) in self.diaries.iter().enumerate() {
            let is_inside = view.entries.iter().any(|entry| world::process_of(entry) == process);
            let holds = || diary.lease.borrow().as_ref().is_some_and(Lease::is_held);
            assert!(
                is_inside || !self.world.is_alive(process) || !holds(),
                "process {process} holds a lease outside generation {}",
                view.generation
            );
        }
    }

    fn describe(&self) -> String {
        let describe = |(process, diary): (usize, &Rc<Diary>)| {
            format!("\n{process}: {:?} {:?}", diary.latest.borrow(), self.world.result(process))
        };
        self.diaries.iter().enumerate().map(describe).collect()
    }
}

/// Checks a generation that a program has been given against all that it and the others have had.
fn note(generation: &Generation, diary: &Diary, view: View, newest: &RefCell<Option<View>>) {
    let before = diary.latest.replace(Some((generation.number, generation.members.clone())));
    assert!(before.as_ref().is_none_or(|(number, _)| number + 1 == generation.number));
    assert_eq!(generation.new.contains(&generation.comm.rank()), before.is_none());
    diary.lease.replace(Some(generation.lease.clone()));
    let mut newest = newest.borrow_mut();
    match &*newest {
        Some(newest) if newest.generation == view.generation => {
            assert!(*newest == view, "there are two generations {}", view.generation);
        }
        Some(newest) if newest.generation > view.generation => {}
        _ => *newest = Some(view),
    }
}

#[test]
fn members_restart_in_turn_grow_and_shrink_with_no_error() {
    for_some_seeds(10, |rng| {
        let size = rng.usize(2..=4);
        let (mut service, all) = (Service::new(rng, size), Vec::from_iter(0..size));
        service.settle(rng, &all);
        for number in 0..size {
            service.end(number);
            let old = service.newest[&number];
            assert!(service.run(rng, SETTLING, |_, _| {}, |it| !it.world.is_alive(old)));
            service.start(number, rng);
            service.settle(rng, &all);
        }
        service.world.list(size + 2);
        (size..size + 2).for_each(|number| service.start(number, rng));
        service.settle(rng, &Vec::from_iter(0..size + 2));
        let kept = rng.usize(1..=size);
        (kept..size + 2).for_each(|number| service.end(number));
        service.settle(rng, &all[..kept]);
        (0..kept).for_each(|number| service.end(number));
        let processes = 0..service.diaries.len();
        let have_ended =
            |it: &Service| processes.clone().all(|process| !it.world.is_alive(process));
        assert!(service.run(rng, SETTLING, |_, _| {}, have_ended), "{}", service.describe());
        let has_ended_well = |process| matches!(service.world.result(process), Some(Ok(())));
        assert!(processes.clone().all(has_ended_well), "{}", service.describe());
        assert!(!service.has_lost_state.get());
    });
}

#[test]
fn a_service_goes_on_when_one_member_dies_in_the_middle_of_a_change() {
    for_some_seeds(4, |rng| {
        let size = rng.usize(3..=5);
        let mut service = Service::new(rng, size);
        service.settle(rng, &Vec::from_iter(0..size));
        service.world.list(size + 1);
        service.start(size, rng);
        let (victim, mut steps) = (rng.usize(..=size), rng.usize(..200 * size));
        let kill = |service: &mut Service, _: &mut Rng| {
            steps = steps.wrapping_sub(1);
            (steps == usize::MAX).then(|| service.world.kill(service.newest[&victim]));
        };
        assert!(service.run(rng, SETTLING, kill, |it| !it.world.is_alive(it.newest[&victim])));
        if rng.bool() {
            service.settle(rng, &Vec::from_iter((0..=size).filter(|&number| number != victim)));
        }
        service.start(victim, rng);
        service.settle(rng, &Vec::from_iter(0..=size));
        assert!(!service.has_lost_state.get());
    });
}

#[test]
fn a_member_that_reaches_only_one_other_does_not_end_the_service() {
    for_some_seeds(4, |rng| {
        let size = rng.usize(4..=5);
        let mut service = Service::new(rng, size);
        service.settle(rng, &Vec::from_iter(0..size));
        let (last, heard) = (size - 1, rng.usize(..size - 1));
        service.world.cut_links(|one, other| other == last && one != heard, u32::MAX / 2);
        service.settle(rng, &Vec::from_iter(0..last));
    });
}

#[test]
fn whatever_happens_no_process_holds_a_lease_once_it_has_been_replaced() {
    for_some_seeds(4, |rng| {
        let size = rng.usize(3..=5);
        let mut service = Service::new(rng, size);
        service.settle(rng, &Vec::from_iter(0..size));
        // With a number that nobody has, there is no second cold start.
        service.world.list(size + 3);
        let mut blows = rng.usize(2..8);
        let strike = |service: &mut Service, rng: &mut Rng| {
            if blows == 0 || rng.usize(..150 * size) > 0 {
                return;
            }
            blows -= 1;
            let (number, ticks) =
                (rng.usize(..size), *rng.choice(&[9, 20, 30, 52, 90, 1000]).unwrap());
            match rng.usize(..7) {
                0 => service.world.kill(service.newest[&number]),
                1 => service.world.freeze(service.newest[&number], ticks),
                2 => service.end(number),
                3 => service.start(rng.usize(..size + 2), rng),
                4 => service.world.cut_off(|_| rng.usize(..3) == 0, ticks),
                5 => service.world.cut_links(|_, _| rng.usize(..4) == 0, ticks),
                _ => {
                    let old = service.newest[&number];
                    service.world.cut_off(|process| process == old, ticks);
                    service.start(number, rng);
                }
            }
        };
        service.run(rng, 300, strike, |_| false);
        for process in 0..service.diaries.len() {
            let result: Option<Result<()>> = service.world.result(process);
            let is_explained =
                matches!(result, None | Some(Ok(()) | Err(crate::Error::LeftOut { .. })));
            assert!(is_explained, "{}", service.describe());
        }
    });
}
