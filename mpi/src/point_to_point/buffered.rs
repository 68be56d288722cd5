//! The buffer for buffered sends.
//!
//! Their data is copied into the runtime's own memory, from which it leaves with no further copy. So the
//! program's buffer is never touched, and only limits the length of each message.

use parking_lot::Mutex;

use crate::Result;

/// Its address and its size.
static ATTACHED: Mutex<Option<(usize, i64)>> = Mutex::new(None);

pub(super) fn check_room(len: usize) -> Result<()> {
    let room = ATTACHED.lock().map_or(0, |(_, size)| size);
    ensure!(
        len as i64 <= room,
        ERR_BUFFER,
        "the message has {len} bytes, but MPI_Buffer_attach has given only {room}"
    );
    Ok(())
}

pub fn buffer_attach(buffer: usize, size: i64) -> Result<()> {
    /// `MPI_BUFFER_AUTOMATIC`.
    const AUTOMATIC: usize = 2;
    let mut attached = ATTACHED.lock();
    ensure!(size >= 0 || buffer == AUTOMATIC, ERR_ARG, "the size {size} is negative");
    ensure!(attached.is_none(), ERR_BUFFER, "a buffer is attached already");
    *attached = Some((buffer, if buffer == AUTOMATIC { i64::MAX } else { size }));
    Ok(())
}

pub fn buffer_detach() -> Result<(usize, i64)> {
    Ok(ATTACHED.lock().take().map_or((0, 0), |(buffer, size)| (buffer, size % i64::MAX)))
}
