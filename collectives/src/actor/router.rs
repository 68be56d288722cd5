//! One rank's end of the channel that all actors of a job share.
//!
//! A rank makes it when it first uses an actor. One task of the rank then receives every frame, whether or
//! not any mailbox is read, so credit and answers never wait behind a busy actor. One lock guards the
//! mailboxes and the calls. No code of the user's runs under it.

use std::collections::{BTreeMap, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::ops::Range;
use std::pin::pin;
use std::sync::Arc;
use std::task::Poll;

use parking_lot::{Condvar, Mutex};
use rankwire_runtime::{Channel, Communicator, Group, IfDropped, Promise, Site, error};

use super::clock::{self, Alarm, Clock};
use super::frame::{FRAME, Frame, Op, Refusal};
use super::inbox::{Inbox, Profile, Remains};
use super::peers::{Event, Peers, Woken};
use super::recent::Recent;
use super::sender::{Answer, Sender};
use super::{cycle, timer};
use crate::{Error, Request, Result};

/// The task receives this many frames before it lets the rank's other work run.
const BATCH: usize = 64;

pub(super) struct Router {
    pub channel: Arc<Channel>,
    state: Mutex<State>,
}

pub(super) struct State {
    pub io: Io,
    pub sender: Sender,
    pub inboxes: Inboxes,
    /// Those that wait for any change, as a rank does that is finishing.
    pub watchers: Vec<Promise<Answer>>,
}

/// What calls and mailboxes act through.
pub(super) struct Io {
    pub channel: Arc<Channel>,
    pub peers: Peers,
    pub clock: Clock,
    /// Why no call can be made any more.
    closed: Option<Error>,
    /// The requests to end once the lock has been released.
    ended: Vec<(Promise<Answer>, Result<Answer>)>,
}

pub(super) struct Inboxes {
    pub living: BTreeMap<u64, Inbox>,
    remains: Recent<u64, Remains>,
    /// The numbers given so far. They start at random, so an address of another job meets no actor.
    numbers: Range<u64>,
    /// How many asks the readers have taken and not answered.
    pub unanswered: usize,
    /// It changes whenever a reader gets on.
    pub progress: u64,
}

impl Io {
    pub(super) fn check_open(&self) -> Result<()> {
        self.closed.clone().map_or(Ok(()), Err)
    }

    pub(super) fn close(&mut self, error: Error) {
        self.closed.get_or_insert(error);
        self.clock.ring();
    }

    pub(super) fn resolve(&mut self, promise: Option<Promise<Answer>>, result: Result<Answer>) {
        self.ended.extend(promise.map(|promise| (promise, result)));
    }
}

impl Inboxes {
    /// Changes a mailbox, unless it is over.
    pub(super) fn with<T>(
        &mut self,
        io: &mut Io,
        number: u64,
        change: impl FnOnce(&mut Inbox, &mut Io) -> T,
    ) -> Option<T> {
        let inbox = self.living.get_mut(&number)?;
        let output = change(inbox, io);
        if inbox.is_over()
            && let Some(remains) = self.living.remove(&number)?.retire(io)
        {
            self.remains.insert(number, remains);
        }
        Some(output)
    }

    pub(super) fn for_each(&mut self, io: &mut Io, change: impl Fn(&mut Inbox, &mut Io)) {
        for number in Vec::from_iter(self.living.keys().copied()) {
            self.with(io, number, &change);
        }
    }

    fn on_frame(&mut self, io: &mut Io, source: usize, frame: Frame) {
        let number = frame.actor;
        if self.living.contains_key(&number) {
            self.with(io, number, |inbox, io| inbox.on_frame(io, source, frame));
        } else if let Some(remains) = self.remains.get(&number) {
            remains.on_frame(io, source, &frame);
        } else if self.numbers.contains(&number) {
            Remains::PLAIN.on_frame(io, source, &frame);
        } else {
            Remains::of_stranger().on_frame(io, source, &frame);
        }
    }
}

impl State {
    fn on_event(&mut self, from: usize, event: Event) {
        let Self { io, sender, inboxes, .. } = self;
        match event {
            Event::Gone(error) => {
                sender.fail(io, Some(from), &error);
                inboxes.for_each(io, |inbox, io| inbox.forget_sender(io, from));
            }
            Event::Frame(frame) => match frame.op {
                Op::Answer | Op::Failure | Op::Credit | Op::Stopping => {
                    sender.on_frame(io, from, frame);
                }
                Op::Probe => cycle::on_probe(self, from, &frame),
                Op::Deadlock => cycle::on_deadlock(self, &frame),
                Op::Tell | Op::Ask | Op::Flush | Op::Stop | Op::Count | Op::Fin | Op::Withdraw => {
                    sender.observe_call(frame.call);
                    inboxes.on_frame(io, from, frame);
                }
            },
        }
    }

    /// Acts on the frames that have come, also those from this rank itself.
    pub(super) fn settle(&mut self) {
        while let Some((from, event)) = self.io.peers.next_event() {
            self.on_event(from, event);
        }
    }

    fn halt(&mut self, error: &Error) {
        let Self { io, sender, inboxes, .. } = self;
        io.close(match error {
            Error::Closed { .. } => error::closed(format!(
                "the address is of generation {}, which has ended: {error}",
                io.channel.roster().generation
            )),
            _ => error.clone(),
        });
        sender.fail(io, None, error);
        inboxes.for_each(io, |inbox, io| inbox.close(io, error));
        io.peers.close();
    }
}

impl Router {
    /// The router of the rank that `member` belongs to.
    #[track_caller]
    pub(super) fn of(member: &Communicator) -> Result<Arc<Self>> {
        let site = Site::caller();
        member.router(|channel| {
            let (channel, woken) = (Arc::new(channel), Arc::<Woken>::default());
            let first = RandomState::new().hash_one(()) >> 1;
            let router = Arc::new_cyclic(|router| {
                let io = Io {
                    channel: channel.clone(),
                    peers: Peers::new(channel.clone(), woken.clone()),
                    clock: Clock::new(router.clone()),
                    closed: None,
                    ended: Vec::new(),
                };
                let inboxes = Inboxes {
                    living: BTreeMap::new(),
                    remains: Recent::new(),
                    numbers: first..first,
                    unanswered: 0,
                    progress: 0,
                };
                let state = State { io, sender: Sender::new(), inboxes, watchers: Vec::new() };
                Self { channel, state: Mutex::new(state) }
            });
            drop(router.channel.spawn(IfDropped::KeepMistake, router.clone().run(woken, site)));
            router
        })
    }

    /// Changes the state, and does what follows from that.
    pub(super) fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let mut state = self.state.lock();
        let output = change(&mut state);
        state.settle();
        let watchers = std::mem::take(&mut state.watchers);
        // One is the usual number, and then the list keeps its memory.
        let last = state.io.ended.pop();
        let others = Vec::from_iter(state.io.ended.drain(..));
        drop(state);
        others.into_iter().chain(last).for_each(|(promise, result)| promise.resolve(result));
        watchers.into_iter().for_each(|watcher| watcher.resolve(Ok(Answer::default())));
        output
    }

    /// A request that only says that it is time to look again.
    pub(super) fn wake_up(&self) -> (Promise<Answer>, Request<()>) {
        self.channel.promise(None, IfDropped::KeepMistake, |_| Ok(()))
    }

    /// Waits until `is_over` holds. It must end no request.
    pub(super) async fn until(&self, mut is_over: impl FnMut(&mut State) -> bool) {
        loop {
            let changed = {
                let mut state = self.state.lock();
                if is_over(&mut state) {
                    return;
                }
                let (watcher, changed) = self.wake_up();
                state.watchers.push(watcher);
                changed
            };
            let _ = changed.await;
        }
    }

    pub(super) fn open_inbox(
        &self,
        capacity: usize,
        group: Arc<Group>,
        site: Site,
    ) -> Arc<Profile> {
        self.change(|State { io, inboxes, .. }| {
            let number = inboxes.numbers.end;
            inboxes.numbers.end += 1;
            let profile =
                Arc::new(Profile { number, capacity, group, site, discards: false.into() });
            let mut inbox = Inbox::new(profile.clone());
            if io.closed.is_some() {
                inbox.stop(io, Refusal::Stopped);
            }
            inboxes.living.insert(number, inbox);
            profile
        })
    }

    /// Changes a mailbox, unless it is over.
    pub(super) fn with_inbox<T>(
        &self,
        number: u64,
        change: impl FnOnce(&mut Inbox, &mut Io) -> T,
    ) -> Option<T> {
        self.change(|State { io, inboxes, .. }| inboxes.with(io, number, change))
    }

    /// The rank's task, which lasts as long as the job.
    async fn run(self: Arc<Self>, woken: Arc<Woken>, site: Site) -> Result<()> {
        let own = self.channel.group().rank;
        // Whom it listens to: any rank, or the first of those that are gone until nothing is left of
        // theirs. With no other rank left it listens to its own, to hear of the job's end.
        let (mut leaving, mut usual, mut from) = (VecDeque::new(), None, None);
        let mut receive = pin!(Some(self.channel.receive(from, FRAME, site)));
        let error = std::future::poll_fn(|cx| {
            let news = woken.take(cx.waker());
            leaving.extend(news.leaving);
            if !news.ready.is_empty() {
                self.change(|state| {
                    news.ready.iter().for_each(|&rank| state.io.peers.advance(rank))
                });
            }
            let mut frames = Vec::new();
            let poll = loop {
                let wanted = leaving.front().copied().or(usual);
                if std::mem::replace(&mut from, wanted) != wanted || receive.is_none() {
                    // Dropping a receive puts its message back, for the next.
                    receive.set(None);
                    receive.set(Some(self.channel.receive(from, FRAME, site)));
                }
                let started = receive.as_mut().as_pin_mut().expect("it has just been started");
                let Poll::Ready(received) = started.poll(cx) else { break Poll::Pending };
                receive.set(None);
                match received {
                    Ok((source, message)) => frames.push((source, Some(message))),
                    Err(Error::Finished { .. } | Error::Lost { .. }) => match leaving.pop_front() {
                        Some(rank) => frames.push((rank, None)),
                        None => usual = Some(own),
                    },
                    // Nobody knows whose frame there was no memory for, so no call could be trusted to end.
                    Err(error @ Error::Limit { .. }) => {
                        let error = error::during(error, "a message between actors was lost");
                        self.channel.fail_finish(error.clone());
                        break Poll::Ready(error);
                    }
                    Err(error) => break Poll::Ready(error),
                }
                if frames.len() >= BATCH {
                    cx.waker().wake_by_ref();
                    break Poll::Pending;
                }
            };
            if !frames.is_empty() {
                self.channel.expect_more();
                self.change(|State { io, .. }| {
                    for (source, message) in frames {
                        match message {
                            Some(message) => io.peers.receive(source, message),
                            None => io.peers.end(source),
                        }
                    }
                });
            }
            poll
        })
        .await;
        self.change(|state| state.halt(&error));
        woken.close();
        Ok(())
    }

    /// Rings the alarms that are due.
    pub(super) fn ring_alarms(&self) {
        self.change(|state| {
            let now = clock::now();
            while let Some((number, at, alarm)) = state.io.clock.take_due(now) {
                match alarm {
                    Alarm::Deadline(call) => state.sender.time_out(&mut state.io, call),
                    Alarm::Probe(actor) => cycle::on_alarm(state, actor),
                    Alarm::Tick(tick) => timer::on_alarm(state, number, at, tick),
                    Alarm::Look => {}
                }
            }
        });
    }

    /// The loop of the clock's thread.
    pub(super) fn keep_time(&self, bell: &Condvar) {
        loop {
            self.ring_alarms();
            let mut state = self.state.lock();
            if state.io.closed.is_some() {
                return;
            }
            match state.io.clock.plan_sleep() {
                Some(at) => _ = bell.wait_until(&mut state, at),
                None => bell.wait(&mut state),
            }
        }
    }
}
