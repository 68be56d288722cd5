//! The thread that takes a rank's records away.

use std::io;
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread::JoinHandle;
use std::time::Duration;

/// How often records leave the rank, and so the most that a killed rank takes with it.
const INTERVAL: Duration = Duration::from_millis(100);

/// Dropping it waits for the last turn.
pub struct Periodic(Option<(Sender<()>, JoinHandle<()>)>);

impl Periodic {
    /// Calls `turn` at intervals, and tells it whether the turn is the last.
    ///
    /// # Errors
    /// If no thread can be started.
    pub fn start(name: &str, mut turn: impl FnMut(bool) + Send + 'static) -> io::Result<Self> {
        let (running, stopped) = mpsc::channel();
        let thread = std::thread::Builder::new().name(name.into()).spawn(move || {
            while stopped.recv_timeout(INTERVAL) == Err(RecvTimeoutError::Timeout) {
                turn(false);
            }
            turn(true);
        })?;
        Ok(Self(Some((running, thread))))
    }
}

impl Drop for Periodic {
    fn drop(&mut self) {
        if let Some((running, thread)) = self.0.take() {
            drop(running);
            // A panic there has been printed, and is no reason to fail the job.
            let _ = thread.join();
        }
    }
}
