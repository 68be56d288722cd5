//! The start and the end of a process's part in a job, error handling, and inquiries.

mod codes;
mod handlers;
mod inquiry;

use std::sync::OnceLock;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Release};
use std::thread::ThreadId;

pub use codes::*;
pub use handlers::*;
pub use inquiry::*;
use parking_lot::Mutex;
use rankwire::untyped::Session;
use rankwire_runtime::Site;
use rankwire_runtime::settings::process_environment;

use crate::communicator::{self, Communicator};
use crate::constants::*;
use crate::edge::{Facts, crash, process};
use crate::info::Dictionary;
use crate::point_to_point::Receive;
use crate::{Caller, Error, Handle, Result, collective, request, site};

const UNINITIALIZED: u8 = 0;
const STARTING: u8 = 1;
const RUNNING: u8 = 2;
const FINALIZED: u8 = 3;

static STAGE: AtomicU8 = AtomicU8::new(UNINITIALIZED);
static STARTED: OnceLock<Started> = OnceLock::new();
/// Whoever ends the process's part in the job takes it.
static SESSION: Mutex<Option<Session>> = Mutex::new(None);

struct Started {
    /// A communicator of all ranks that the program does not see.
    runtime: rankwire_runtime::Communicator,
    main_thread: ThreadId,
    thread_level: i32,
    checks_types: bool,
    is_strict: bool,
}

#[inline(always)]
pub(crate) fn is_running() -> bool {
    STAGE.load(Acquire) == RUNNING
}

#[inline(always)]
fn started() -> Result<&'static Started> {
    STARTED.get().filter(|_| is_running()).ok_or_else(|| match STAGE.load(Acquire) {
        FINALIZED => error!(ERR_OTHER, "MPI_Finalize has been called already"),
        _ => error!(ERR_OTHER, "MPI_Init has not been called"),
    })
}

pub(crate) fn check_running() -> Result<()> {
    started().map(drop)
}

#[inline(always)]
pub(crate) fn runtime() -> Result<&'static rankwire_runtime::Communicator> {
    Ok(&started()?.runtime)
}

#[inline(always)]
pub(crate) fn checks_types() -> bool {
    STARTED.get().is_none_or(|started| started.checks_types)
}

/// Whether this rank knows of a dead one.
pub(crate) fn has_deaths() -> bool {
    runtime().is_ok_and(|runtime| !runtime.lost().is_empty())
}

/// Whether another thread may make calls while one waits.
pub(crate) fn has_concurrent_calls() -> bool {
    STARTED.get().is_some_and(|started| started.thread_level == THREAD_MULTIPLE)
}

pub(crate) fn is_strict() -> bool {
    STARTED.get().is_some_and(|started| started.is_strict)
}

pub fn init(facts: &Facts) -> Result<()> {
    init_thread(facts, THREAD_SINGLE).map(drop)
}

/// The library is always safe for threads, so it provides the level that is asked for.
pub fn init_thread(facts: &Facts, required: i32) -> Result<i32> {
    Site::set_locator(&site::LOCATOR);
    let levels = [
        (THREAD_SINGLE, "SINGLE"),
        (THREAD_FUNNELED, "FUNNELED"),
        (THREAD_SERIALIZED, "SERIALIZED"),
        (THREAD_MULTIPLE, "MULTIPLE"),
    ];
    let level = levels.into_iter().find(|&(level, _)| level == required);
    let (thread_level, level_name) =
        level.ok_or_else(|| error!(ERR_ARG, "the level of thread support is not valid"))?;
    let is_first = STAGE.compare_exchange(UNINITIALIZED, STARTING, AcqRel, Acquire).is_ok();
    ensure!(is_first, ERR_OTHER, "a process can call MPI_Init only once");
    if let Some(other) = process::other_mpi() {
        return Err(error!(
            ERR_OTHER,
            "this process has also loaded the MPI library {other}. Build all its parts for one MPI"
        ));
    }
    let checks_types = match process_environment("RANKWIRE_MPI_CHECK").as_deref() {
        None | Some("on") => true,
        Some("off") => false,
        Some(other) => {
            return Err(error!(ERR_OTHER, "RANKWIRE_MPI_CHECK is {other:?}; expected on or off"));
        }
    };
    let (session, world, runtime) = process::with_signals_blocked(Session::join)?;
    *SESSION.lock() = Some(session);
    process::write_whole_lines();
    crash::report_crashes(world.rank());
    let info = Handle::<Dictionary>::new(INFO_ENV).get()?;
    info.set(b"maxprocs", world.size().to_string().as_bytes());
    info.set(b"host", world.host().as_bytes());
    info.set(b"thread_level", format!("MPI_THREAD_{level_name}").as_bytes());
    communicator::open_predefined(world)?;
    let (main_thread, is_strict) = (std::thread::current().id(), checks_types && facts.is_strict);
    STARTED.get_or_init(|| Started { runtime, main_thread, thread_level, checks_types, is_strict });
    wtime();
    STAGE.store(RUNNING, Release);
    Ok(thread_level)
}

