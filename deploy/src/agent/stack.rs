//! Takes the stack of a rank that is about to be ended, with the host's gdb.

use std::process::{Command, Stdio};
use std::{fmt, io};

use tokio::io::AsyncReadExt;
use tokio::net::unix::pipe;

/// A report shows at most this many threads, and `FRAMES` frames of each.
const THREADS: usize = 3;
const FRAMES: usize = 12;
const LONGEST_OUTPUT: u64 = 16 << 20;

/// With these, gdb loads no scripts and nothing from the network, and shows none of the program's
/// values.
const SETTINGS: [&str; 6] = [
    "set auto-load off",
    "set debuginfod enabled off",
    "set print frame-arguments none",
    "set print address off",
    "set filename-display absolute",
    "set width 0",
];

/// The lines for a report, or why there are none. gdb is ended with the ranks if it takes too long.
pub async fn take(pid: u32) -> Result<String, String> {
    let output = run_gdb(pid).await.map_err(|error| match error.kind() {
        io::ErrorKind::NotFound => "its host has no gdb".into(),
        _ => format!("gdb cannot be run: {error}"),
    })?;
    digest(&output).ok_or_else(|| {
        format!("gdb says: {}", output.lines().rfind(|line| !line.is_empty()).unwrap_or("nothing"))
    })
}

async fn run_gdb(pid: u32) -> io::Result<String> {
    let (reader, writer) = io::pipe()?;
    // The agent reaps all of its children in one place.
    Command::new("gdb")
        .args(["-nx", "-batch"])
        .args(SETTINGS.into_iter().flat_map(|setting| ["-iex", setting]))
        .args(["-p", &pid.to_string(), "-ex", "thread apply all -ascending bt 64"])
        .stdin(Stdio::null())
        .stdout(writer.try_clone()?)
        .stderr(writer)
        .spawn()?;
    let mut output = Vec::new();
    pipe::Receiver::from_owned_fd(reader.into())?
        .take(LONGEST_OUTPUT)
        .read_to_end(&mut output)
        .await?;
    Ok(String::from_utf8_lossy(&output).into_owned())
}

/// One line of a backtrace: `name (arguments) at path:line`, or `from library`.
struct Frame<'a> {
    name: &'a str,
    place: &'a str,
}

impl<'a> Frame<'a> {
    fn read(line: &'a str) -> Option<Self> {
        let frame = line.strip_prefix('#')?.split_once(' ')?.1.trim_start();
        let (call, place) =
            frame.rsplit_once(") at ").or(frame.rsplit_once(") from ")).unwrap_or((frame, ""));
        Some(Self { name: call.rsplit_once(" (").map_or(call, |(name, _)| name), place })
    }

    /// With little debug information a name lacks its crate, and with none a frame lacks its place.
    fn is_in(&self, crates: &[&str]) -> bool {
        let named = self.name.trim_start_matches('<').split_once("::").map(|(name, _)| name);
        let is_package = |folder: &str, name: &str| {
            let version =
                folder.strip_prefix(&name.replace('_', "-")).or(folder.strip_prefix(name));
            version
                .and_then(|it| it.strip_prefix('-'))
                .is_some_and(|it| it.starts_with(char::is_numeric))
        };
        crates.iter().any(|&name| {
            named == Some(name) || self.place.split('/').any(|it| is_package(it, name))
        })
    }

    fn is_executor(&self) -> bool {
        self.is_in(&["tokio", "rankwire", "rankwire_runtime"])
            || ["/collectives/src/life.rs:", "/runtime/src/progress/"]
                .iter()
                .any(|it| self.place.contains(it))
    }

    /// Rust's own library, the crates that threads sleep in or wrap futures with, and the C library.
    fn is_system(&self) -> bool {
        self.is_in(&[
            "std",
            "core",
            "alloc",
            "mio",
            "parking_lot",
            "parking_lot_core",
            "rayon_core",
            "rustix",
            "tracing",
        ]) || ["__", "epoll_", "start_thread", "clone3", "syscall"]
            .iter()
            .any(|it| self.name.starts_with(it))
            || ["/rustc/", "/libc.so", "/sysdeps/", "/nptl/"]
                .iter()
                .any(|it| self.place.contains(it))
    }
}

