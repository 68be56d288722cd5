//! `GET /KEY` and `PUT /KEY`, which any member answers for all shards.

use std::sync::Arc;
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::{Router, routing};
use rankwire::actor::Address;
use tokio::sync::watch;
use tokio::time::timeout;

use crate::placement::Placement;
use crate::store::{Command, Entry, Reply};

/// A request for a shard of a silent member waits a peer timeout for the next generation.
const PATIENCE: Duration = Duration::from_secs(30);
/// A lease can come back without a new generation, so a request is also tried again after this long.
const RETRY: Duration = Duration::from_millis(200);

/// How to reach the shards in one generation.
pub struct Routes {
    pub placement: Placement,
    /// By rank.
    pub stores: Vec<Address<Command, Reply>>,
    /// Whether this member has handed its shards on.
    pub is_retiring: bool,
}

pub type Latest = watch::Receiver<Option<Arc<Routes>>>;

pub fn router(routes: Latest) -> Router {
    Router::new().route("/{key}", routing::get(get).put(put)).with_state(routes)
}

async fn get(State(routes): State<Latest>, Path(key): Path<String>) -> Result<Vec<u8>, StatusCode> {
    let entry = retry(routes, |routes| read(routes, &key)).await?;
    entry.map(|entry| entry.value).ok_or(StatusCode::NOT_FOUND)
}

async fn put(
    State(routes): State<Latest>,
    Path(key): Path<String>,
    value: Bytes,
) -> Result<(), StatusCode> {
    retry(routes, |routes| write(routes, &key, &value)).await
}

async fn read(routes: Arc<Routes>, key: &str) -> Option<Option<Entry>> {
    routes.ask(*routes.placement.holders(key).last()?, &Command::Read(key.into())).await
}

async fn write(routes: Arc<Routes>, key: &str, value: &[u8]) -> Option<()> {
    let (&first, others) = routes.placement.holders(key).split_first()?;
    let entry = routes.ask(first, &Command::Write(key.into(), value.into())).await??;
    let copy = Command::Copy(key.into(), entry);
    for &holder in others {
        routes.ask(holder, &copy).await?;
    }
    Some(())
}

/// Tries with the latest routes until an attempt succeeds.
async fn retry<T, F: Future<Output = Option<T>>>(
    mut routes: Latest,
    attempt: impl Fn(Arc<Routes>) -> F,
) -> Result<T, StatusCode> {
    let attempts = async {
        loop {
            let latest =
                routes.borrow_and_update().clone().expect("the server starts after the first");
            match attempt(latest).await {
                Some(answer) => return answer,
                None => drop(timeout(RETRY, routes.changed()).await),
            }
        }
    };
    timeout(PATIENCE, attempts).await.map_err(|_| StatusCode::SERVICE_UNAVAILABLE)
}

impl Routes {
    /// `None` if that store has stopped, is lost or is cut off.
    async fn ask(&self, rank: usize, command: &Command) -> Option<Option<Entry>> {
        match self.stores[rank].ask(command).await.and_then(|reply| reply.deserialize()) {
            Ok(Reply::Holds(entry)) => Some(entry),
            Ok(Reply::CutOff) | Err(_) => None,
        }
    }
}
