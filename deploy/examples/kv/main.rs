//! A key-value service over HTTP whose members can be restarted, added and removed under load.
//!
//! ```sh
//! export RANKWIRE_MEMBERS='127.0.0.1:4700{0..3}' RANKWIRE_SECRET=$(head -c 24 /dev/urandom | base64)
//! for n in 0 1 2 3; do RANKWIRE_MEMBER=$n kv 127.0.0.1:808$n & done
//! curl -X PUT -d blue 127.0.0.1:8080/colour
//! kill %1 && curl 127.0.0.1:8082/colour
//! ```
//!
//! Each member has one actor, which holds some shards. Each shard is held by two members, so an acknowledged
//! write survives the crash of one. All data is in memory, and ends with the last member.

mod http;
mod placement;
mod store;

use std::pin::pin;
use std::sync::Arc;

use http::Routes;
use placement::Placement;
use rankwire::actor::Spawned;
use rankwire::{BoxError, Config, Error, Generation, Member, Result};
use store::Store;
use tokio::net::TcpListener;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

/// How many requests of each member a store's mailbox holds.
const CAPACITY: usize = 256;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let address = std::env::args().nth(1).ok_or("usage: kv HOST:PORT")?;
    let mut told_to_end = signal(SignalKind::terminate())?;
    let mut member = Member::new(Config::from_env()?)?;
    let (routes, number) = (watch::Sender::new(None), member.number());
    let mut server = pin!(listen(&address, number, routes.subscribe()));
    let mut serving: Option<(Generation, Spawned<Store>)> = None;
    let mut resting = None;
    loop {
        tokio::select! {
            next = member.next() => {
                let mut generation = next?;
                // Requests that come now fail in the old generation, and wait for the new one's routes.
                if let Some((_old, store)) = serving.take() {
                    resting = Some(store.stop().await?);
                }
                let store = resting.get_or_insert_with(|| Store::new(generation.lease.clone()));
                let Some(placement) = hand_over(&mut generation, store).await? else { continue };
                let mailbox = match generation.comm.mailbox(CAPACITY).await {
                    Err(error) if is_loss(&error) => continue,
                    mailbox => mailbox?,
                };
                let is_retiring = generation.retiring.contains(&generation.comm.rank());
                let stores = mailbox.addresses();
                routes.send_replace(Some(Arc::new(Routes { placement, stores, is_retiring })));
                println!("generation {} has members {:?}", generation.number, generation.members);
                serving = resting.take().map(|store| (generation, mailbox.spawn(store)));
            }
            _ = told_to_end.recv() => match routes.borrow().is_some() {
                true => member.retire(),
                false => break,
            },
            ended = &mut server => break ended?,
        }
    }
    Ok(member.leave().await?)
}

/// Serves HTTP from when this member has its first shards until it has handed on its last.
async fn listen(address: &str, number: usize, routes: http::Latest) -> Result<(), BoxError> {
    let mut changes = routes.clone();
    changes.wait_for(Option::is_some).await?;
    let listener = TcpListener::bind(address).await?;
    println!("member {number} listens on {}", listener.local_addr()?);
    let has_retired = async move {
        let _ = changes.wait_for(|routes| routes.as_ref().is_some_and(|it| it.is_retiring)).await;
    };
    let server = axum::serve(listener, http::router(routes)).with_graceful_shutdown(has_retired);
    Ok(tokio::spawn(server.into_future()).await??)
}

/// Moves the shards to where `generation` holds them. `None` says that a member was lost meanwhile, so that another
/// generation will come.
async fn hand_over(generation: &mut Generation, store: &mut Store) -> Result<Option<Placement>> {
    let placement = Placement::new(&generation.members, &generation.retiring);
    let parts = store.entries_to_move(&placement, generation)?;
    let has_all = match generation.comm.alltoallv(parts).await {
        Ok(parts) => parts.iter().try_for_each(|part| store.merge(part)).map(|()| true)?,
        Err(error) if is_loss(&error) => false,
        Err(error) => return Err(error),
    };
    // No shard is dropped before everyone has got theirs.
    match generation.comm.agree(has_all.into()).await {
        Ok(1) => store.settle(&placement, generation),
        _ => return Ok(None),
    }
    Ok(Some(placement))
}

fn is_loss(error: &Error) -> bool {
    matches!(error, Error::Lost { .. } | Error::Revoked { .. } | Error::Finished { .. })
}
