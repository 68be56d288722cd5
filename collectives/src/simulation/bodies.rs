//! Sources, sinks and synchronous sends, with cancels and deaths in the middle of a body.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use fastrand::Rng;
use futures_lite::future::yield_now;
use parking_lot::Mutex;
use rankwire_runtime::SendMode;
use rankwire_runtime::Site;
use rankwire_runtime::memory::{Pieces, Sink, Source};
use rankwire_runtime::payload::Kind;
use rankwire_runtime::sim::Simulation;

use super::{for_each_seed, simulate};
use crate::{Any, Buffer, Comm, Error, Request, Result};

const LONGEST: usize = 3000;

/// Message `number` from a rank. Every byte depends on both and on its place.
fn body(seed: u64, from: usize, number: usize) -> Vec<u8> {
    let mut rng = Rng::with_seed(seed ^ (from * 64 + number) as u64);
    let len = *rng.choice(&[1, 9, 400, LONGEST]).unwrap();
    (0..len).map(|_| rng.u8(..)).collect()
}

/// Memory that is lent until it is set to `None`.
struct Lent(Mutex<Option<Vec<u8>>>);

impl Source for Lent {
    fn open(&self, reader: &mut dyn FnMut(Pieces)) -> bool {
        let open = |bytes: &Vec<u8>| {
            reader(&|at, piece| piece.copy_from_slice(&bytes[at..][..piece.len()]))
        };
        self.0.lock().as_ref().map(open).is_some()
    }
}

impl Sink for Lent {
    fn write(&self, offset: usize, piece: &[u8]) {
        if let Some(bytes) = &mut *self.0.lock() {
            assert_eq!(bytes.len(), offset, "pieces come in order");
            bytes.extend(piece);
        }
    }
}

/// Starts a send from a source, which is taken back when the send ends, as a blocking call's is.
fn lend(
    comm: &Comm,
    to: usize,
    bytes: Vec<u8>,
    mode: SendMode,
) -> impl Future<Output = Result<()>> + use<> {
    let (len, source) = (bytes.len(), Arc::new(Lent(Mutex::new(Some(bytes)))));
    let send = comm.inner.send_from(
        to,
        0,
        Kind::buffer::<u8>(),
        (source.clone(), len),
        mode,
        Site::caller(),
    );
    async move {
        let sent = send.await;
        *source.0.lock() = None;
        sent
    }
}

async fn into_sink(comm: &Comm, from: Option<usize>) -> Result<(usize, Vec<u8>)> {
    let sink = Arc::new(Lent(Mutex::new(Some(Vec::new()))));
    let receive = comm.inner.recv_into(
        from,
        None,
        Kind::buffer::<u8>(),
        (Some(sink.clone()), LONGEST),
        Site::caller(),
    );
    let (envelope, whole) = receive.await?;
    let bytes = whole.map_or_else(|| sink.0.lock().take().unwrap(), |whole| whole.to_vec());
    assert_eq!(bytes.len(), envelope.bytes);
    Ok((envelope.source, bytes))
}

async fn pause(rng: &mut Rng) {
    for _ in 0..rng.usize(..12) {
        yield_now().await;
    }
}

/// Every other rank sends rank 0 `count` messages at once, each in one of the ways to send.
async fn send_all(comm: &Comm, seed: u64, count: usize, rng: &mut Rng) -> Result<()> {
    let (mut lent, mut owned) = (Vec::new(), Vec::<Request<()>>::new());
    for bytes in (0..count).map(|number| body(seed, comm.rank(), number)) {
        match rng.usize(..4) {
            0 => owned.push(comm.send(0, 0, bytes)),
            1 => owned.push(comm.send_synchronous(0, 0, bytes)),
            2 => lent.push(lend(comm, 0, bytes, SendMode::Standard)),
            _ => lent.push(lend(comm, 0, bytes, SendMode::Synchronous)),
        }
    }
    let mut result = Ok(());
    for send in lent {
        result = result.and(send.await);
    }
    for send in owned {
        result = result.and(send.await);
    }
    result
}

