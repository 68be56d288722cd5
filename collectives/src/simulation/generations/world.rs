//! Processes with real members, on a simulated clock. Each generation is a simulated job of its own.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::future::poll_fn;
use std::pin::Pin;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use fastrand::Rng;
use rankwire_runtime::Communicator;
use rankwire_runtime::settings::Settings;
use rankwire_runtime::sim::{Simulation, TICK};
use tokio::sync::{mpsc, oneshot};

use crate::member::platform::{Caller, Comms, Platform, Trouble};
use crate::member::protocol::{self, Setup};
use crate::member::view::{Candidate, Entry, View};
use crate::simulation::Woken;
use crate::{Member, Result};

const FOR_EVER: u32 = u32::MAX / 2;

thread_local! {
    static TICKS: Cell<u32> = const { Cell::new(0) };
}

pub(super) struct World {
    rng: RefCell<Rng>,
    /// How many members the processes that start now have in their lists.
    listed: Cell<usize>,
    processes: RefCell<Vec<Rc<Host>>>,
    jobs: RefCell<Vec<Rc<SimulatedJob>>>,
    /// For two processes, the tick until which they cannot reach each other.
    cuts: RefCell<BTreeMap<(usize, usize), u32>>,
    sleepers: RefCell<Vec<Waker>>,
}

/// One process, with its program and its member's thread.
struct Host {
    number: usize,
    threads: [Thread; 2],
    door: mpsc::UnboundedSender<Caller>,
    frozen_until: Cell<u32>,
    result: Rc<RefCell<Option<Result<()>>>>,
    views: RefCell<Vec<View>>,
}

struct Thread {
    future: RefCell<Option<Pin<Box<dyn Future<Output = ()>>>>>,
    woken: Arc<Woken>,
}

struct SimulatedJob {
    view: View,
    simulation: Simulation,
    /// Those of the ranks that have not started.
    worlds: RefCell<Vec<Option<Communicator>>>,
    /// How many ranks have started and not left.
    active: Cell<usize>,
}

/// A rank that has started.
pub(super) struct Rank(Rc<SimulatedJob>, usize);

#[derive(Clone)]
pub(super) struct Process(Weak<World>, usize);

/// In the simulation, how to reach a process is its index.
pub(super) fn process_of(entry: &Entry) -> usize {
    entry.process.info.as_u64().expect("it is an index") as usize
}

impl Thread {
    fn new(future: impl Future<Output = ()> + 'static) -> Self {
        Self { future: RefCell::new(Some(Box::pin(future))), woken: Arc::new(Woken(true.into())) }
    }

    fn step(&self) -> bool {
        let mut future = self.future.borrow_mut();
        let Some(running) = future.as_mut().filter(|_| self.woken.0.swap(false, Relaxed)) else {
            return false;
        };
        let waker = Waker::from(self.woken.clone());
        if running.as_mut().poll(&mut Context::from_waker(&waker)).is_ready() {
            *future = None;
        }
        true
    }
}

impl World {
    pub(super) fn new(rng: Rng, listed: usize) -> Rc<Self> {
        TICKS.set(0);
        Rc::new(Self {
            rng: rng.into(),
            listed: listed.into(),
            processes: RefCell::default(),
            jobs: RefCell::default(),
            cuts: RefCell::default(),
            sleepers: RefCell::default(),
        })
    }

    pub(super) fn list(&self, members: usize) {
        self.listed.set(members);
    }

    /// Starts a process, to which the address of `number` leads from now on.
    pub(super) fn spawn(
        self: &Rc<Self>,
        number: usize,
        program: impl AsyncFnOnce(Member, Process) -> Result<()> + 'static,
    ) -> usize {
        let process = Process(Rc::downgrade(self), self.processes.borrow().len());
        let ((member, thread_end), (door, calls)) =
            (Member::unstarted(number), mpsc::unbounded_channel());
        let settings = Settings { join_timeout: Duration::MAX, ..Settings::default() };
        let setup = Setup::new(number, vec![String::new(); self.listed.get()], &settings);
        let (index, platform, result) = (process.1, process.clone(), Rc::<RefCell<_>>::default());
        let noted = result.clone();
        let threads = [
            Thread::new(async move { drop(noted.replace(Some(program(member, process).await))) }),
            Thread::new(async move { protocol::run(&platform, &setup, &thread_end, calls).await }),
        ];
        let (frozen_until, views) = Default::default();
        self.processes.borrow_mut().push(Rc::new(Host {
            number,
            threads,
            door,
            frozen_until,
            result,
            views,
        }));
        index
    }

