//! The actor at the heart of a rank. It owns the mailboxes and the link, runs no user code and
//! reads no clock: it moves only when it is called.

mod calls;
mod context;
mod failure;
mod finish;
mod liveness;
mod ops;
mod receiving;
mod sending;
mod signals;
mod table;
mod unreceived;
mod waits;

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

pub(crate) use calls::place;
pub use calls::{Call, Site};
pub use context::Group;
pub(crate) use context::WORLD;
pub(crate) use ops::{Outcome, Route, Selector};
use rustc_hash::{FxHashMap, FxHashSet};
pub use unreceived::Unreceived;

use crate::bootstrap::Roster;
use crate::bootstrap::control::{Notice, Waits};
use crate::core::transfer::credit::{Credit, Debt};
use crate::core::transfer::matcher::Matches;
use crate::error::{Error, Result};
use crate::link::{Effort, Event, Link};
use crate::settings::Settings;
use crate::wire::OpId;
use crate::wire::{Class, Frame, Signal, SignatureCache};

const RECENT: usize = 16;

pub(crate) struct Engine {
    pub link: Box<dyn Link>,
    /// To be woken once the engine's lock is released.
    pub wakers: Vec<Waker>,
    /// Counts the operations that ended while a user's task was waiting for them.
    pub users_woken: u64,
    /// Counts what shows that the program is getting on. Pings do not.
    pub moves: u64,
    /// For the launcher.
    pub notices: Vec<Notice>,
    /// What ranks have last said of their stalls, if this one stands in for a launcher.
    pub stalls: FxHashMap<usize, Option<Waits>>,
    /// Why nothing works any more.
    halted: Option<Error>,
    rank: usize,
    roster: Arc<Roster>,
    peer_timeout: Option<Duration>,
    send_queue: u64,
    peers: Vec<Peer>,
    contexts: context::Contexts,
    ops: ops::Ops,
    /// The text behind each fingerprint that has been sent or received.
    texts: FxHashMap<u64, Arc<String>>,
    /// The cost of all sends that wait for room.
    held: u64,
    running_calls: usize,
    /// For how long nothing has come from another host.
    remote_silence: Duration,
    /// How many peers were long silent at the last tick.
    suspects: usize,
    /// Losses to tell other hosts of, once it is clear that this one can hear.
    unconfirmed: Vec<Signal>,
    finish: finish::Finish,
    unreceived: unreceived::Counts,
    /// Sends that nobody awaited, and that failed because their receiver had finished. It is told.
    unsent: unreceived::Counts,
    events: Vec<Event>,
    matches: Matches,
    /// Frames from this rank to itself.
    loopback: VecDeque<Frame>,
}

struct Peer {
    credit: Credit,
    held: VecDeque<sending::Held>,
    debt: Debt,
    /// Whether the peer has been told what this rank's receives wait for.
    told_wants: bool,
    /// The fingerprints whose text the peer has.
    defined: FxHashSet<u64>,
    /// Some of those, each at the place that its last bits give.
    recent: [u64; RECENT],
    stamps_sent: SignatureCache,
    stamps_received: SignatureCache,
    /// Whether it may define the user's types differently.
    is_foreign: bool,
    /// Whether a frame has gone either way.
    met: bool,
    /// Whether it has been sent news of a failure.
    has_bad_news: bool,
    pongs_due: u32,
    lost: Option<failure::Loss>,
    pulse: liveness::Heartbeat,
    parting: finish::Closing,
}

impl Peer {
    /// Notes that a frame has come, and returns whether it counts.
    #[inline]
    fn hear(&mut self) -> bool {
        if self.lost.is_none() {
            self.met = true;
            self.pulse.heard();
        }
        self.lost.is_none()
    }
}

impl Engine {
    pub(crate) fn new(roster: Arc<Roster>, settings: &Settings, link: Box<dyn Link>) -> Self {
        let peer = |peer| Peer {
            credit: Credit::new(roster.share(peer)),
            held: VecDeque::new(),
            debt: Debt::new(roster.share(roster.rank)),
            told_wants: false,
            defined: FxHashSet::default(),
            // No fingerprint belongs where these stand.
            recent: std::array::from_fn(|place| place as u64 + 1),
            stamps_sent: SignatureCache::default(),
            stamps_received: SignatureCache::default(),
            is_foreign: roster.is_foreign(peer),
            met: false,
            has_bad_news: false,
            pongs_due: 0,
            lost: None,
            pulse: liveness::Heartbeat::default(),
            parting: finish::Closing::default(),
        };
        Self {
            link,
            wakers: Vec::new(),
            users_woken: 0,
            moves: 0,
            notices: Vec::new(),
            stalls: FxHashMap::default(),
            halted: None,
            rank: roster.rank,
            peer_timeout: settings.peer_timeout,
            send_queue: settings.limits.send_queue as u64,
            peers: (0..roster.size()).map(peer).collect(),
            roster,
            contexts: context::Contexts::default(),
            ops: ops::Ops::default(),
            texts: FxHashMap::default(),
            held: 0,
            running_calls: 0,
            remote_silence: Duration::ZERO,
            suspects: 0,
            unconfirmed: Vec::new(),
            finish: finish::Finish::default(),
            unreceived: unreceived::Counts::default(),
            unsent: unreceived::Counts::default(),
            events: Vec::new(),
            matches: Vec::new(),
            loopback: VecDeque::new(),
        }
    }

