//! A scratch folder in which a test runs the launcher, with a deadline on every wait.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use tempfile::{NamedTempFile, TempDir};

pub const RANKWIRE: &str = env!("CARGO_BIN_EXE_rankwire");

pub struct Scene(TempDir);

impl Scene {
    /// Under `target`, since `/tmp` may not allow programs to run.
    pub fn new() -> Self {
        Self(TempDir::with_prefix_in("a scene ", env!("CARGO_TARGET_TMPDIR")).unwrap())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), contents).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_default()
    }

    pub fn script(&self, name: &str, text: &str) {
        write_script(&self.path(name), text);
    }

    /// `rankwire` with these words, split as a shell would.
    pub fn rankwire(&self, words: &str) -> Command {
        let mut command = Command::new(RANKWIRE);
        command.args(shlex::split(words).unwrap()).current_dir(&self.0).stdin(Stdio::null());
        // The help is wrapped to COLUMNS, which would cut its examples.
        command.env("HOME", self.0.path()).env_remove("COLUMNS");
        command
    }

    /// `rankwire run FLAGS sh -c SCRIPT`.
    pub fn shell(&self, flags: &str, script: &str) -> Command {
        let mut command = self.rankwire(&format!("run {flags} sh -c"));
        command.arg(script);
        command
    }

    /// Runs `script` with `$0` as the launcher, for what takes a pipeline or a limit.
    pub fn bash(&self, script: &str) -> Command {
        let mut command = Command::new("bash");
        command.args(["-c", script, RANKWIRE]).current_dir(&self.0).stdin(Stdio::null());
        command.env("HOME", self.0.path());
        command
    }
}

/// Another process writes it: a file that this one had open while some other test forked could
/// not be run.
pub fn write_script(path: &Path, text: &str) {
    let mut writer = Command::new("sh");
    writer.args(["-c", r##"printf '#!/bin/sh\n%s\n' "$1" >"$0""##]).arg(path).arg(text);
    assert!(writer.status().unwrap().success());
    fs::set_permissions(path, fs::Permissions::from_mode(0o755)).unwrap();
}

pub trait Launch {
    fn start(&mut self) -> Running;

    fn finish(&mut self) -> Ended {
        self.start().finish()
    }
}

impl Launch for Command {
    fn start(&mut self) -> Running {
        let [out, err] = [(); 2].map(|()| NamedTempFile::new().unwrap());
        let open = |file: &NamedTempFile| File::create(file).unwrap();
        default_signals(self);
        Running { child: self.stdout(open(&out)).stderr(open(&err)).spawn().unwrap(), out, err }
    }
}

/// A script's `&` would have the tests, and so the launcher, ignore these.
#[allow(unsafe_code)]
pub fn default_signals(command: &mut Command) -> &mut Command {
    let reset = || {
        for signal in [libc::SIGINT, libc::SIGQUIT, libc::SIGHUP] {
            // SAFETY: the default action needs no handler.
            unsafe { libc::signal(signal, libc::SIG_DFL) };
        }
        Ok(())
    };
    // SAFETY: the hook only makes system calls; it neither allocates nor locks.
    unsafe { command.pre_exec(reset) }
}

pub struct Running {
    pub child: Child,
    out: NamedTempFile,
    err: NamedTempFile,
}

impl Running {
    pub fn stdout(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.out).unwrap()).into_owned()
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.err).unwrap()).into_owned()
    }

    /// Waits for `count` lines of `pid NUMBER...`, and gives each line's numbers, sorted.
    pub fn pids(&self, count: usize) -> Vec<Vec<i32>> {
        let lines = || -> Vec<Vec<i32>> {
            let numbers = |line: &str| line.split(' ').map(|word| word.parse().unwrap()).collect();
            self.stdout()
                .lines()
                .filter_map(|l| l.split_once("pid "))
                .map(|l| numbers(l.1))
                .collect()
        };
        wait_until("the ranks to start", || lines().len() >= count);
        let mut lines = lines();
        lines.sort();
        lines
    }

    pub fn signal(&self, signal: Signal) {
        send(self.child.id() as i32, signal);
    }

    pub fn finish(mut self) -> Ended {
        wait_until("the launcher to exit", || self.child.try_wait().unwrap().is_some());
        let status = self.child.wait().unwrap().code();
        Ended {
            status,
            bytes: fs::read(&self.out).unwrap(),
            out: self.stdout(),
            err: self.stderr(),
        }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("the launcher said: {}", self.stderr());
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

pub struct Ended {
    pub status: Option<i32>,
    pub bytes: Vec<u8>,
    pub out: String,
    pub err: String,
}

impl Ended {
    #[track_caller]
    pub fn expect(self, status: i32) -> Self {
        assert_eq!(self.status, Some(status), "{}{:.2000}", self.err, self.out);
        self
    }

    /// Standard error has `text` exactly once.
    #[track_caller]
    pub fn says(self, text: impl AsRef<str>) -> Self {
        let text = text.as_ref();
        assert_eq!(self.err.matches(text).count(), 1, "`{text}` in: {}", self.err);
        self
    }

    pub fn sorted_lines(&self) -> Vec<&str> {
        let mut lines: Vec<&str> = self.out.lines().collect();
        lines.sort_unstable();
        lines
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(300);
    while !condition() {
        assert!(Instant::now() < deadline, "gave up waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub fn send(pid: i32, signal: Signal) {
    kill_process(Pid::from_raw(pid).unwrap(), signal).unwrap();
}

/// The kernel's letter for the process's state, unless it has ended.
pub fn state(pid: i32) -> Option<char> {
    let stat = fs::read_to_string(format!("/proc/{pid}/stat")).ok()?;
    stat.rsplit_once(") ")?.1.chars().next().filter(|state| !"ZX".contains(*state))
}

/// Arguments that a shell or an option parser would mangle.
pub fn awkward_arguments() -> Vec<&'static OsStr> {
    use std::os::unix::ffi::OsStrExt;
    let words: [&[u8]; 11] =
        [b"-n", b"", b"a b", b"'\"", b"$HOME", b"*", b":", b"--", b"a\nb", b"\xff\xfe", b"\\n!`x`"];
    words.map(OsStr::from_bytes).into()
}

/// What `printf '<%s>'` makes of them.
pub fn bracketed(arguments: &[&OsStr]) -> Vec<u8> {
    arguments.iter().flat_map(|word| [b"<", word.as_encoded_bytes(), b">"].concat()).collect()
}

/// Bytes of every value, with no short period.
pub fn noise(len: usize) -> Vec<u8> {
    let block: Vec<u8> =
        (0..65_521_u32).map(|i| (i.wrapping_mul(2_654_435_761) >> 24) as u8).collect();
    let mut bytes = block.repeat(len / block.len() + 1);
    bytes.truncate(len);
    bytes
}

/// A rank that ignores polite signals and has a child in another session, and prints both ids.
pub const STUBBORN: &str = "trap '' INT TERM; (setsid sleep 300 & echo pid $$ $!); sleep 300";
