//! Calls that block their thread, and so may lend the caller's own memory for as long as they last.

use std::sync::Arc;

use super::payload::{Element, Kind, Parcel};
use super::{Communicator, Envelope, Request, SendMode};
use crate::error::{self, Error, Result};
use crate::memory::{Bytes, POOLED, Sink, Stride, lend_sink, lend_source};
use crate::site::Site;

/// Up to this many bytes are copied before the send, which costs less than a transfer of one chunk.
const COPIED: usize = 128 << 10;

/// The elements of a slice that a call reads or writes.
pub struct Runs<B> {
    bytes: B,
    stride: Stride,
    /// The type of a buffer of its elements.
    kind: Kind,
}

impl<'a> Runs<&'a [u8]> {
    /// The elements of `data` that `stride` selects.
    #[inline]
    pub fn of<T: Element>(data: &'a [T], stride: Stride) -> Self {
        Self { bytes: bytemuck::cast_slice(data), stride, kind: Kind::buffer::<T>() }
    }
}

impl<'a> Runs<&'a mut [u8]> {
    /// The elements of `data` that `stride` selects.
    #[inline]
    pub fn of_mut<T: Element>(data: &'a mut [T], stride: Stride) -> Self {
        Self { bytes: bytemuck::cast_slice_mut(data), stride, kind: Kind::buffer::<T>() }
    }
}

impl Communicator {
    /// Starts a send of a copy of runs.
    #[inline]
    pub fn send_copy(
        &self,
        (to, tag): (usize, u32),
        data: Runs<&[u8]>,
        mode: SendMode,
        site: Site,
    ) -> Request<()> {
        let Runs { bytes, stride, kind } = data;
        let pack = |offset, piece: &mut [u8]| stride.pack(bytes, offset, piece);
        match self.pool().outgoing(stride.packed_len(bytes.len()), 1, pack) {
            Ok(bytes) => self.send_at(to, tag, Parcel { kind, bytes, trace: None }, mode, site),
            Err(error) => self.refuse(error, site),
        }
    }

    /// The request for a send that cannot be started.
    #[cold]
    pub(super) fn refuse(&self, error: Error, site: Site) -> Request<()> {
        Request::refused(
            &self.id.rank,
            error::during(error, format_args!("send on {} at {}", self.group.name, site)),
        )
    }

    /// Starts a send of runs, which are lent for as long as `wait` runs.
    #[inline]
    fn lending<T>(
        &self,
        (to, tag): (usize, u32),
        data: Runs<&[u8]>,
        mode: SendMode,
        site: Site,
        wait: impl FnOnce(Request<()>) -> Result<T>,
    ) -> Result<T> {
        let len = data.stride.packed_len(data.bytes.len());
        if len <= COPIED {
            return wait(self.send_copy((to, tag), data, mode, site));
        }
        lend_source(data.bytes, data.stride, |source| {
            wait(self.send_from(to, tag, data.kind, (source, len), mode, site))
        })
    }

    /// Starts a receive into runs, which are lent for as long as `wait` runs.
    #[inline]
    fn borrowing(
        &self,
        (from, tag): (Option<usize>, Option<u32>),
        Runs { bytes, stride, kind }: Runs<&mut [u8]>,
        site: Site,
        wait: impl FnOnce(Request<(Envelope, Option<Bytes>)>) -> Result<(Envelope, Option<Bytes>)>,
    ) -> Result<Envelope> {
        let capacity = stride.packed_len(bytes.len());
        let receive = |sink: Option<Arc<dyn Sink>>| {
            wait(self.recv_into(from, tag, kind, (sink, capacity), site))
        };
        let (envelope, body) = if capacity < POOLED {
            receive(None)
        } else {
            lend_sink(bytes, stride, |sink| receive(Some(sink)))
        }?;
        if let Some(body) = body {
            stride.unpack(bytes, 0, &body);
        }
        Ok(envelope)
    }

    /// Sends runs to a rank with a tag.
    ///
    /// # Errors
    /// As a send does.
    #[inline]
    #[track_caller]
    pub fn blocking_send(&self, to: (usize, u32), data: Runs<&[u8]>, mode: SendMode) -> Result<()> {
        self.lending(to, data, mode, Site::caller(), Request::wait)
    }

    /// Receives into runs from a rank with a tag.
    ///
    /// # Errors
    /// As a receive does, and if the message is too long.
    #[inline]
    #[track_caller]
    pub fn blocking_recv(
        &self,
        from: (Option<usize>, Option<u32>),
        into: Runs<&mut [u8]>,
    ) -> Result<Envelope> {
        self.borrowing(from, into, Site::caller(), Request::wait)
    }

    /// Sends and receives at once.
    ///
    /// # Errors
    /// If either fails.
    #[track_caller]
    pub fn blocking_sendrecv(
        &self,
        to: (usize, u32),
        data: Runs<&[u8]>,
        from: (Option<usize>, Option<u32>),
        into: Runs<&mut [u8]>,
    ) -> Result<Envelope> {
        let site = Site::caller();
        self.borrowing(from, into, site, |receive| {
            if !receive.was_refused() {
                self.lending(to, data, SendMode::Standard, site, Request::wait)?;
            }
            receive.wait()
        })
    }
}
