//! An HTTP service in several replicas, each with a shard of the data. Any replica answers
//! `GET /multiples/7` for all shards with one allreduce, and the rest go on when one dies.
//!
//! ```sh
//! export RANKWIRE_SIZE=3 RANKWIRE_RENDEZVOUS=127.0.0.1:47000
//! export RANKWIRE_SECRET=$(head -c 24 /dev/urandom | base64)
//! for rank in 0 1 2; do RANKWIRE_RANK=$rank replicas 127.0.0.1:808$rank & done
//! curl 127.0.0.1:8081/multiples/7
//! ```
//!
//! All replicas must call collectives in one order, but requests reach them in any. So each sends
//! its requests to rank 0, which passes them on to all in the order that it got them.

use std::collections::BTreeMap;
use std::num::NonZeroU64;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::{Router, routing::get};
use rankwire::{Any, BoxError, Buffer, Comm, Config, Job, op::Sum};
use tokio::sync::{mpsc, oneshot};

/// The tag of a query on its way to rank 0.
const PROPOSED: u32 = 0;
/// The tag of a query that rank 0 has put in order.
const ORDERED: u32 = 1;

struct Query {
    divisor: NonZeroU64,
    answer: oneshot::Sender<String>,
}

struct Replica {
    comm: Comm,
    shard: Vec<u64>,
    queries: mpsc::Receiver<Query>,
    /// The queries that came to this replica and have no answer yet, by id.
    open: BTreeMap<u64, Query>,
    /// Unique in the job: they start at the rank, and grow by the job's size.
    ids: std::iter::StepBy<std::ops::RangeFrom<u64>>,
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let address = std::env::args().nth(1).unwrap_or("127.0.0.1:0".into());
    let listener = tokio::net::TcpListener::bind(address).await?;
    let (_job, comm) = Job::join(Config::from_env()?).await?;
    let (rank, size) = (comm.rank() as u64, comm.size());
    println!("replica {rank} listens on {}", listener.local_addr()?);

    let (submit, queries) = mpsc::channel(64);
    let app = Router::new().route("/multiples/{divisor}", get(multiples)).with_state(submit);
    let (shard, ids) = ((rank..30_000).step_by(size).collect(), (rank..).step_by(size));
    let replica = Replica { comm, shard, queries, open: BTreeMap::new(), ids };
    tokio::select! {
        ended = axum::serve(listener, app) => Ok(ended?),
        ended = replica.run() => Ok(ended?),
    }
}

async fn multiples(
    State(submit): State<mpsc::Sender<Query>>,
    Path(divisor): Path<NonZeroU64>,
) -> Result<String, StatusCode> {
    let (answer, answered) = oneshot::channel();
    submit.send(Query { divisor, answer }).await.map_err(|_| StatusCode::SERVICE_UNAVAILABLE)?;
    answered.await.map_err(|_| StatusCode::SERVICE_UNAVAILABLE)
}

impl Replica {
    /// Ends only if this replica is cut off from the majority.
    async fn run(mut self) -> rankwire::Result<()> {
        loop {
            let Err(error) = self.serve().await;
            self.comm = self.comm.shrink().await?;
            eprintln!("going on with replicas {:?} after: {error}", self.comm.world_ranks());
        }
    }

    /// Answers queries until a replica is lost.
    async fn serve(&mut self) -> Result<std::convert::Infallible, BoxError> {
        // Queries only read, so those that a failure interrupted can simply run again.
        for (&id, query) in &self.open {
            self.comm.send(0, PROPOSED, [id, query.divisor.get()]).await?;
        }
        let mut orderer = self.comm.watch(0);
        loop {
            tokio::select! {
                Some(query) = self.queries.recv() => {
                    let (id, divisor) = (self.ids.next().expect("endless"), query.divisor.get());
                    self.open.insert(id, query);
                    self.comm.send(0, PROPOSED, [id, divisor]).await?;
                }
                message = self.comm.recv::<Buffer<u64>>(Any, Any) => match message? {
                    message if message.tag == ORDERED => self.answer(&message.data).await?,
                    message => {
                        for rank in 0..self.comm.size() {
                            self.comm.send(rank, ORDERED, &message.data).await?;
                        }
                    }
                },
                _ = &mut orderer, if self.comm.rank() != 0 => {
                    return Err("the replica that orders queries is gone".into());
                }
            }
        }
    }

    async fn answer(&mut self, query: &[u64]) -> rankwire::Result<()> {
        let (id, divisor) = (query[0], query[1]);
        let mine = self.shard.iter().filter(|number| number.is_multiple_of(divisor)).count();
        // With the id as its key, replicas that are at different queries get an error, not a sum.
        let total = self.comm.keyed(id).allreduce_one(mine as u64, Sum).await?;
        if let Some(query) = self.open.remove(&id) {
            // The client may have hung up.
            let _ = query.answer.send(format!("{total} in shards {:?}\n", self.comm.world_ranks()));
        }
        Ok(())
    }
}