    fn host(&self, process: usize) -> Rc<Host> {
        self.processes.borrow()[process].clone()
    }

    pub(super) fn is_alive(&self, process: usize) -> bool {
        let is_running =
            |thread: &Thread| thread.future.try_borrow().map_or(true, |it| it.is_some());
        self.processes.borrow()[process].threads.iter().any(is_running)
    }

    pub(super) fn result(&self, process: usize) -> Option<Result<()>> {
        self.host(process).result.borrow().clone()
    }

    fn is_awake(&self, process: usize) -> bool {
        self.processes.borrow()[process].frozen_until.get() <= TICKS.get()
    }

    /// For how many more ticks two processes cannot reach each other.
    fn cut(&self, one: usize, other: usize) -> u32 {
        let until = self.cuts.borrow().get(&(one.min(other), one.max(other))).copied();
        until.unwrap_or(0).saturating_sub(TICKS.get())
    }

    /// The jobs that a process has started, and its rank in each.
    fn ranks(&self, process: usize) -> Vec<(Rc<SimulatedJob>, usize)> {
        let rank_in = |job: &Rc<SimulatedJob>| {
            let rank = job.view.entries.iter().position(|entry| process_of(entry) == process)?;
            job.worlds.borrow()[rank].is_none().then(|| (job.clone(), rank))
        };
        self.jobs.borrow().iter().filter_map(rank_in).collect()
    }

    pub(super) fn kill(&self, process: usize) {
        self.ranks(process).iter().for_each(|(job, rank)| job.simulation.kill(*rank));
        self.host(process).threads.iter().for_each(|thread| drop(thread.future.take()));
    }

    pub(super) fn freeze(&self, process: usize, ticks: u32) {
        self.host(process).frozen_until.set(TICKS.get() + ticks);
        self.ranks(process).iter().for_each(|(job, rank)| job.simulation.freeze(*rank, ticks));
    }

    /// Parts some processes from the rest.
    pub(super) fn cut_off(&self, is_cut_off: impl FnMut(usize) -> bool, ticks: u32) {
        let side = Vec::from_iter((0..self.processes.borrow().len()).map(is_cut_off));
        self.cut_links(|one, other| side[one] != side[other], ticks);
    }

    /// Cuts the links between some pairs of processes, of which the earlier is named first.
    pub(super) fn cut_links(&self, mut is_cut: impl FnMut(usize, usize) -> bool, ticks: u32) {
        let count = self.processes.borrow().len();
        for (one, other) in pairs(count).filter(|&(one, other)| is_cut(one, other)) {
            self.cuts.borrow_mut().insert((one, other), TICKS.get() + ticks);
        }
        self.jobs.borrow().iter().for_each(|job| self.apply_cuts(job));
    }

    fn apply_cuts(&self, SimulatedJob { view, simulation, .. }: &SimulatedJob) {
        for (one, other) in pairs(view.entries.len()) {
            let ticks = self.cut(process_of(&view.entries[one]), process_of(&view.entries[other]));
            (ticks > 0).then(|| simulation.stall(one, other, ticks));
        }
    }

    /// Does one thing that can be done, and returns whether there was any.
    pub(super) fn step(&self) -> bool {
        let (threads, jobs) = (2 * self.processes.borrow().len(), self.jobs.borrow().clone());
        // Each rank's driver, and as many turns of the network.
        let turns = jobs
            .iter()
            .flat_map(|job| (0..2 * job.view.entries.len()).map(move |turn| (job, turn)));
        let turns = Vec::from_iter(turns);
        let act = |actor: usize| match actor.checked_sub(threads).map(|turn| turns[turn]) {
            None => self.is_awake(actor / 2) && self.host(actor / 2).threads[actor % 2].step(),
            Some((job, turn)) if turn % 2 == 0 => job.simulation.step(turn / 2),
            Some((job, _)) => job.simulation.carry(),
        };
        let count = threads + turns.len();
        let first = self.rng.borrow_mut().usize(..count);
        (first..first + count).any(|actor| act(actor % count))
    }

