//! One rank's line to one mailbox: it keeps the letters in order and within the mailbox's capacity,
//! and gives each ask its answer.
//!
//! While anything waits, a task of the rank listens for answers. So the callers' requests progress
//! whether or not they are polled, and a dropped ask leaves no reply behind.

use std::collections::{HashMap, VecDeque};
use std::pin::Pin;
use std::sync::Arc;

use futures_lite::future::{block_on, poll_once};
use parking_lot::Mutex;
use rankwire_runtime::payload::Parcel;
use rankwire_runtime::trace::Roaming;
use rankwire_runtime::{Backlog, IfDropped, error, ready};
use tokio::sync::oneshot;

use super::post::{self, FIRST_ASK, HANG_UP, Post, ROOM, STOP, STOPPED, TELL, WELCOME};
use crate::{Buffer, Error, Message, Raw, Request, Result};

/// The most letters that may wait for room on one line.
const MOST_WAITING: usize = 1 << 16;

pub(super) struct Line {
    pub post: Arc<Post>,
    pub to: usize,
    state: Mutex<State>,
}

struct State {
    /// How many more letters the mailbox takes.
    room: usize,
    waiting: VecDeque<Outgoing>,
    /// The asks that have been sent, by tag.
    asks: HashMap<u32, Caller>,
    last_ask: u32,
    is_listening: bool,
    /// Why no letter can be delivered any more.
    broken: Option<Error>,
    admission: Admission,
    /// Dropped when no letter waits any more, for a rank that is finishing.
    draining: Option<oneshot::Sender<()>>,
}

#[derive(PartialEq)]
enum Admission {
    MustKnock,
    HasKnocked,
    LetIn,
}

/// Gets an ask's reply, or `None` once any other letter has been sent.
type Caller = oneshot::Sender<Result<Option<Raw>>>;

struct Outgoing {
    letter: Draft,
    caller: Caller,
}

/// A letter that has not been sent yet.
pub(super) struct Draft {
    /// `None` for an ask, which is numbered when it is sent.
    pub tag: Option<u32>,
    pub parcel: Parcel,
    pub span: Arc<Roaming>,
    pub _presence: Option<Arc<Presence>>,
}

/// Shared by the addresses of a rank's own mailbox, which must know when the last has gone.
pub(super) struct Presence(pub Arc<Post>);

impl Drop for Presence {
    fn drop(&mut self) {
        // It fails only when the mailbox's own receive does.
        let _ = self.0.letters.post(self.0.rank(), HANG_UP, post::text(""), self.0.site);
    }
}

impl Line {
    pub(super) fn new(post: Arc<Post>, to: usize) -> Arc<Self> {
        let (room, last_ask) = (post.capacity, FIRST_ASK);
        let (waiting, asks) = (VecDeque::new(), HashMap::new());
        let admission =
            if post.door.must_knock_at(to) { Admission::MustKnock } else { Admission::LetIn };
        let state = State {
            admission,
            draining: None,
            room,
            waiting,
            asks,
            last_ask,
            is_listening: false,
            broken: None,
        };
        let line = Arc::new(Self { post, to, state: Mutex::new(state) });
        line.post.letters.flush_at_finish(Arc::<Self>::downgrade(&line));
        line
    }