/// Receives from any rank until that fails for good, and gives how many messages came from each.
async fn receive_all(comm: &Comm, seed: u64, total: usize, rng: &mut Rng) -> Vec<usize> {
    let mut counts = vec![0; comm.size()];
    while counts.iter().sum::<usize>() < total {
        if rng.bool() {
            let _dropped = comm.recv::<Buffer<u8>>(Any, Any);
            pause(rng).await;
        }
        let uses_sink = rng.bool();
        let received = if uses_sink {
            into_sink(comm, None).await
        } else {
            comm.recv::<Buffer<u8>>(Any, Any)
                .await
                .map(|message| (message.source, message.data.to_vec()))
        };
        match received {
            Ok((source, bytes)) => {
                assert!(
                    bytes == body(seed, source, counts[source]),
                    "message {} of rank {source}",
                    counts[source]
                );
                counts[source] += 1;
            }
            // Only a receive into a sink fails for the loss of one sender among several.
            Err(Error::Lost { .. }) if uses_sink => {}
            Err(_) => break,
        }
    }
    counts
}

#[test]
fn every_body_arrives_whole_and_in_order_or_its_sender_is_dead() {
    for_each_seed(|rng| {
        let (size, seed, count) = (rng.usize(2..=4), rng.u64(..), rng.usize(1..8));
        let (victim, mut turns) = (rng.bool().then(|| rng.usize(1..size)), rng.usize(..150));
        let strike = |simulation: &Simulation, _: &mut Rng| {
            turns = turns.wrapping_sub(1);
            victim.into_iter().filter(|_| turns == 0).for_each(|victim| simulation.kill(victim));
        };
        let counts = RefCell::new(Vec::new());
        let program = async |comm: Comm| {
            let mut rng = Rng::with_seed(seed + comm.rank() as u64);
            if comm.rank() > 0 {
                return send_all(&comm, seed, count, &mut rng).await;
            }
            *counts.borrow_mut() = receive_all(&comm, seed, count * (size - 1), &mut rng).await;
            Ok(())
        };
        let results = simulate(rng, size, strike, program);
        for rank in (0..size).filter(|&rank| Some(rank) != victim) {
            assert!(
                results[rank].is_ok() && (rank == 0 || counts.borrow()[rank] == count),
                "{results:?} {counts:?}"
            );
        }
    });
}

#[test]
fn a_revocation_in_the_middle_of_bodies_ends_all_of_them_and_corrupts_none() {
    for_each_seed(|rng| {
        let (size, seed, count) = (rng.usize(2..=4), rng.u64(..), rng.usize(1..8));
        let revoker = rng.usize(..size);
        let program = async |mut comm: Comm| {
            let [mut rng, mut other] =
                [1, 2].map(|salt| Rng::with_seed(seed ^ salt ^ (comm.rank() as u64) << 8));
            let revoke = async {
                pause(&mut other).await;
                (comm.rank() == revoker).then(|| comm.revoke());
            };
            let work = async {
                match comm.rank() {
                    0 => drop(receive_all(&comm, seed, count * (size - 1), &mut rng).await),
                    _ => {
                        let sent = send_all(&comm, seed, count, &mut rng).await;
                        assert!(matches!(sent, Ok(()) | Err(Error::Revoked { .. })), "{sent:?}");
                    }
                }
            };
            futures_lite::future::zip(revoke, work).await;
            // It keeps every rank from finishing before all have seen how their sends ended.
            comm.agree(0).await.map(drop)
        };
        simulate(rng, size, |_, _| {}, program).into_iter().for_each(Result::unwrap);
    });
}

#[test]
fn a_synchronous_send_ends_after_its_receive_has_started_and_fails_if_none_does() {
    for_each_seed(|rng| {
        let (seed, count, received) = (rng.u64(..), rng.usize(1..6), rng.usize(..6));
        let started = Cell::new(0);
        let program = async |comm: Comm| {
            let mut rng = Rng::with_seed(seed + comm.rank() as u64);
            comm.discard_unreceived();
            if comm.rank() == 0 {
                for number in 0..received.min(count) {
                    comm.probe(1, 0).await?;
                    pause(&mut rng).await;
                    started.set(number + 1);
                    assert!(into_sink(&comm, Some(1)).await?.1 == body(seed, 1, number));
                }
                return Ok(());
            }
            let sends = Vec::from_iter(
                (0..count)
                    .map(|number| lend(&comm, 0, body(seed, 1, number), SendMode::Synchronous)),
            );
            for (number, send) in sends.into_iter().enumerate() {
                match send.await {
                    Ok(()) => assert!(number < started.get()),
                    Err(error) => assert!(
                        number >= received && matches!(error, Error::Finished { .. }),
                        "{error}"
                    ),
                }
            }
            Ok(())
        };
        simulate(rng, 2, |_, _| {}, program).into_iter().for_each(Result::unwrap);
    });
}
