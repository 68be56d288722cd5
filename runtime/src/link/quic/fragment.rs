//! A packet that is larger than the path's MTU travels as fragments, one to a datagram.
//!
//! quinn's work for a packet costs more than the cipher and the kernel together, whatever its size. The
//! kernel cuts one send into datagrams and joins them again, so a large packet shares that work among
//! forty of them.
//!
//! Each fragment starts with a header: two zeroes, which begin no QUIC packet, its index, the number of
//! fragments, and the packet's number. The bytes that the headers displace follow the packet, so nothing
//! else has to move. Headers are not authenticated. A false one spoils a packet, which QUIC then drops.

use std::collections::VecDeque;

use bytes::BytesMut;

use super::config::LARGEST_PACKET;

const HEADER: usize = 8;
/// As many as the kernel takes in one send.
const MOST_FRAGMENTS: usize = 64;
/// A packet is given up once a fragment of one that was sent this much later has come.
const LATER_PACKETS: u8 = 32;

#[derive(Clone, Copy)]
struct Header {
    index: usize,
    count: usize,
    number: u32,
}

impl Header {
    fn encode(self) -> [u8; HEADER] {
        let [a, b, c, d] = self.number.to_le_bytes();
        [0, 0, self.index as u8, self.count as u8, a, b, c, d]
    }

    fn decode(datagram: &[u8]) -> Option<Self> {
        let (&[0, 0, index, count, a, b, c, d], [_, ..]) = datagram.split_first_chunk()? else {
            return None;
        };
        let (index, count) = (usize::from(index), usize::from(count));
        (index < count && count <= MOST_FRAGMENTS).then_some(Self {
            index,
            count,
            number: u32::from_le_bytes([a, b, c, d]),
        })
    }
}

#[inline]
pub(super) fn is_fragment(datagram: &[u8]) -> bool {
    datagram.first() == Some(&0)
}

/// How many datagrams of `size` bytes a packet takes.
pub(super) fn count(len: usize, size: usize) -> usize {
    len.div_ceil(size - HEADER)
}

/// Turns a packet into its fragments, each of `size` bytes but the last.
pub(super) fn split(packet: &mut Vec<u8>, size: usize, number: u32) {
    let count = count(packet.len(), size);
    for index in 0..count {
        let (start, len) = (index * size, packet.len());
        let displaced = HEADER.min(len - start);
        packet.extend([0; HEADER]);
        packet.copy_within(start..start + displaced, len + HEADER - displaced);
        packet[start..start + HEADER].copy_from_slice(&Header { index, count, number }.encode());
    }
}

/// Undoes [`split`].
fn join(mut fragments: BytesMut, size: usize) -> BytesMut {
    for start in (0..fragments.len()).step_by(size).rev() {
        let len = fragments.len() - HEADER;
        let displaced = HEADER.min(len - start);
        fragments.copy_within(len + HEADER - displaced.., start);
        fragments.truncate(len);
    }
    fragments
}

/// The packets from one address of which only some fragments have come.
#[derive(Default)]
pub(super) struct Reassembly(VecDeque<Partial>);

struct Partial {
    number: u32,
    fragments: Vec<Option<BytesMut>>,
    len: usize,
}

impl Reassembly {
    /// Takes at least one fragment off a batch of datagrams of `stride` bytes, and gives the packet if
    /// that is whole now.
    pub(super) fn take(&mut self, batch: &mut BytesMut, stride: usize) -> Option<BytesMut> {
        let first = Header::decode(&batch[..stride.min(batch.len())]);
        if let Some(first) = first {
            self.0.retain(|old| {
                first.number.wrapping_sub(old.number).cast_signed() < i32::from(LATER_PACKETS)
            });
            let is_next = |(index, datagram): (usize, &[u8])| {
                datagram.len() > HEADER && datagram.starts_with(&Header { index, ..first }.encode())
            };
            // They nearly always come together, and then need no copy.
            if batch.chunks(stride).enumerate().take_while(|&it| is_next(it)).count() == first.count
            {
                return Some(join(batch.split_to(batch.len().min(first.count * stride)), stride));
            }
        }
        let fragment = batch.split_to(stride.min(batch.len()));
        self.keep(first?, fragment)
    }

