//! A progress bar on the user's terminal, drawn by a rank whose standard error is only a pipe to it.

use std::io::{self, Write};
use std::sync::{Mutex, MutexGuard, PoisonError};

use indicatif::{ProgressDrawTarget, TermLike};

/// The width of this process's standard error, if that is a terminal which can redraw a line.
pub fn columns() -> Option<u16> {
    let size = rustix::termios::tcgetwinsize(io::stderr()).ok()?;
    let dumb = std::env::var_os("TERM").is_some_and(|term| term == "dumb");
    (!dumb).then_some(if size.ws_col == 0 { 80 } else { size.ws_col })
}

pub fn target(columns: Option<u16>) -> ProgressDrawTarget {
    columns.map_or_else(ProgressDrawTarget::hidden, |columns| {
        let terminal = Relayed { columns, frame: Mutex::default() };
        ProgressDrawTarget::term_like_with_hz(Box::new(terminal), 10)
    })
}

#[derive(Debug)]
struct Relayed {
    columns: u16,
    /// Each redraw is one write, so that it is shown whole.
    frame: Mutex<String>,
}

impl Relayed {
    fn frame(&self) -> MutexGuard<'_, String> {
        self.frame.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn step(&self, cells: usize, direction: char) -> io::Result<()> {
        if cells == 0 { Ok(()) } else { self.write_str(&format!("\x1b[{cells}{direction}")) }
    }
}

impl TermLike for Relayed {
    fn width(&self) -> u16 {
        self.columns
    }

    fn move_cursor_up(&self, n: usize) -> io::Result<()> {
        self.step(n, 'A')
    }

    fn move_cursor_down(&self, n: usize) -> io::Result<()> {
        self.step(n, 'B')
    }

    fn move_cursor_right(&self, n: usize) -> io::Result<()> {
        self.step(n, 'C')
    }

    fn move_cursor_left(&self, n: usize) -> io::Result<()> {
        self.step(n, 'D')
    }

    fn write_line(&self, text: &str) -> io::Result<()> {
        self.write_str(&format!("{text}\n"))
    }

    fn write_str(&self, text: &str) -> io::Result<()> {
        self.frame().push_str(text);
        Ok(())
    }

    fn clear_line(&self) -> io::Result<()> {
        self.write_str("\r\x1b[2K")
    }

    fn flush(&self) -> io::Result<()> {
        io::stderr().write_all(std::mem::take(&mut *self.frame()).as_bytes())
    }
}
