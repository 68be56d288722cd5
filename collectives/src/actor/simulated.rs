//! The actors' time in a simulation, which passes only when it is told to.

use std::cell::{Cell, RefCell};
use std::sync::Weak;
use std::time::{Duration, Instant};

use super::router::Router;

thread_local! {
    static NOW: Cell<Option<Instant>> = const { Cell::new(None) };
    static ROUTERS: RefCell<Vec<Weak<Router>>> = const { RefCell::new(Vec::new()) };
}

/// While it lives, it keeps the time of all actors on this thread.
pub(crate) struct Time(());

impl Time {
    pub(crate) fn start() -> Self {
        NOW.set(Some(Instant::now()));
        Self(())
    }

    pub(crate) fn pass(&self, time: Duration) {
        NOW.set(now().map(|now| now + time));
        let routers = ROUTERS.with_borrow(Clone::clone);
        routers.iter().filter_map(Weak::upgrade).for_each(|router| router.ring_alarms());
    }
}

impl Drop for Time {
    fn drop(&mut self) {
        NOW.take();
        ROUTERS.take();
    }
}

pub(super) fn now() -> Option<Instant> {
    NOW.get()
}

/// Takes on a router's alarms, if time is simulated.
pub(super) fn adopt(router: &Weak<Router>) -> bool {
    now().inspect(|_| ROUTERS.with_borrow_mut(|routers| routers.push(router.clone()))).is_some()
}
