//! Writes the ranks' output on separate threads, so that a slow reader holds up nothing else.

use std::collections::BTreeSet;
use std::fs::File;
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Context;
use rankwire_runtime::error::name_limit;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;

use super::lines::{Lines, Overflow, Source};
use super::result::{Delivery, PendingOutput};
use super::{Event, Events, logs};
use crate::frames::Sender;
use crate::job::Settings;
use crate::protocol::{Down, Stream};

/// How long a terminal waits for the rest of rank 0's line, which may be a prompt or a progress bar.
const PROMPT: Duration = Duration::from_millis(40);

enum Piece {
    /// `host` is told when the bytes are written, and may then send more.
    Bytes {
        source: Source,
        bytes: Vec<u8>,
        host: Sender<Down>,
    },
    Words(String),
    /// Nothing more comes from this start of these ranks.
    End(BTreeSet<usize>),
}

/// Once this is dropped, each thread writes what it has and sends [`Event::Flushed`].
pub struct Output {
    stdout: mpsc::Sender<Piece>,
    stderr: mpsc::Sender<Piece>,
    result: Option<mpsc::Sender<Piece>>,
    /// Only a built-in workload has one.
    receipt: Option<Arc<Mutex<Vec<u8>>>>,
    pub threads: usize,
}

impl Output {
    /// With a `delivery`, standard output is kept for the workload's result, and whatever else is
    /// printed there goes to standard error. No log may replace one of the user's `files`.
    pub fn open(
        settings: &Settings,
        delivery: Option<&Delivery>,
        files: &[PathBuf],
        events: &Events,
    ) -> anyhow::Result<Self> {
        let logs = settings.output_dir.as_ref().map(|dir| logs::open(dir, settings.size, files));
        let logs = logs.transpose()?.unwrap_or_default().into_iter();
        let log = |(path, file)| (path, Mutex::new(Lines::new(file, false, settings.size)));
        let (logs, has_warned) =
            (Arc::<[_]>::from_iter(logs.map(log)), Arc::<AtomicBool>::default());
        let mut threads = 0;
        let mut start = |work: Box<dyn FnOnce(mpsc::Receiver<Piece>) + Send>| {
            let ((pieces, queue), events) = (mpsc::channel(), events.clone());
            threads += 1;
            let thread = std::thread::Builder::new().spawn(move || {
                work(queue);
                let _ = events.send(Event::Flushed);
            });
            thread.map(|_| pieces).context("cannot start a thread")
        };
        let printer = |file: File| {
            let printer = Printer {
                timeout: match (settings.size, file.is_terminal()) {
                    (1, _) => Some(Duration::ZERO),
                    (_, terminal) => terminal.then_some(PROMPT),
                },
                lines: Lines::new(BlockingWriter(file), settings.tag_output, settings.size),
                logs: logs.clone(),
                unended: BTreeSet::new(),
                has_warned: has_warned.clone(),
                events: events.clone(),
            };
            Box::new(move |queue| printer.run(&queue))
        };
        let (out, err) = (duplicate(io::stdout())?, duplicate(io::stderr())?);
        // Two threads on one file would cut into each other's lines.
        let identity = |file| rustix::fs::fstat(file).map(|stat| (stat.st_dev, stat.st_ino));
        let merged = identity(&out)? == identity(&err)?;
        let stderr = start(printer(err))?;
        let stdout =
            if merged || delivery.is_some() { stderr.clone() } else { start(printer(out))? };
        let sink =
            delivery.and_then(|it| it.output.as_ref()).map(PendingOutput::writer).transpose()?;
        let events = events.clone();
        let result = sink.map(|sink| start(Box::new(move |queue| copy(&queue, sink, &events))));
        let result = result.transpose()?;
        let receipt = delivery.map(|delivery| delivery.receipt.clone());
        Ok(Self { stdout, stderr, result, receipt, threads })
    }

    pub fn write(&self, source: Source, bytes: Vec<u8>, host: Sender<Down>) {
        let queue = match (source.1, &self.result, &self.receipt) {
            (Stream::Out, ..) => &self.stdout,
            (Stream::Err, ..) => &self.stderr,
            (Stream::Result, Some(result), _) => result,
            // It is never acknowledged, so the window bounds it.
            (Stream::Receipt, _, Some(receipt)) => {
                return receipt.lock().expect("nothing panics with this lock").extend(bytes);
            }
            (Stream::Result | Stream::Receipt, ..) => return,
        };
        let _ = queue.send(Piece::Bytes { source, bytes, host });
    }

    /// Ends the streams of ranks whose host can no longer do so, so that their unfinished lines are
    /// written.
    pub fn end(&self, ranks: &[usize]) {
        for queue in [&self.stdout, &self.stderr] {
            let _ = queue.send(Piece::End(ranks.iter().copied().collect()));
        }
    }

    /// Prints a message from the launcher, after the ranks' output so far.
    pub fn say(&self, text: &str) {
        let _ = self.stderr.send(Piece::Words(format!("rankwire: {}", name_limit(text))));
    }
}

