//! Carries frames to and from each rank, in order, and tells when a rank that is needed has gone.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use parking_lot::Mutex;
use rankwire_runtime::payload::{Carried, Parcel};
use rankwire_runtime::{Channel, Pending, Site};

use super::frame::{FRAME, Frame, NEVER, PART, Partial};
use crate::{Error, Raw, Result};

pub(super) struct Peers {
    channel: Arc<Channel>,
    peers: BTreeMap<usize, Peer>,
    woken: Arc<Woken>,
    events: VecDeque<(usize, Event)>,
}

pub(super) enum Event {
    Frame(Frame),
    /// The rank has finished or is lost, and all of its frames have come.
    Gone(Error),
}

/// What the router's task has to see to.
#[derive(Default)]
pub(super) struct Woken(Mutex<(News, Option<Waker>)>);

#[derive(Default)]
pub(super) struct News {
    /// The peers of which an operation has ended.
    pub ready: Vec<usize>,
    /// Those that have just been found gone. Their last frames may not have been received yet.
    pub leaving: Vec<usize>,
}

struct PeerWaker(Arc<Woken>, usize);

struct Peer {
    waker: Waker,
    /// A send that the link has not taken yet. The others wait behind it.
    sending: Option<Pending<()>>,
    unsent: VecDeque<(u32, Parcel)>,
    /// The first of these waits for a part, which this receives.
    arriving: VecDeque<Partial>,
    part: Option<Pending<(usize, Raw)>>,
    /// How many calls and mailboxes wait for the peer. While any do, it is watched, and so pinged.
    needs: usize,
    watch: Option<Pending<(usize, Raw)>>,
    absence: Option<Error>,
    is_read_to_end: bool,
    is_gone: bool,
}

impl Woken {
    fn add(&self, add: impl FnOnce(&mut News)) {
        let mut state = self.0.lock();
        add(&mut state.0);
        let task = state.1.take();
        drop(state);
        task.into_iter().for_each(Waker::wake);
    }

    pub(super) fn take(&self, task: &Waker) -> News {
        let mut state = self.0.lock();
        state.1.get_or_insert_with(|| task.clone());
        std::mem::take(&mut state.0)
    }

    /// Lets go of the task, which has ended.
    pub(super) fn close(&self) {
        self.add(|_| {});
    }
}

impl Wake for PeerWaker {
    fn wake(self: Arc<Self>) {
        self.0.add(|news| news.ready.push(self.1));
    }
}

/// Takes the result of an operation, if it has ended.
fn collect<T>(operation: &mut Option<Pending<T>>, waker: &Waker) -> Option<Result<T>> {
    let Poll::Ready(result) = operation.as_mut()?.as_mut().poll(&mut Context::from_waker(waker))
    else {
        return None;
    };
    *operation = None;
    Some(result)
}

impl Peers {
    pub(super) fn new(channel: Arc<Channel>, woken: Arc<Woken>) -> Self {
        Self { channel, peers: BTreeMap::new(), woken, events: VecDeque::new() }
    }

    fn own_rank(&self) -> usize {
        self.channel.group().rank
    }

    fn peer(&mut self, rank: usize) -> &mut Peer {
        self.peers.entry(rank).or_insert_with(|| Peer {
            waker: Arc::new(PeerWaker(self.woken.clone(), rank)).into(),
            sending: None,
            unsent: VecDeque::new(),
            arriving: VecDeque::new(),
            part: None,
            needs: 0,
            watch: None,
            absence: None,
            is_read_to_end: false,
            is_gone: false,
        })
    }

    pub(super) fn next_event(&mut self) -> Option<(usize, Event)> {
        self.events.pop_front()
    }

    /// Why nothing can be sent to a rank, if that is known.
    pub(super) fn absence(&self, rank: usize) -> Option<&Error> {
        self.peers.get(&rank)?.absence.as_ref()
    }

    /// Whether a rank's [`Event::Gone`] has been given out. That happens only once it is
    /// [needed](Self::need), or a send to it has failed.
    pub(super) fn is_gone(&self, rank: usize) -> bool {
        self.peers.get(&rank).is_some_and(|peer| peer.is_gone)
    }

    /// Whether the core has been given every frame.
    pub(super) fn are_flushed(&self) -> bool {
        self.peers.values().all(|peer| peer.unsent.is_empty())
    }

