//! The server side of the rendezvous, which the listening rank runs.

use std::collections::BTreeMap;
use std::time::Duration;

use quinn::Incoming;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use super::server::{accept, endpoint, receive};
use super::{ATTEMPT, Failure, IDLE, News, Reply, Request, late};
use crate::bootstrap::control;
use crate::bootstrap::keys::Tls;
use crate::bootstrap::roster::{PeerInfo, list_ranks};
use crate::settings::Settings;

/// Rank 0's view while the job forms.
struct Lobby {
    size: usize,
    /// The rank that listens.
    own: usize,
    infos: BTreeMap<usize, PeerInfo>,
}

impl Lobby {
    fn missing(&self) -> String {
        list_ranks((0..self.size).filter(|rank| !self.infos.contains_key(rank)))
    }

    /// Returns the caller's peer info, or the reason why the caller is refused.
    fn admit(&self, Request { rank, size, info }: Request) -> Result<PeerInfo, String> {
        let info = self.infos[&self.own].admit(info)?;
        if size != self.size || rank >= size {
            return Err(format!(
                "it is rank {rank} of {size}, but the job has {} ranks",
                self.size
            ));
        }
        if let Some(PeerInfo { host, .. }) = self.infos.get(&rank) {
            return Err(format!(
                "a process on {host} has joined as rank {rank} already; do two jobs share this \
                 address? Set RANKWIRE_JOB"
            ));
        }
        Ok(info)
    }
}

/// Collects peer info until every rank has called or the join timeout passes. Returns the reply
/// that all ranks get.
pub(super) async fn host(
    socket: socket2::Socket,
    own: usize,
    size: usize,
    info: PeerInfo,
    tls: Tls,
    settings: &Settings,
) -> Result<Reply, Failure> {
    let endpoint = endpoint(socket, &tls, settings)?;
    let lobby = Lobby { size, own, infos: BTreeMap::from([(own, info)]) };
    let (lobby, mut changes) = watch::channel(lobby);
    let news = watch::Sender::new(News::default());
    let mut guests = JoinSet::new();
    let room = || lobby.borrow().infos.len() + settings.limits.max_handshakes;
    let admit = accept(&endpoint, &mut guests, room, |incoming| {
        serve(incoming, lobby.clone(), news.subscribe())
    });
    let tell_missing = async {
        loop {
            sleep(ATTEMPT / 5).await;
            let Ok(missing) = Reply::Missing(lobby.borrow().missing()).encode() else {
                continue;
            };
            // Only a change wakes the callers' tasks, so thousands of callers are not sent the same
            // list repeatedly.
            news.send_if_modified(|news| std::mem::replace(news, missing) != *news);
            sleep(Duration::from_millis(size as u64)).await;
        }
    };
    tokio::select! {
        () = admit => {}
        () = tell_missing => {}
        _ = timeout(settings.join_timeout, changes.wait_for(|lobby| lobby.infos.len() == size)) => {}
    }
    let verdict = match &*lobby.borrow() {
        lobby if lobby.infos.len() == size => Reply::Roster {
            salt: crate::random::bytes(),
            infos: lobby.infos.values().cloned().collect(),
        },
        lobby => Reply::Refused(late(&lobby.missing(), settings.join_timeout)),
    };
    news.send_replace(verdict.encode()?);
    // A caller's entry is removed when it disconnects with its answer. The wait is short, because
    // ranks that have the answer already count this rank's silence towards their peer timeout.
    let time_limit = settings.peer_timeout.map_or(IDLE, |timeout| IDLE.min(timeout / 2));
    while changes.borrow_and_update().infos.len() > 1
        && timeout(time_limit, changes.changed()).await.is_ok()
    {}
    Ok(verdict)
}

/// Serves one caller until it has the final reply, or has disconnected.
async fn serve(
    incoming: Incoming,
    lobby: watch::Sender<Lobby>,
    mut news: watch::Receiver<News>,
) -> Result<(), Failure> {
    let (connection, mut sending, request) = receive(incoming).await?;
    let request: Request = control::decode(&request)?;
    let rank = request.rank;
    let admitted = lobby.borrow().admit(request);
    let info = match admitted {
        Ok(info) => info,
        Err(objection) => {
            sending.write_all(&control::encode(&Reply::Refused(objection))).await?;
            connection.closed().await;
            return Ok(());
        }
    };
    lobby.send_modify(|lobby| _ = lobby.infos.insert(rank, info));
    let inform = async {
        news.mark_changed();
        while news.changed().await.is_ok() {
            let (bytes, is_last) = news.borrow_and_update().clone();
            if sending.write_chunk(bytes).await.is_err() || is_last {
                break;
            }
        }
        let _ = sending.finish();
        std::future::pending().await
    };
    tokio::select! {
        () = inform => {}
        _ = connection.closed() => {}
    }
    lobby.send_modify(|lobby| _ = lobby.infos.remove(&rank));
    Ok(())
}