    /// Sends a letter after all earlier ones. `finish` makes the request's result.
    pub(super) fn send<T: Send + 'static>(
        self: &Arc<Self>,
        letter: Draft,
        finish: impl FnOnce(Result<Option<Raw>>) -> Result<T> + Send + 'static,
    ) -> Request<T> {
        let (caller, mut answer) = oneshot::channel();
        let if_dropped = self.if_dropped(letter.tag);
        let mut state = self.state.lock();
        while !state.is_listening
            && state.broken.is_none()
            && let Some(answer) = block_on(poll_once(self.next_answer()))
        {
            self.hear(&mut state, answer);
        }
        if state.waiting.len() >= MOST_WAITING {
            let message =
                format!("{MOST_WAITING} messages wait for room in one mailbox; await them");
            return self.ended(if_dropped, finish(Err(error::limit(message))));
        }
        state.waiting.push_back(Outgoing { letter, caller });
        self.advance(&mut state);
        let must_listen = !state.is_idle() && !std::mem::replace(&mut state.is_listening, true);
        drop(state);
        if must_listen {
            drop(self.post.answers.spawn(IfDropped::KeepMistake, self.clone().listen()));
        }
        match answer.try_recv() {
            Ok(answer) => self.ended(if_dropped, finish(answer)),
            Err(_) => self.post.answers.spawn(if_dropped, async {
                finish(answer.await.unwrap_or_else(|_| Err(error::closed("the job has ended"))))
            }),
        }
    }

    fn if_dropped(&self, tag: Option<u32>) -> IfDropped {
        if tag == Some(TELL) && !self.post.discards() {
            IfDropped::KeepRefusal
        } else {
            IfDropped::KeepMistake
        }
    }

    /// A request that has ended, and whose error is not lost if it is dropped.
    pub(super) fn ended<T: Send + 'static>(
        &self,
        if_dropped: IfDropped,
        result: Result<T>,
    ) -> Request<T> {
        if result.is_ok() {
            ready(result)
        } else {
            self.post.answers.spawn(if_dropped, async { result })
        }
    }

    fn next_answer(&self) -> impl Future<Output = Result<Message<Raw>>> + Send + use<> {
        self.post.answers.listen(Some(self.to), self.post.site)
    }

    async fn listen(self: Arc<Self>) -> Result<()> {
        loop {
            let answer = self.next_answer().await;
            let mut state = self.state.lock();
            self.hear(&mut state, answer);
            self.advance(&mut state);
            if state.is_idle() {
                state.is_listening = false;
                return Ok(());
            }
        }
    }

    fn hear(&self, state: &mut State, answer: Result<Message<Raw>>) {
        let blame = |words: &Raw| self.post.blame(self.to, &String::from_utf8_lossy(words));
        match answer {
            Err(error) => {
                state.asks.drain().for_each(|(_, caller)| answer_with(caller, Err(error.clone())));
                state.broken.get_or_insert(error);
            }
            Ok(Message { tag: STOPPED, data, .. }) => state.broken = Some(blame(&data)),
            Ok(Message { tag: WELCOME, .. }) => state.admission = Admission::LetIn,
            Ok(Message { tag: ROOM, .. }) => state.room += self.post.batch(),
            Ok(Message { tag, data, .. }) => {
                let reply =
                    if data.is::<Buffer<u8>>() { Err(blame(&data)) } else { Ok(Some(data)) };
                if let Some(caller) = state.asks.remove(&tag) {
                    answer_with(caller, reply);
                }
            }
        }
    }

    /// Sends the letters that there is room for, or fails all that wait.
    fn advance(&self, state: &mut State) {
        while let Some(Outgoing { letter, .. }) = state.waiting.front() {
            let answer = match &state.broken {
                Some(error) => Some(Err(error.clone())),
                None if state.admission == Admission::MustKnock => {
                    state.admission = Admission::HasKnocked;
                    state.broken = self.post.knock(self.to).err();
                    continue;
                }
                None if state.room == 0 || state.admission != Admission::LetIn => return,
                None => {
                    let (tag, parcel, span) =
                        (letter.tag, letter.parcel.clone(), letter.span.clone());
                    let (number, post) = (tag.unwrap_or_else(|| state.number_ask()), &self.post);
                    match span.within(|| post.letters.post(self.to, number, parcel, post.site)) {
                        // The actor has stopped. The answer that says why is on its way.
                        Err(Error::Finished { .. }) => return,
                        Err(error) => Some(Err(error)),
                        Ok(()) => {
                            state.room -= 1;
                            state.broken = (tag == Some(STOP)).then(|| post.blame(self.to, ""));
                            tag.map(|_| Ok(None))
                        }
                    }
                }
            };
            let Outgoing { caller, .. } = state.waiting.pop_front().expect("it was at the front");
            match answer {
                Some(answer) => answer_with(caller, answer),
                None => _ = state.asks.insert(state.last_ask, caller),
            }
        }
        state.draining = None;
    }
}

/// Waiting for room could take for ever, as when two finishing ranks hold each other's unread
/// mailbox. So the letters become ordinary sends, which a finish knows how to see out.
impl Backlog for Line {
    fn flush(&self) {
        let mut state = self.state.lock();
        state.room = usize::MAX / 2;
        self.advance(&mut state);
    }

    /// Letters that wait to be let in are not sends yet.
    fn drain(self: Arc<Self>) -> Option<Pin<Box<dyn Future<Output = ()> + Send>>> {
        let (mut state, (draining, drained)) = (self.state.lock(), oneshot::channel());
        (state.admission != Admission::LetIn && !state.waiting.is_empty()).then(|| {
            state.draining = Some(draining);
            Box::pin(async { _ = drained.await }) as _
        })
    }
}

fn answer_with(caller: Caller, answer: Result<Option<Raw>>) {
    // A caller's task outlives its request, and is gone only with the rank.
    let _ = caller.send(answer);
}

impl State {
    fn is_idle(&self) -> bool {
        self.waiting.is_empty() && self.asks.is_empty()
    }

    fn number_ask(&mut self) -> u32 {
        loop {
            self.last_ask = self.last_ask.wrapping_add(1).max(FIRST_ASK);
            if !self.asks.contains_key(&self.last_ask) {
                return self.last_ask;
            }
        }
    }
}