    /// Sends a frame after all earlier ones, unless the rank is [gone](Self::absence).
    pub(super) fn send(&mut self, to: usize, frame: Frame) {
        if to == self.own_rank() {
            return self.events.push_back((to, Event::Frame(frame)));
        }
        let (message, parts) = frame.encode(&self.channel, to);
        let peer = self.peer(to);
        if peer.absence.is_none() {
            peer.unsent.push_back((FRAME, message));
            peer.unsent.extend(parts.into_iter().map(|part| (PART, part)));
            if peer.sending.is_none() {
                self.advance_sends(to);
            }
        }
    }

    fn advance_sends(&mut self, to: usize) {
        let Some(peer) = self.peers.get_mut(&to) else { return };
        let error = loop {
            if let Some(Err(error)) = collect(&mut peer.sending, &peer.waker) {
                break error;
            }
            let Some((tag, parcel)) = peer.unsent.pop_front_if(|_| peer.sending.is_none()) else {
                return;
            };
            match self.channel.post(to, tag, parcel, Site::caller()) {
                Ok(sending) => peer.sending = sending,
                Err(error) => break error,
            }
        };
        self.note_absence(to, error);
    }

    /// Something waits for a rank, until it is [released](Self::release).
    pub(super) fn need(&mut self, rank: usize, site: Site) {
        if rank == self.own_rank() {
            return;
        }
        let peer = self.peer(rank);
        peer.needs += 1;
        if peer.needs == 1 && peer.absence.is_none() {
            let watch = Box::pin(self.channel.receive(Some(rank), NEVER, site));
            self.peer(rank).watch = Some(watch);
            self.check_watch(rank);
        }
    }

    pub(super) fn release(&mut self, rank: usize) {
        if let Some(peer) = self.peers.get_mut(&rank) {
            peer.needs = peer.needs.saturating_sub(1);
            peer.watch.take_if(|_| peer.needs == 0);
        }
    }

    fn check_watch(&mut self, rank: usize) {
        let peer = self.peer(rank);
        if let Some(Err(error)) = collect(&mut peer.watch, &peer.waker) {
            self.note_absence(rank, error);
        }
    }

    fn note_absence(&mut self, rank: usize, error: Error) {
        let peer = self.peer(rank);
        (peer.watch, peer.sending, peer.unsent) = (None, None, VecDeque::new());
        if peer.absence.is_none() {
            peer.absence = Some(error);
            self.woken.add(|news| news.leaving.push(rank));
        }
    }

    /// An operation of this peer's has ended.
    pub(super) fn advance(&mut self, rank: usize) {
        self.advance_sends(rank);
        self.check_watch(rank);
        self.assemble(rank);
    }

    /// A message has come with the tag of frames.
    pub(super) fn receive(&mut self, from: usize, message: Raw) {
        let Some(partial) = Partial::decode(message.into_parcel()) else { return };
        let peer = self.peer(from);
        peer.arriving.push_back(partial);
        if peer.part.is_none() {
            self.assemble(from);
        }
    }

    /// No more will come with that tag from a peer that is gone.
    pub(super) fn end(&mut self, rank: usize) {
        self.peer(rank).is_read_to_end = true;
        self.assemble(rank);
    }

    fn assemble(&mut self, from: usize) {
        let Some(peer) = self.peers.get_mut(&from) else { return };
        while let Some(first) = peer.arriving.front_mut() {
            if first.is_whole() {
                let whole = peer.arriving.pop_front().map(Partial::into_frame);
                self.events.extend(whole.map(|frame| (from, Event::Frame(frame))));
                continue;
            }
            let receive = || Box::pin(self.channel.receive(Some(from), PART, Site::caller())) as _;
            peer.part.get_or_insert_with(receive);
            match collect(&mut peer.part, &peer.waker) {
                None => return,
                Some(Ok((_, part))) => first.add(Ok(part.into_parcel())),
                Some(Err(error @ Error::Limit { .. })) => first.add(Err(error)),
                Some(Err(_)) => _ = peer.arriving.pop_front(),
            }
        }
        if std::mem::take(&mut peer.is_read_to_end) {
            peer.is_gone = true;
            self.events.extend(peer.absence.clone().map(|error| (from, Event::Gone(error))));
        }
    }

    /// Drops every operation, since the job has ended.
    pub(super) fn close(&mut self) {
        self.peers.clear();
    }
}
