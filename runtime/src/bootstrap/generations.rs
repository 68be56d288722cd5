//! Shares a process's one socket to the launcher among all of its generations.
//!
//! Each generation gets its own [`Launcher`]. A generation numbers its ranks from 0, but the
//! launcher knows each process by the rank that it was started as, so ranks are translated in both
//! directions.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::net::unix::pipe;

use super::control::{self, Notice, Order, Participant};
use super::{Keys, Launcher};
use crate::error::{self, Result};

/// The connection to the launcher of a process that takes part in several generations. It needs a
/// tokio runtime.
pub struct Generations {
    launcher: Arc<Launcher>,
    /// The rank that the process was started as.
    rank: usize,
    /// This is used only to learn when the socket is readable, so the socket can stay in blocking
    /// mode.
    socket: pipe::Receiver,
    /// The routes to the generations that have not ended, oldest first.
    routes: Mutex<Vec<Route>>,
}

/// What the launcher asks of a member.
pub enum MemberOrder {
    /// The member must apply for the next generation, with a [`Notice::Candidate`].
    Regroup,
    /// A new generation has formed.
    Formed(Box<Formed>),
}

/// A generation that the launcher has formed.
pub struct Formed {
    /// The generation's number. The first is 0.
    pub number: u64,
    /// The generation's members, in rank order.
    pub members: Vec<Participant>,
    pub(crate) keys: Keys,
    pub(crate) launcher: Arc<Launcher>,
}

/// The socket that passes orders to one generation.
struct Route {
    number: u64,
    orders: UnixStream,
    filter: Weak<Filter>,
}

/// Decides which of a generation's notices reach the launcher.
#[derive(Debug)]
pub(super) struct Filter {
    launcher: Arc<Launcher>,
    /// For each rank, the launcher's number for it and whether the launcher has reported it gone.
    /// The numbers ascend.
    ranks: Vec<(usize, AtomicBool)>,
    /// Whether the program is using this generation. Only then are its waits those of the process.
    is_in_use: AtomicBool,
}

impl Generations {
    /// Starts to watch the launcher's socket, for the process that was started as `rank`.
    ///
    /// # Errors
    /// Fails if the socket cannot be registered with tokio.
    pub fn new(launcher: Arc<Launcher>, rank: usize) -> Result<Self> {
        let socket = launcher.descriptor().try_clone_to_owned();
        let socket = socket.and_then(pipe::Receiver::from_owned_fd_unchecked);
        Ok(Self { launcher, rank, socket: socket.map_err(cannot)?, routes: Mutex::default() })
    }

    /// Asks for a place in the first generation or, after a respawn, in the next.
    pub fn hello(&self, info: serde_json::Value) {
        self.launcher.hello(info, true);
    }

    /// Passes orders on to the generations, and returns the first order that is for the member
    /// itself. Dropping the future loses no order.
    ///
    /// # Errors
    /// Fails if the launcher is gone, has given up on this process, or cannot form a generation.
    pub async fn next(&self) -> Result<MemberOrder> {
        loop {
            let order = self.next_order().await.map_err(|_| {
                self.routes.lock().clear();
                error::closed("the launcher is gone")
            })?;
            match order {
                Order::Regroup => return Ok(MemberOrder::Regroup),
                Order::Roster { secret, infos } => {
                    let member =
                        |(rank, info)| Participant { rank, info, is_new: true, is_retiring: false };
                    return self.add(
                        0,
                        &secret,
                        infos.into_iter().enumerate().map(member).collect(),
                    );
                }
                Order::Generation { number, secret, members } => {
                    if members.iter().any(|member| member.rank == self.rank) {
                        return self.add(number, &secret, members);
                    }
                }
                Order::Abandon { reason } => return Err(error::join(reason)),
                Order::Expelled => return Err(error::left_out("the others have given it up")),
                Order::Gone { rank, cause, exited } => self.pass_on(|filter| {
                    let rank = filter.ranks.binary_search_by_key(&rank, |it| it.0).ok()?;
                    filter.ranks[rank].1.store(true, Relaxed);
                    Some(Order::Gone { rank, cause: cause.clone(), exited })
                }),
                Order::Report => self.ask_for_report(),
            }
        }
    }

    /// Records that the program now uses generation `number`.
    pub fn set_in_use(&self, number: u64) {
        for route in &*self.routes.lock() {
            let is_in_use = route.number == number;
            route.filter.upgrade().inspect(|filter| filter.is_in_use.store(is_in_use, Relaxed));
        }
        // The launcher's report of the previous generation is out of date.
        self.ask_for_report();
    }

    fn ask_for_report(&self) {
        self.pass_on(|filter| filter.is_in_use.load(Relaxed).then_some(Order::Report));
    }

    async fn next_order(&self) -> io::Result<Order> {
        while !self.launcher.has_order()? {
            self.socket.readable().await?;
            // This clears the readiness before the next look.
            let _ = self.socket.try_io::<()>(|| Err(io::ErrorKind::WouldBlock.into()));
        }
        self.launcher.next_order()
    }

    fn add(&self, number: u64, secret: &str, members: Vec<Participant>) -> Result<MemberOrder> {
        let (orders, theirs) = UnixStream::pair().map_err(cannot)?;
        let mut routes = self.routes.lock();
        let filter = Arc::new(Filter {
            launcher: self.launcher.clone(),
            ranks: members.iter().map(|member| (member.rank, false.into())).collect(),
            is_in_use: routes.is_empty().into(),
        });
        // A generation that has ended reads no more, although the program may keep its communicator.
        orders.set_nonblocking(true).map_err(cannot)?;
        routes.retain(|route| route.filter.strong_count() > 0);
        routes.push(Route { number, orders, filter: Arc::downgrade(&filter) });
        let launcher = Arc::new(Launcher::filtered(theirs, filter));
        let formed = Formed { number, members, keys: Keys::new(secret.as_bytes()), launcher };
        Ok(MemberOrder::Formed(Box::new(formed)))
    }

    fn pass_on(&self, order_for: impl Fn(&Filter) -> Option<Order>) {
        for route in &*self.routes.lock() {
            if let Some(order) = route.filter.upgrade().and_then(|filter| order_for(&filter)) {
                let _ = (&route.orders).write_all(&control::encode(&order));
            }
        }
    }
}

impl Filter {
    pub(super) fn tell(&self, notice: &Notice) -> bool {
        let is_in_use = self.is_in_use.load(Relaxed);
        match notice {
            // The end of a generation is not that of its member.
            Notice::Finished | Notice::Left { .. } => true,
            Notice::Waits(_) | Notice::Moving | Notice::TimedOut { .. } if !is_in_use => true,
            // Another process may have that rank by now.
            Notice::Lost { rank, .. } if self.ranks[*rank].1.load(Relaxed) => true,
            Notice::Lost { rank, cause } => self
                .launcher
                .tell(&Notice::Lost { rank: self.ranks[*rank].0, cause: cause.clone() }),
            Notice::Waits(waits) => {
                let mut waits = waits.clone();
                for peer in waits.waits.iter_mut().flat_map(|wait| &mut wait.peers) {
                    *peer = self.ranks[*peer].0;
                }
                self.launcher.tell(&Notice::Waits(waits))
            }
            _ => self.launcher.tell(notice),
        }
    }
}

fn cannot(cause: io::Error) -> error::Error {
    error::join(error::name_limit(format!("cannot listen to the launcher: {cause}")))
}
