//! Says at which source line a rank has crashed.
//!
//! Reading debug information allocates, which a signal handler must not do: the crash may have come
//! from inside `malloc`. So the handler leaves that to a child process with a time limit, and then lets
//! the signal take its course.

use std::ffi::{c_int, c_void};
use std::mem::zeroed;
use std::ptr::null_mut;
use std::sync::OnceLock;

use super::process::{object_at, own_file};
use crate::site::{Description, describe};

pub(super) const SIGNALS: [c_int; 5] =
    [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGABRT];

const SECONDS: u32 = 5;
const FRAMES: usize = 12;
/// The handler has a stack of its own on the main thread, so that it can report an overflow.
const STACK: usize = 1 << 20;

static RANK: OnceLock<usize> = OnceLock::new();

/// Handles those of the signals that the program does not handle itself.
pub(crate) fn report_crashes(rank: usize) {
    RANK.get_or_init(|| rank);
    // SAFETY: zeroes are valid for these structs, the stack is never freed, and the handler has the type
    // that SA_SIGINFO asks for.
    unsafe {
        let mut stack: libc::stack_t = zeroed();
        libc::sigaltstack(std::ptr::null(), &mut stack);
        if stack.ss_flags & libc::SS_DISABLE != 0 {
            let memory = Vec::<u8>::with_capacity(STACK).leak().as_mut_ptr().cast();
            libc::sigaltstack(
                &libc::stack_t { ss_sp: memory, ss_flags: 0, ss_size: STACK },
                null_mut(),
            );
        }
        for signal in SIGNALS {
            let mut action: libc::sigaction = zeroed();
            libc::sigaction(signal, std::ptr::null(), &mut action);
            if action.sa_sigaction == libc::SIG_DFL {
                action.sa_sigaction = handle as *const () as usize;
                action.sa_flags = libc::SA_SIGINFO | libc::SA_ONSTACK | libc::SA_RESETHAND;
                libc::sigaction(signal, &action, null_mut());
            }
        }
    }
}

extern "C" fn handle(signal: c_int, _: *mut libc::siginfo_t, context: &libc::ucontext_t) {
    #[cfg(target_arch = "x86_64")]
    let address = context.uc_mcontext.gregs[libc::REG_RIP as usize] as usize;
    #[cfg(target_arch = "aarch64")]
    let address = context.uc_mcontext.pc as usize;
    // SAFETY: the parent makes only system calls. The bare clone, unlike fork, takes none of the C library's
    // locks. Whatever goes wrong in the child ends only the child.
    unsafe {
        match libc::syscall(libc::SYS_clone, libc::SIGCHLD, 0, 0, 0, 0) as libc::pid_t {
            0 => {
                let mut alarm = zeroed();
                libc::sigaddset(&mut alarm, libc::SIGALRM);
                libc::sigprocmask(libc::SIG_UNBLOCK, &alarm, null_mut());
                libc::signal(libc::SIGALRM, libc::SIG_DFL);
                libc::alarm(SECONDS);
                let report = report(address);
                libc::write(libc::STDERR_FILENO, report.as_ptr().cast(), report.len());
                libc::_exit(0);
            }
            child @ 1.. => _ = libc::waitpid(child, null_mut(), 0),
            _ => {}
        }
        // Its action is the default again, and it stays blocked until the handler returns.
        libc::raise(signal);
    }
}

/// The calls that led to the instruction at `address`, innermost first, without the library's own.
fn report(address: usize) -> String {
    // An address is described by the instruction before it.
    let (mut addresses, mut has_left_handler) = (vec![address + 1], false);
    backtrace::trace(|frame| {
        addresses.extend(has_left_handler.then(|| frame.ip().addr()));
        has_left_handler |= frame.ip().addr() == address;
        addresses.len() < 10 * FRAMES
    });
    let mut report = format!("rankwire: rank {} crashed\n", RANK.get().unwrap_or(&0));
    let is_own = |&at: &usize| object_at(std::ptr::without_provenance::<c_void>(at)) == own_file();
    for (nth, run) in
        addresses.chunk_by(|one, next| is_own(one) && is_own(next)).take(FRAMES).enumerate()
    {
        if is_own(&run[0]) {
            report += "    in the MPI library; is a buffer smaller than its count says, or freed while in use?\n";
            continue;
        }
        let Description { place, function } = describe(run[0]);
        let how = if nth == 0 { "at" } else { "called from" };
        let inside = function.as_ref().map(|name| format!(" in {name}")).unwrap_or_default();
        report += &format!("    {how} {place}{inside}\n");
        if function.as_deref() == Some("main") {
            break;
        }
    }
    report
}
