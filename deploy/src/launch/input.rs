//! Feeds rank 0's input, no faster than it is taken.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Read};
use std::sync::mpsc;
use std::time::Duration;

use rankwire_workloads::internal::InputFile;
use rustix::event::{PollFd, PollFlags};

use super::{Event, Events, duplicate};
use crate::frames::Sender;
use crate::protocol::{CHUNK, Down, WINDOW};

/// Starts sending `source` to `host`. The host's acknowledgements go into the returned channel.
pub fn feed(
    mut source: Box<dyn Read + Send>,
    host: Sender<Down>,
    events: Events,
) -> io::Result<mpsc::Sender<usize>> {
    let (acknowledge, taken) = mpsc::channel::<usize>();
    std::thread::Builder::new().spawn(move || {
        let (mut chunk, mut in_flight) = (vec![0; CHUNK], 0_usize);
        loop {
            while in_flight >= WINDOW {
                let Ok(bytes) = taken.recv() else { return };
                in_flight = in_flight.saturating_sub(bytes);
            }
            match source.read(&mut chunk) {
                Ok(0) => return host.send(Down::Input),
                Ok(len) => {
                    host.send_with(Down::Input, &chunk[..len]);
                    in_flight += len;
                }
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                // The end of input is not sent, or rank 0 would take the partial input for the
                // whole.
                Err(error) => {
                    return drop(
                        events.send(Event::Fault(format!("cannot read the input: {error}"))),
                    );
                }
            }
        }
    })?;
    Ok(acknowledge)
}

/// Returns whether standard input is a terminal and this process is not in its foreground group.
pub fn in_background() -> bool {
    rustix::termios::tcgetpgrp(io::stdin()).is_ok_and(|group| group != rustix::process::getpgrp())
}

/// Standard input as a workload's data. If it is a file, that must not change while it is read.
pub fn standard_input() -> io::Result<Box<dyn Read + Send>> {
    let stdin = duplicate(io::stdin())?;
    Ok(match stdin.metadata()?.is_file() {
        true => Box::new(InputFile::new(stdin)?),
        false => Box::new(Stdin(stdin)),
    })
}

/// The launcher's standard input. Reading a terminal from the background would stop the launcher,
/// so this waits for the foreground instead.
pub struct Stdin(pub File);

impl Read for Stdin {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        // `nohup` leaves a descriptor that is open only for writing.
        let unreadable = Some(rustix::io::Errno::BADF.raw_os_error());
        loop {
            rustix::event::poll(&mut [PollFd::new(&self.0, PollFlags::IN)], None)?;
            if self.0.is_terminal() && in_background() {
                std::thread::sleep(Duration::from_millis(200));
                continue;
            }
            return match self.0.read(bytes) {
                Err(error) if error.raw_os_error() == unreadable => Ok(0),
                read => read,
            };
        }
    }
}