struct Printer {
    lines: Lines<BlockingWriter>,
    /// How long rank 0's unfinished line is held, if not until it ends.
    timeout: Option<Duration>,
    /// A rank's two streams may have a printer each, and the lock keeps a long line whole.
    logs: Arc<[(PathBuf, Mutex<Lines<File>>)]>,
    unended: BTreeSet<Source>,
    /// Whether any printer has said that it cut a line.
    has_warned: Arc<AtomicBool>,
    events: Events,
}

impl Printer {
    fn run(mut self, queue: &mpsc::Receiver<Piece>) {
        let first = [(0, Stream::Out), (0, Stream::Err)];
        let mut due: Option<Instant> = None;
        loop {
            if due.take_if(|due| *due <= Instant::now()).is_some() {
                for source in first {
                    let written = self.lines.release(source);
                    self.check(source, written);
                }
            }
            let wait =
                due.map_or(Duration::MAX, |due| due.saturating_duration_since(Instant::now()));
            match queue.recv_timeout(wait) {
                Ok(Piece::Bytes { source, bytes, host }) => {
                    self.print(source, &bytes);
                    host.send(Down::Written { stream: source.1, bytes: bytes.len() });
                }
                Ok(Piece::Words(text)) => drop(self.lines.say(&text)),
                Ok(Piece::End(ranks)) => self.end(|rank| ranks.contains(&rank)),
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => break,
            }
            self.lines.take_cut().inspect(|cause| self.warn_of_cut(cause));
            let holding = first.iter().any(|&source| self.lines.holds(source));
            due = self.timeout.filter(|_| holding).map(|wait| due.unwrap_or(Instant::now() + wait));
        }
        self.end(|_| true);
        self.lines.take_cut().inspect(|cause| self.warn_of_cut(cause));
    }

    fn print(&mut self, source: Source, bytes: &[u8]) {
        if bytes.is_empty() {
            self.unended.remove(&source);
        } else {
            self.unended.insert(source);
        }
        self.log(source, bytes);
        let written = self.lines.push(source, bytes);
        self.check(source, written);
    }

    fn end(&mut self, has_ended: impl Fn(usize) -> bool) {
        let sources = Vec::from_iter(self.unended.iter().copied().filter(|it| has_ended(it.0)));
        sources.into_iter().for_each(|source| self.print(source, &[]));
    }

    fn warn_of_cut(&self, cause: &Overflow) {
        if !self.has_warned.swap(true, Ordering::Relaxed) {
            let warning = format!("a long line was cut by other output, since {cause}");
            let _ = self.events.send(Event::Warning(warning));
        }
    }

    fn log(&self, source: Source, bytes: &[u8]) {
        let Some((path, log)) = self.logs.get(source.0) else { return };
        let mut log = log.lock().expect("nothing panics with this lock");
        let written = log.push(source, bytes);
        log.take_cut().inspect(|cause| self.warn_of_cut(cause));
        if let Err(error) = written {
            let message = format!("cannot write {}: {error}", path.display());
            let _ = self.events.send(Event::Fault(message));
        }
    }

    /// A job is not ended because its diagnostics have nowhere to go.
    fn check(&self, source: Source, written: io::Result<()>) {
        if let (Stream::Out, Err(error)) = (source.1, written) {
            let _ = self.events.send(failure(&error));
        }
    }
}

/// Copies the result to `sink`. After an error it still acknowledges the rest, so that the host can
/// finish.
fn copy(queue: &mpsc::Receiver<Piece>, mut sink: impl Write, events: &Events) {
    let report = |error| drop(events.send(failure(&error)));
    let mut working = true;
    for piece in queue {
        if let Piece::Bytes { source, bytes, host } = piece {
            working = working && sink.write_all(&bytes).map_err(report).is_ok();
            host.send(Down::Written { stream: source.1, bytes: bytes.len() });
        }
    }
}

fn failure(error: &io::Error) -> Event {
    match error.kind() {
        io::ErrorKind::BrokenPipe => Event::OutputClosed,
        _ => {
            let closed = crate::stdio::check_output()
                .err()
                .filter(|_| error.raw_os_error() == Some(Errno::BADF.raw_os_error()));
            Event::Fault(
                closed.map_or(format!("cannot write the output: {error}"), |it| it.to_string()),
            )
        }
    }
}

/// A standard stream without `std`'s buffer and lock.
pub fn duplicate(stream: impl AsFd) -> io::Result<File> {
    stream.as_fd().try_clone_to_owned().map(File::from)
}

/// Whether standard output is a pipe that nobody reads any more.
pub fn stdout_is_closed() -> bool {
    let stdout = io::stdout();
    let mut watched = [PollFd::new(&stdout, PollFlags::empty())];
    rustix::event::poll(&mut watched, Some(&Timespec::default())) == Ok(1)
}

/// Waits for room even when another process has made the shared descriptor non-blocking.
struct BlockingWriter(File);

impl Write for BlockingWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        loop {
            match self.0.write(bytes) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    rustix::event::poll(&mut [PollFd::new(&self.0, PollFlags::OUT)], None)?;
                }
                written => return written,
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