/// `name at file:line`, without type parameters and the compiler's hash.
impl fmt::Display for Frame<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let is_hash = |word: &&str| {
            word.len() == 17
                && word.starts_with('h')
                && word[1..].bytes().all(|it| it.is_ascii_hexdigit())
        };
        let mut depth = 0_usize;
        let outside_brackets = self
            .name
            .replace("->", "")
            .chars()
            .filter(|&it| {
                depth = (depth + usize::from(it == '<')).saturating_sub(usize::from(it == '>'));
                depth == 0 && it != '>'
            })
            .collect::<String>();
        let words = outside_brackets.split("::").filter(|word| !word.is_empty() && !is_hash(word));
        f.write_str(&Vec::from_iter(words).join("::"))?;
        match self.place.rsplit('/').next() {
            Some(file) if !file.is_empty() => write!(f, " at {file}"),
            _ => Ok(()),
        }
    }
}

/// Leaves out Rankwire's threads, idle ones, and the frames of the executor. If no thread is left, the
/// first is shown.
fn digest(output: &str) -> Option<String> {
    let threads = output.split("\nThread ").skip(1).filter_map(|thread| {
        let name = thread.lines().next()?.split('"').nth(1).unwrap_or("?");
        let frames = Vec::from_iter(thread.lines().filter_map(Frame::read));
        (!frames.is_empty()).then_some((name, frames))
    });
    let threads = Vec::from_iter(threads);
    let first = threads.first()?;
    let busy = threads.iter().enumerate().filter_map(|(index, (name, frames))| {
        let own = frames.split(Frame::is_executor).next()?;
        // Below the program's outermost frame there are only adapters of futures and threads.
        let last = own.iter().rposition(|frame| !frame.is_system())?;
        (index == 0 || !name.starts_with("rankwire")).then_some((*name, &own[..=last]))
    });
    let mut shown = Vec::from_iter(busy.take(THREADS));
    shown.extend(shown.is_empty().then_some((first.0, &*first.1)));
    let lines = shown.into_iter().map(|(name, frames)| {
        // Of the system's frames, the innermost and those that the program has called tell the most.
        let tells = |&at: &usize| at == 0 || frames[at..].iter().take(2).any(|it| !it.is_system());
        let frames =
            (0..frames.len()).filter(tells).take(FRAMES).map(|at| format!("\n  {}", frames[at]));
        format!("stack of thread {name:?}:{}", String::from_iter(frames))
    });
    Some(Vec::from_iter(lines).join("\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_programs_own_frames_of_threads_that_are_not_idle_are_shown() {
        let output = r#"[New LWP 8]

Thread 1 (LWP 7 "app"):
#0  syscall () from /lib/libc.so.6
#1  park () at /registry/tokio-1.47.0/src/park.rs:1
#2  app::main () at /app/main.rs:3

Thread 2 (LWP 8 "rankwire-timer"):
#0  wait ()

Thread 3 (LWP 9 "worker"):
#0  __clock_nanosleep () from /lib/libc.so.6
#1  sleep () at /rustc/0a/library/std/src/unix.rs:1
#2  std::thread::sleep () at /rustc/0a/library/std/src/thread.rs:2
#3  app::solve<fn() -> (u8, u8)>::h0123456789abcdef (x=...) at /app/main.rs:9
#4  app::work ()
#5  poll () at /rustc/0a/library/core/src/future.rs:4
#6  tokio::runtime::task::poll ()
[Inferior 1 detached]"#;
        let stack = [
            r#"stack of thread "worker":"#,
            "  __clock_nanosleep at libc.so.6",
            "  std::thread::sleep at thread.rs:2",
            "  app::solve at main.rs:9",
            "  app::work",
        ];
        assert_eq!(digest(output).unwrap(), stack.join("\n"));
        assert_eq!(digest("ptrace: Operation not permitted.\n"), None);
    }
}