/// Few programs look at its result, and Python's cannot. So an error of the job's ends the process.
pub fn finalize(caller: Caller) -> Result<()> {
    let (alone, world) = (
        Handle::<Communicator>::new(COMM_SELF).get()?,
        Handle::<Communicator>::new(COMM_WORLD).get()?,
    );
    alone.attributes.delete_all(COMM_SELF)?;
    world.attributes.delete_all(COMM_WORLD)?;
    process::flush_output();
    let forgotten = request::take_forgotten();
    // Until all are here, the others may probe and test for this rank's messages, and cancel their receives.
    // A wait for anything but the barrier fails. After a death, ranks may come here from different collectives.
    let barrier = (!has_deaths()).then(|| collective::barrier(caller, &world));
    SESSION.lock().iter().for_each(Session::drop_communicators);
    if let Some(Err(error)) = barrier.map(|barrier| request::block_on(|| barrier))
        && ![ERR_PROC_FAILED, ERR_REVOKED].contains(&error.code())
    {
        end_process(caller, &error);
    }
    request::tend_freed();
    let undelivered = Vec::from_iter(forgotten.into_iter().filter_map(Receive::discard));
    STAGE.store(FINALIZED, Release);
    let Some(session) = SESSION.lock().take() else { return Ok(()) };
    if let [Caller { name, site }, ..] = undelivered[..] {
        let count = undelivered.len();
        session.warn(&format!("never waited for {count} of its receives, so their messages may be missing. One began in {name} at {site}"));
    }
    match session.finish() {
        Ok(()) => session.leave(),
        Err(error) => {
            *SESSION.lock() = Some(session);
            end_process(caller, &error.into());
        }
    }
    Ok(())
}

/// Reports an error, as the launcher's first cause if it is one, and exits.
fn end_process(caller: Caller, error: &Error) -> ! {
    // It is never unlocked, so other threads that fail stop here.
    let mut session = SESSION.lock();
    process::flush_output();
    let status = Session::fail(session.take(), describe(caller, error.message()), error.cause());
    process::exit(status)
}

pub fn abort(caller: Caller, _: Handle<Communicator>, code: i32) -> Result<()> {
    Site::set_locator(&site::LOCATOR);
    let (mut session, status) = (SESSION.lock(), (code as u8).max(1));
    process::flush_output();
    Session::abort(
        session.take(),
        &format!("called MPI_Abort at {} with the code {code}", caller.site),
        status,
    );
    process::exit(status)
}

pub fn initialized() -> Result<bool> {
    Ok(STAGE.load(Acquire) >= RUNNING)
}

pub fn finalized() -> Result<bool> {
    Ok(STAGE.load(Acquire) == FINALIZED)
}

pub fn query_thread() -> Result<i32> {
    Ok(started()?.thread_level)
}

pub fn is_thread_main() -> Result<bool> {
    Ok(started()?.main_thread == std::thread::current().id())
}