    pub(super) fn tick(&self) {
        TICKS.set(TICKS.get() + 1);
        let may_start = |job: &SimulatedJob, rank: usize| {
            job.worlds.borrow()[rank].is_some()
                && self.is_alive(process_of(&job.view.entries[rank]))
        };
        self.jobs.borrow_mut().retain(|job| {
            job.active.get() > 0 || (0..job.view.entries.len()).any(|rank| may_start(job, rank))
        });
        self.jobs.borrow().iter().for_each(|job| job.simulation.tick());
        self.sleepers.take().into_iter().for_each(Waker::wake);
    }

    fn job_of(&self, view: &View) -> Rc<SimulatedJob> {
        if let Some(job) = self.jobs.borrow().iter().find(|job| job.view.salt == view.salt) {
            assert!(
                job.view == *view,
                "two members have made different generations of one decision"
            );
            return job.clone();
        }
        let machines = Vec::from_iter(view.entries.iter().map(|entry| process_of(entry) as u64));
        let seed = self.rng.borrow_mut().u64(..);
        let (simulation, worlds) = Simulation::new(seed, &machines, &Settings::default());
        (0..machines.len()).for_each(|rank| simulation.freeze(rank, FOR_EVER));
        let worlds = RefCell::new(worlds.into_iter().map(Some).collect());
        let job =
            Rc::new(SimulatedJob { view: view.clone(), simulation, worlds, active: Cell::new(0) });
        self.apply_cuts(&job);
        self.jobs.borrow_mut().push(job.clone());
        job
    }
}

fn pairs(count: usize) -> impl Iterator<Item = (usize, usize)> {
    (0..count).flat_map(move |one| (one + 1..count).map(move |other| (one, other)))
}

impl Drop for Rank {
    fn drop(&mut self) {
        self.0.simulation.leave(self.1);
        self.0.active.set(self.0.active.get() - 1);
    }
}

impl Process {
    fn world(&self) -> Rc<World> {
        self.0.upgrade().expect("it outlives its processes")
    }

    /// The latest view with this number that the process has started.
    pub(super) fn view_of(&self, generation: u64) -> View {
        let host = self.world().host(self.1);
        host.views.borrow().iter().rfind(|view| view.generation == generation).unwrap().clone()
    }

    fn reaches(&self, other: usize) -> bool {
        let world = self.world();
        world.is_alive(other) && world.is_awake(other) && world.cut(self.1, other) == 0
    }
}

impl Platform for Process {
    type Sockets = ();
    type Job = Rank;
    type Session = usize;

    fn now() -> Duration {
        TICK * TICKS.get()
    }

    async fn sleep(&self, time: Duration) {
        let (end, mut noted) = (Self::now().saturating_add(time), None);
        poll_fn(|cx| {
            if noted.replace(TICKS.get()) != Some(TICKS.get()) {
                self.world().sleepers.borrow_mut().push(cx.waker().clone());
            }
            if Self::now() >= end { Poll::Ready(()) } else { Poll::Pending }
        })
        .await;
    }

    fn random(&self) -> u64 {
        self.world().rng.borrow_mut().u64(..)
    }

    fn open(&self) -> Result<((), serde_json::Value)> {
        Ok(((), self.1.into()))
    }

    fn start(&self, (): (), view: &View, rank: usize) -> Result<(Rank, Comms)> {
        let job = self.world().job_of(view);
        self.world().host(self.1).views.borrow_mut().push(view.clone());
        let comms = Comms::new(job.worlds.borrow_mut()[rank].take().expect("it starts once"));
        job.simulation.freeze(rank, 0);
        job.active.set(job.active.get() + 1);
        Ok((Rank(job, rank), comms))
    }

    async fn finish(&self, rank: Rank) -> Result<()> {
        rank.0.simulation.endpoint(rank.1).finish().await
    }

    async fn connect(&self, member: usize) -> Result<usize, Trouble> {
        let newest = self.world().processes.borrow().iter().rposition(|host| host.number == member);
        newest
            .filter(|&other| self.reaches(other))
            .ok_or(Trouble::Passing("does not answer".into()))
    }

    async fn apply(&self, other: usize, own: &Candidate) -> Result<View, Trouble> {
        let (reply, answer) = oneshot::channel();
        // A door that is closed drops the caller.
        let _ = self.world().host(other).door.send(Caller { request: own.clone(), reply });
        let answer = answer.await.ok();
        // An answer may be slow, and is then lost with its sender.
        self.sleep(TICK * (self.random() % 3) as u32).await;
        answer.filter(|_| self.reaches(other)).ok_or(Trouble::Passing("has hung up".into()))
    }
}
