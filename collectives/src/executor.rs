//! The tokio runtime of a rank's body, and its end.
//!
//! A write to a tokio `File` returns before a blocking thread has done it. So a rank that ends must
//! wait for those threads, except the ones that read standard input, which may never end.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock, mpsc};
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use parking_lot::Mutex;
use rankwire_runtime::WorkerHooks;
use rankwire_runtime::error::name_limit;
use tokio::runtime::{Builder, Runtime};

use crate::Job;

/// How often the threads that are left are looked at.
const LOOK: Duration = Duration::from_millis(20);
/// A worker that has not started after this long may have been refused its thread.
const START: Duration = Duration::from_secs(1);

pub(crate) struct Executor {
    runtime: Runtime,
    /// The folders in /proc of its living threads.
    threads: Arc<Mutex<BTreeSet<PathBuf>>>,
    /// Set once the rank has joined.
    hooks: Arc<OnceLock<WorkerHooks>>,
}

/// A runtime that runs no tasks any more, and whose blocking work may still go on.
pub(crate) struct Stopping {
    /// Its sender is dropped once all threads have ended.
    ended: mpsc::Receiver<()>,
    threads: Arc<Mutex<BTreeSet<PathBuf>>>,
    /// A thread that takes the lock of standard input, and so shows where others wait for that.
    probe: Option<Arc<Mutex<Option<PathBuf>>>>,
}

fn this_thread() -> PathBuf {
    Path::new("/proc/thread-self").canonicalize().unwrap_or_default()
}

/// Fails unless two more threads are allowed. One that has just ended still counts for a moment.
fn try_threads() -> io::Result<()> {
    let second = || thread::Builder::new().spawn(|| ()).map(|second| drop(second.join()));
    thread::Builder::new().spawn(second)?.join().expect("it does not panic")
}

impl Executor {
    /// Its workers let spawned tasks go on while the body computes.
    pub(crate) fn new(workers: usize) -> io::Result<Self> {
        let named = |cause| name_limit(format!("cannot start tokio's runtime: {cause}"));
        Self::start(workers).map_err(|cause| io::Error::other(named(cause)))
    }

    fn start(workers: usize) -> io::Result<Self> {
        // tokio panics if it cannot have its descriptors or its first thread.
        drop([io::pipe()?, io::pipe()?, io::pipe()?]);
        try_threads()?;
        let threads = Arc::new(Mutex::new(BTreeSet::new()));
        let (started, stopped) = (threads.clone(), threads.clone());
        let hooks = Arc::new(OnceLock::<WorkerHooks>::new());
        let (parking, woken) = (hooks.clone(), hooks.clone());
        let runtime = Builder::new_multi_thread()
            .worker_threads(workers)
            .on_thread_start(move || _ = started.lock().insert(this_thread()))
            .on_thread_stop(move || _ = stopped.lock().remove(&this_thread()))
            .on_thread_park(move || parking.get().into_iter().for_each(WorkerHooks::before_park))
            .on_thread_unpark(move || woken.get().into_iter().for_each(WorkerHooks::after_park))
            .enable_all()
            .build()?;
        // A worker is known for one only once it has parked, which a new one does at once.
        let (metrics, mut since) = (runtime.metrics(), Instant::now());
        while (0..workers).any(|worker| metrics.worker_park_unpark_count(worker) == 0) {
            thread::yield_now();
            // tokio does not tell if it has got no thread for a later one. More work makes it try again.
            if since.elapsed() >= START {
                try_threads()?;
                runtime.spawn_blocking(|| {});
                since = Instant::now();
            }
        }
        Ok(Self { runtime, threads, hooks })
    }

    pub(crate) fn block_on<T>(&self, body: impl Future<Output = T>) -> T {
        self.runtime.block_on(body)
    }

    /// Lets its idle workers poll for a rank, and that rank see whether they run anything.
    pub(crate) fn serve(&self, job: &Job) {
        self.hooks.get_or_init(|| job.0.worker_hooks());
        job.0.watch_tasks(self.has_running_task());
    }

    /// A test for whether a task is being polled, or blocking work computes. A task that sleeps in
    /// one of our blocking calls keeps its worker awake, and does not count.
    fn has_running_task(&self) -> impl Fn(usize) -> bool + Send + Sync + use<> {
        let (metrics, threads) = (self.runtime.metrics(), self.threads.clone());
        move |blocked_tasks| {
            let is_awake = |&worker: &usize| metrics.worker_park_unpark_count(worker) % 2 == 0;
            let computes = |thread: &PathBuf| {
                fs::read(thread.join("syscall")).is_ok_and(|call| call.starts_with(b"running"))
            };
            (0..metrics.num_workers()).filter(is_awake).count() > blocked_tasks
                || threads.lock().iter().any(computes)
        }
    }

    pub(crate) fn stop(self) -> Stopping {
        let (Self { runtime, threads, .. }, (ending, ended)) = (self, mpsc::channel());
        // If no thread can be started, the runtime is dropped here, which also waits for it.
        let _ = thread::Builder::new().spawn(move || drop((runtime, ending)));
        Stopping { ended, threads, probe: None }
    }
}

impl Stopping {
    /// Waits until no blocking work is left but reads of standard input. Returns whether that came
    /// within `patience`.
    pub(crate) fn wait(&mut self, patience: Duration) -> bool {
        let (start, mut was_idle) = (Instant::now(), false);
        while self.ended.recv_timeout(LOOK) == Err(mpsc::RecvTimeoutError::Timeout) {
            // Looking twice leaves time for a thread that has been made but has not yet run.
            if std::mem::replace(&mut was_idle, self.only_reads_input()) && was_idle {
                break;
            }
            if start.elapsed() >= patience {
                return false;
            }
        }
        true
    }

    fn only_reads_input(&mut self) -> bool {
        let calls: Vec<_> = self.threads.lock().iter().map(|thread| blocked_in(thread)).collect();
        let reads = |call: &Option<_>| matches!(call, Some((libc::SYS_read | libc::SYS_readv, 0)));
        if calls.is_empty() {
            return false;
        }
        // Each read that was given up keeps its thread, and all but the first wait for the lock.
        calls.iter().filter(|call| !reads(call)).all(|call| {
            matches!(call, Some((libc::SYS_futex, _))) && *call == self.wait_for_input_lock()
        })
    }

    fn wait_for_input_lock(&mut self) -> Option<(libc::c_long, u64)> {
        let probe = self.probe.get_or_insert_with(|| {
            let probe = Arc::<Mutex<_>>::default();
            let own = probe.clone();
            let _ = thread::Builder::new().spawn(move || {
                *own.lock() = Some(this_thread());
                drop(io::stdin().lock());
            });
            probe
        });
        blocked_in(probe.lock().as_ref()?)
    }
}

/// The system call in which a thread sleeps, and its first argument.
fn blocked_in(thread: &Path) -> Option<(libc::c_long, u64)> {
    let call = fs::read_to_string(thread.join("syscall")).ok()?;
    let mut words = call.split(' ');
    let number = words.next()?.parse().ok()?;
    Some((number, u64::from_str_radix(words.next()?.strip_prefix("0x")?, 16).ok()?))
}