    /// Polls the link once and acts on what it brings. Returns whether anything happened.
    #[inline]
    pub(crate) fn progress(&mut self, effort: Effort) -> bool {
        let worked = self.link.poll(effort, &mut self.events);
        if self.events.is_empty() { worked } else { self.on_events() }
    }

    fn on_events(&mut self) -> bool {
        let mut events = std::mem::take(&mut self.events);
        let mut index = 0;
        while let Some(event) = events.get_mut(index) {
            match event {
                Event::Frame(_, frame) if frame.head.class == Class::Signal => {
                    self.on_signal_among(&mut events, index)
                }
                event => self.on_event(event),
            }
            index += 1;
        }
        events.clear();
        self.events = events;
        self.settle();
        true
    }

    /// Does what the last call left over. Handlers queue work here rather than call each other.
    #[inline(always)]
    pub(crate) fn settle(&mut self) {
        if !self.loopback.is_empty() || !self.contexts.unused.is_empty() || self.is_finishing() {
            self.work_off();
        }
    }

    #[cold]
    fn work_off(&mut self) {
        loop {
            if let Some(mut frame) = self.loopback.pop_front() {
                self.on_frame(self.rank, &mut frame);
            } else if let Some(context) = self.contexts.unused.pop() {
                self.close_context(context);
            } else if !self.advance_finish() {
                return;
            }
        }
    }

    /// Frames are large, so they stay where they are and only their body is taken.
    #[inline]
    fn on_event(&mut self, event: &mut Event) {
        match *event {
            Event::Gone { peer, .. } if self.halted.is_some() => self.peers[peer].pongs_due = 0,
            _ if self.halted.is_some() => {}
            Event::Frame(peer, ref mut frame) => self.on_frame(peer, frame),
            Event::Sent(op) => self.complete(op, Ok(Outcome::Done)),
            Event::Heard { peer, mid_body } => {
                self.peers[peer].pulse.heard();
                self.moves += u64::from(mid_body);
            }
            Event::Gone { peer, ref cause, exited } => {
                self.notice_loss(peer, cause.clone(), exited)
            }
            Event::Expelled(by) => self.expelled(Some(by)),
        }
    }

    #[inline]
    fn on_frame(&mut self, from: usize, frame: &mut Frame) {
        let peer = &mut self.peers[from];
        if !peer.hear() {
            return;
        }
        match frame.head.class {
            Class::Data => match peer.stamps_received.unpack(&mut frame.head) {
                Ok(()) => self.on_data(from, frame),
                Err(malformed) => self.notice_loss(from, malformed.to_string(), false),
            },
            Class::Credit => self.on_credit(from, frame.head.tag),
            Class::Signal => self.on_signal_bytes(from, &frame.body),
        }
    }

    /// Hands a frame to the link, and returns whether it was taken whole.
    #[inline]
    fn emit(&mut self, to: usize, frame: &mut Frame, receipt: Option<OpId>) -> bool {
        if to == self.rank {
            self.loopback.push_back(frame.clone());
            return true;
        }
        let peer = &mut self.peers[to];
        peer.met = true;
        peer.stamps_sent.pack(&mut frame.head);
        peer.lost.is_none() && self.link.send(to, frame, receipt)
    }

    fn signal(&mut self, to: usize, signal: &Signal) {
        let peer = &mut self.peers[to];
        peer.pongs_due += u32::from(matches!(signal, Signal::Ping));
        peer.has_bad_news |= matches!(signal, Signal::Revoke { .. } | Signal::Abort { .. });
        self.emit(to, &mut Frame::signal(signal), None);
    }

    /// Makes sure that a peer has the text behind a fingerprint before it meets the fingerprint.
    #[inline]
    fn define(&mut self, to: usize, fingerprint: u64, text: impl FnOnce(&Self) -> String) {
        if self.peers[to].recent[fingerprint as usize % RECENT] != fingerprint {
            self.define_anew(to, fingerprint, text);
        }
    }

    #[cold]
    fn define_anew(&mut self, to: usize, fingerprint: u64, text: impl FnOnce(&Self) -> String) {
        self.peers[to].recent[fingerprint as usize % RECENT] = fingerprint;
        if self.peers[to].defined.insert(fingerprint) {
            self.signal(to, &Signal::Define { fingerprint, text: text(self) });
        }
    }

    fn text(&self, fingerprint: u64) -> Arc<String> {
        self.texts.get(&fingerprint).cloned().unwrap_or_else(|| Arc::new("unknown".into()))
    }

    #[inline]
    fn check_running(&self) -> Result<()> {
        self.halted.as_ref().map_or(Ok(()), |error| Err(error.clone()))
    }
}
