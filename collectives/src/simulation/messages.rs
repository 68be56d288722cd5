//! Matching and flow control, whatever the schedule and however small the budget.

use fastrand::Rng;
use futures_lite::future::yield_now;

use super::{for_each_seed, simulate};
use crate::{Any, Buffer, Comm, Result, Source, TagMatch};

/// The tags of what one rank sends another, in order. Message `n` holds copies of `n`.
fn tags(seed: u64, from: usize, to: usize) -> Vec<u32> {
    let mut rng = Rng::with_seed(seed ^ (from * 64 + to) as u64);
    (0..rng.usize(..12)).map(|_| rng.u32(..3)).collect()
}

fn send_all(comm: &Comm, seed: u64, rng: &mut Rng) {
    for to in 0..comm.size() {
        for (number, tag) in tags(seed, comm.rank(), to).into_iter().enumerate() {
            drop(comm.send(to, tag, vec![number; *rng.choice(&[1, 1, 40, 400]).unwrap()]));
        }
    }
}

/// Starts a receive or a probe, lets some time pass, and drops it.
async fn waver(comm: &Comm, rng: &mut Rng) {
    let from = if rng.bool() { Source::from(Any) } else { rng.usize(..comm.size()).into() };
    let tag = if rng.bool() { TagMatch::from(Any) } else { rng.u32(..4).into() };
    let _started =
        (rng.bool().then(|| comm.probe(from, tag)), comm.recv::<Buffer<usize>>(from, tag));
    for _ in 0..rng.usize(..6) {
        yield_now().await;
    }
}

#[test]
fn a_receive_gets_the_earliest_match_and_a_dropped_one_loses_nothing() {
    for_each_seed(|rng| {
        let (size, seed) = (rng.usize(1..=4), rng.u64(..));
        let body = async |comm: Comm| -> Result<()> {
            let mut rng = Rng::with_seed(seed + comm.rank() as u64);
            send_all(&comm, seed, &mut rng);
            let mut left: Vec<_> = (0..size)
                .flat_map(|from| {
                    tags(seed, from, comm.rank())
                        .into_iter()
                        .enumerate()
                        .map(move |(number, tag)| (from, tag, number))
                })
                .collect();
            let mut posted = Vec::new();
            while let Some(&(from, tag, _)) = rng.choice(&left) {
                let any_tag = rng.usize(..3) == 0;
                let expected = left.remove(
                    left.iter()
                        .position(|message| message.0 == from && (any_tag || message.1 == tag))
                        .unwrap(),
                );
                if rng.usize(..4) == 0 {
                    waver(&comm, &mut rng).await;
                }
                posted.push((
                    comm.recv::<Buffer<usize>>(
                        from,
                        if any_tag { Any.into() } else { TagMatch::from(tag) },
                    ),
                    expected,
                ));
                while !posted.is_empty() && (left.is_empty() || rng.usize(..3) == 0) {
                    let (receive, expected) = posted.swap_remove(rng.usize(..posted.len()));
                    let message = receive.await?;
                    assert_eq!((message.source, message.tag, message.data[0]), expected);
                }
            }
            Ok(())
        };
        simulate(rng, size, |_, _| {}, body).into_iter().for_each(Result::unwrap);
    });
}

#[test]
fn a_wildcard_gets_every_message_once_and_each_senders_in_order() {
    for_each_seed(|rng| {
        let (size, seed) = (rng.usize(1..=5), rng.u64(..));
        let body = async |comm: Comm| -> Result<()> {
            let mut rng = Rng::with_seed(seed + comm.rank() as u64);
            send_all(&comm, seed, &mut rng);
            let mut left: Vec<Vec<_>> = (0..size)
                .map(|from| tags(seed, from, comm.rank()).into_iter().enumerate().collect())
                .collect();
            while let Some((_, tag)) = rng.choice(left.concat()) {
                let any_tag = rng.bool();
                waver(&comm, &mut rng).await;
                let message = comm
                    .recv::<Buffer<usize>>(
                        Any,
                        if any_tag { Any.into() } else { TagMatch::from(tag) },
                    )
                    .await?;
                let left = &mut left[message.source];
                assert_eq!(
                    (message.data[0], message.tag),
                    left.remove(left.iter().position(|sent| any_tag || sent.1 == tag).unwrap())
                );
            }
            Ok(())
        };
        simulate(rng, size, |_, _| {}, body).into_iter().for_each(Result::unwrap);
    });
}
