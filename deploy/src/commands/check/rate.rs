//! Measures how fast each host sends and receives. It runs a small job, so the rates are those that
//! a real job would get.

use std::time::{Duration, Instant};

use rankwire::{BoxError, Buffer, Comm};
use serde::{Deserialize, Serialize};

use crate::commands::builtin::{self, Builtin, Rank};
use crate::job::{Bind, Flags};

const MESSAGE: usize = 64 << 10;
/// A stream lasts this long, or `ROUND_TRIPS` round trips if that is longer. Only its second half
/// is timed.
const STREAM: Duration = Duration::from_millis(200);
const ROUND_TRIPS: u32 = 20;

/// Returns each host's rate in bytes per second. If the job fails, it prints the reason and the
/// result is `None`.
pub fn measure(job: &Flags, longest_round_trip: Duration) -> anyhow::Result<Option<Vec<f64>>> {
    let mut settings = job.cluster()?;
    settings.size = settings.hosts.len();
    settings.hosts.iter_mut().enumerate().for_each(|(rank, placed)| placed.ranks = vec![rank]);
    (settings.wrapper, settings.bind, settings.tracing) =
        (Vec::new(), Bind::None, Default::default());
    (settings.output_dir, settings.stall_timeout, settings.tag_output) = (None, None, false);
    let trial = Trial { stream_time: STREAM.max(longest_round_trip * ROUND_TRIPS) };
    let output = builtin::capture(&trial, settings)?;
    Ok(output.map(|output| serde_json::from_slice(&output)).transpose()?)
}

/// The trial job, in which each host streams to its two neighbours in turn.
#[derive(Serialize, Deserialize)]
pub struct Trial {
    stream_time: Duration,
}

impl Builtin for Trial {
    const NAME: &str = "check";
    type Routes = ();

    async fn work(&self, mut world: Comm, rank: Rank<()>) -> Result<(), BoxError> {
        let (own, size) = (world.rank(), world.size());
        let (next, previous) = ((own + 1) % size, (own + size - 1) % size);
        let from_previous = stream(&mut world, next, previous, self.stream_time).await?;
        let from_next = stream(&mut world, previous, next, self.stream_time).await?;
        if let Some(received) = world.gather(0, [from_previous, from_next]).await? {
            // A slow host slows one stream of each neighbour, but both of its own.
            let rate = |host: usize| {
                let sent =
                    received[(host + 1) % size][0].max(received[(host + size - 1) % size][1]);
                sent.min(received[host][0].max(received[host][1]))
            };
            serde_json::to_writer(rank.output, &Vec::from_iter((0..size).map(rate)))?;
        }
        Ok(())
    }
}

/// Sends to one rank while it receives from another, and gives the rate at which it has received.
async fn stream(world: &mut Comm, to: usize, from: usize, time: Duration) -> Result<f64, BoxError> {
    world.barrier().await?;
    let (world, start, message) = (&*world, Instant::now(), world.buffer::<u8>(MESSAGE).freeze());
    let send = async {
        while start.elapsed() < time {
            world.send(to, 0, message.clone()).await?;
        }
        world.send(to, 0, Buffer::<u8>::default()).await
    };
    let receive = async {
        let mut arrivals = vec![Duration::ZERO];
        while !world.recv::<Buffer<u8>>(from, 0).await?.data.is_empty() {
            arrivals.push(start.elapsed());
        }
        Ok(arrivals)
    };
    let ((), arrivals) = tokio::try_join!(send, receive)?;
    let end = arrivals[arrivals.len() - 1];
    let timed = &arrivals[arrivals.partition_point(|&arrival| arrival <= end / 2) - 1..];
    Ok(((timed.len() - 1) * MESSAGE) as f64 / (end - timed[0]).as_secs_f64().max(1e-9))
}