    fn keep(&mut self, header: Header, fragment: BytesMut) -> Option<BytesMut> {
        let Header { index, count, number } = header;
        let at = self.0.iter().position(|partial| partial.number == number).unwrap_or_else(|| {
            if self.0.len() == usize::from(LATER_PACKETS) {
                self.0.pop_front();
            }
            self.0.push_back(Partial { number, fragments: vec![None; count], len: 0 });
            self.0.len() - 1
        });
        let partial = &mut self.0[at];
        let place = partial.fragments.get_mut(index).filter(|place| place.is_none())?;
        partial.len += fragment.len() - HEADER;
        // A copy, so that a fragment whose packet never ends does not keep a whole batch alive.
        *place = Some(fragment[..].into());
        if partial.len > usize::from(LARGEST_PACKET) {
            self.0.remove(at);
            return None;
        } else if partial.fragments.contains(&None) {
            return None;
        }
        let fragments = Vec::from_iter(self.0.remove(at)?.fragments.into_iter().flatten());
        let (last, others) = fragments.split_last()?;
        let size = fragments[0].len();
        let fits = last.len() <= size && others.iter().all(|other| other.len() == size);
        fits.then(|| join(bytes::Bytes::from(fragments.concat()).into(), size))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn packet(rng: &mut fastrand::Rng, len: usize) -> Vec<u8> {
        (0..len).map(|_| rng.u8(..)).collect()
    }

    fn fragments(packet: &[u8], size: usize, number: u32) -> Vec<u8> {
        let mut fragments = packet.to_vec();
        split(&mut fragments, size, number);
        fragments
    }

    /// The packets that a batch completes.
    fn receive(reassembly: &mut Reassembly, batch: &[u8], stride: usize) -> Vec<BytesMut> {
        let (mut batch, mut packets) = (BytesMut::from(batch), Vec::new());
        while !batch.is_empty() {
            packets.extend(reassembly.take(&mut batch, stride));
        }
        packets
    }

    #[test]
    fn a_packet_of_any_length_comes_back_from_one_batch_or_from_datagrams_in_any_order() {
        let (mut rng, mut reassembly) = (fastrand::Rng::with_seed(1), Reassembly::default());
        for (number, len) in (0..).zip(41..2000) {
            let packet = packet(&mut rng, len);
            let batch = fragments(&packet, 40, number);
            assert!(batch.chunks(40).all(is_fragment));
            assert_eq!(receive(&mut reassembly, &batch, 40), [&packet[..]]);

            let mut datagrams = Vec::from_iter(batch.chunks(40));
            rng.shuffle(&mut datagrams);
            datagrams.insert(1, datagrams[0]);
            let got = datagrams.iter().flat_map(|one| receive(&mut reassembly, one, one.len()));
            assert_eq!(Vec::from_iter(got), [&packet[..]]);
            assert!(reassembly.0.is_empty());
        }
    }

    #[test]
    fn batches_need_not_end_where_packets_do() {
        let (mut rng, mut reassembly) = (fastrand::Rng::with_seed(1), Reassembly::default());
        let packets = Vec::from_iter((0..9).map(|_| packet(&mut rng, 5 * 32)));
        let all = Vec::from_iter((0..).zip(&packets).flat_map(|(nth, it)| fragments(it, 40, nth)));
        let got = all.chunks(8 * 40).flat_map(|batch| receive(&mut reassembly, batch, 40));
        assert_eq!(Vec::from_iter(got), packets);
    }

    #[test]
    fn a_fragment_that_is_far_too_late_spoils_no_later_packet() {
        let (mut rng, mut reassembly) = (fastrand::Rng::with_seed(1), Reassembly::default());
        let packet = packet(&mut rng, 64);
        let [late, new] = [u32::MAX, 100].map(|number| fragments(&packet, 40, number));
        let got =
            [&new[..40], &late[..40], &new[40..]].map(|one| receive(&mut reassembly, one, 40));
        assert_eq!(got.concat(), [&packet[..]]);
    }

    #[test]
    fn lost_and_false_fragments_take_bounded_room() {
        let (mut rng, mut reassembly) = (fastrand::Rng::with_seed(1), Reassembly::default());
        for _ in 0..20_000 {
            let (stride, mut batch) = (rng.usize(1..3000), Vec::new());
            for _ in 0..rng.usize(1..4) {
                let (index, count) = (rng.usize(..4), rng.usize(..4) << (rng.u8(..2) * 5));
                batch.extend(Header { index, count, number: rng.u32(..80) }.encode());
                batch.resize(batch.len().next_multiple_of(stride), 7);
            }
            batch.truncate(batch.len() - rng.usize(..stride));
            receive(&mut reassembly, &batch, stride);
            assert!(reassembly.0.len() <= usize::from(LATER_PACKETS));
            assert!(reassembly.0.iter().all(|it| it.len <= usize::from(LARGEST_PACKET)));
        }
    }
}
