//! Programs for two ranks that keep very much pending at once. Each does work in proportion to `n`.

use rankwire::{Any, Buffer, Comm, Error, Request, Result};

/// The budget of the cases that fill it. The others need room for all that they send.
pub const SMALL_BUDGET: usize = 64 << 10;
pub const LARGE_BUDGET: usize = 1 << 30;

/// The tag of a message that fills the budget until the end.
const PLUG: u32 = u32::MAX;

/// Each case's name and budget.
pub const CASES: [(&str, usize); 13] = [
    ("messages received in reverse", LARGE_BUDGET),
    ("messages received in reverse from any", LARGE_BUDGET),
    ("receives met in reverse", LARGE_BUDGET),
    ("two tags, one drained first", LARGE_BUDGET),
    ("receives dropped", LARGE_BUDGET),
    ("receives met in reverse, budget full", SMALL_BUDGET),
    ("receives from any, budget full", SMALL_BUDGET),
    ("receives of any tag, budget full", SMALL_BUDGET),
    ("sends that nobody awaits", SMALL_BUDGET),
    ("receives for a rank that finishes", LARGE_BUDGET),
    ("a death with busy communicators", LARGE_BUDGET),
    ("a full share with idle communicators", SMALL_BUDGET),
    ("pooled buffers dropped", LARGE_BUDGET),
];

type Received = Request<rankwire::Message<Buffer<u32>>>;

fn send_all(comm: &Comm, tags: impl Iterator<Item = u32>) {
    tags.for_each(|tag| drop(comm.send(1, tag, [tag])));
}

async fn expect(receive: Received, tag: u32) -> Result<()> {
    assert_eq!(receive.await?.data, [tag]);
    Ok(())
}

async fn duplicates(comm: &mut Comm, count: u32) -> Result<Vec<Comm>> {
    let mut comms = Vec::new();
    for _ in 0..count {
        comms.push(comm.dup().await?);
    }
    Ok(comms)
}

/// Rank 0 sends and rank 1 receives. In the case of a death, rank 0 returns an error.
pub async fn play(name: &str, mut comm: Comm, n: u32) -> Result<()> {
    let (is_sender, is_plugged) = (comm.rank() == 0, name.ends_with("budget full"));
    if is_plugged && is_sender {
        comm.send(1, PLUG, vec![0_u8; 2 * SMALL_BUDGET]).await?;
    }
    match name.trim_end_matches(", budget full") {
        "messages received in reverse"
        | "messages received in reverse from any"
        | "two tags, one drained first" => {
            let tag = |number: u32| if name.starts_with("two") { number % 2 } else { number };
            if is_sender {
                send_all(&comm, (0..n).map(tag));
            }
            comm.barrier().await?;
            let mut tags = Vec::from_iter((0..n).map(tag).filter(|_| !is_sender));
            tags.sort_unstable();
            for &tag in tags.iter().rev() {
                expect(
                    if name.ends_with("any") { comm.recv(Any, tag) } else { comm.recv(0, tag) },
                    tag,
                )
                .await?;
            }
        }
        case @ ("receives met in reverse" | "receives from any") => {
            let post =
                |tag| if case.ends_with("any") { comm.recv(Any, tag) } else { comm.recv(0, tag) };
            let receives = Vec::from_iter((0..n).filter(|_| !is_sender).map(post));
            comm.barrier().await?;
            for tag in (0..n).rev().filter(|_| is_sender) {
                comm.send(1, tag, [tag]).await?;
            }
            for (receive, tag) in receives.into_iter().zip(0..n).rev() {
                expect(receive, tag).await?;
            }
        }
        "receives of any tag" => {
            // On a communicator of their own, so that none takes the plug.
            let other = comm.dup().await?;
            if is_sender {
                send_all(&other, 0..n);
            }
            let receives =
                Vec::from_iter((0..n).filter(|_| !is_sender).map(|_| other.recv(0, Any)));
            for (receive, tag) in receives.into_iter().zip(0..) {
                expect(receive, tag).await?;
            }
        }
        "receives dropped" => {
            let mut receives =
                Vec::from_iter((0..n).map(|tag| Some::<Received>(comm.recv(1 - comm.rank(), tag))));
            receives.iter_mut().step_by(2).for_each(|receive| *receive = None);
        }
        "sends that nobody awaits" if is_sender => send_all(&comm, 0..n),
        "sends that nobody awaits" => {
            for tag in 0..n {
                expect(comm.recv(0, tag), tag).await?;
            }
        }
        "receives for a rank that finishes" => {
            let other = comm.dup().await?;
            other.discard_unreceived();
            if is_sender {
                send_all(&other, 0..n);
            }
            let receives = Vec::<Received>::from_iter(
                (n..2 * n).filter(|_| !is_sender).map(|tag| comm.recv(0, tag)),
            );
            comm.barrier().await?;
            for receive in receives {
                assert!(matches!(receive.await, Err(Error::Finished { .. })));
            }
        }
        "a death with busy communicators" => {
            let mut comms = duplicates(&mut comm, n / 5).await?;
            let busy = comms.iter_mut().filter(|_| !is_sender);
            let pending =
                Vec::from_iter(busy.map(|comm| (comm.recv::<Buffer<u32>>(Any, 0), comm.barrier())));
            comm.barrier().await?;
            if is_sender {
                // Dropping them would tell the other rank first.
                std::mem::forget(comms);
                return comm.send(2, 0, [0]).await;
            }
            for (receive, barrier) in pending {
                assert!(receive.await.is_err() && barrier.await.is_err());
            }
        }
        "a full share with idle communicators" => {
            let _idle = duplicates(&mut comm, n / 5).await?;
            for _ in 0..n / 5 {
                if is_sender {
                    comm.send(1, 0, vec![0_u8; SMALL_BUDGET]).await?;
                } else {
                    comm.probe(0, 0).await?;
                    comm.recv::<Buffer<u8>>(0, 0).await?;
                }
            }
        }
        "pooled buffers dropped" => {
            let mut buffers =
                Vec::from_iter((0..n).map(|_| Some(comm.buffer_for_overwrite::<u8>(16 << 10))));
            buffers.iter_mut().step_by(2).for_each(|buffer| *buffer = None);
        }
        _ => unreachable!("there is no case {name}"),
    }
    if is_plugged && !is_sender {
        comm.recv::<Buffer<u8>>(0, PLUG).await?;
    }
    Ok(())
}
