//! How ranks become a job: each opens its sockets, and all tell each other where they are.

use std::sync::Arc;

use tokio::sync::oneshot;

use super::{Communicator, Endpoint, Sockets};
use crate::bootstrap::{Keys, Launcher, Plan, Roster, Way};
use crate::error::{self, Result};

/// Tells the launcher if a join is dropped.
struct Attempt(Option<Arc<Launcher>>);

impl Drop for Attempt {
    fn drop(&mut self) {
        self.0.iter().for_each(|launcher| launcher.give_up());
    }
}

/// Joins a job, on any executor. Dropping the future gives up.
///
/// # Errors
/// If the plan is not valid, or the job does not form.
pub async fn join(plan: Plan) -> Result<(Endpoint, Communicator)> {
    join_with(plan, |world| world).await
}

/// A [`join`] in which `prepare` gets the world before any message can come.
///
/// # Errors
/// As for [`join`].
pub async fn join_with<T: Send + 'static>(
    mut plan: Plan,
    prepare: fn(Communicator) -> T,
) -> Result<(Endpoint, T)> {
    let mut attempt = Attempt(plan.claim_launcher()?);
    let (rank, (mut answer, answered)) = (plan.rank, oneshot::channel());
    let thread = std::thread::Builder::new().name("rankwire-join".into()).spawn(move || {
        let joined = join_blocking(plan, prepare, answer.closed());
        // If nobody waits any more, dropping the endpoint leaves the job.
        let _ = answer.send(joined);
    });
    let joined = match thread {
        Ok(_) => answered.await.map_err(|_| "panicked while joining".to_owned()),
        Err(cause) => Err(format!("cannot start a thread: {cause}")),
    };
    attempt.0 = None;
    joined.map_err(|what| error::join(format!("rank {rank} {what}")))?
}

fn join_blocking<T>(
    mut plan: Plan,
    prepare: fn(Communicator) -> T,
    abandoned: impl Future<Output = ()>,
) -> Result<(Endpoint, T)> {
    plan.complete()?;
    let Plan { rank, size, .. } = plan;
    let sockets = Sockets::open(&plan, size > 1)?;
    let info = sockets.info.clone();
    let (keys, infos) = match &plan.way {
        Way::Launcher(launcher) => launcher.exchange(&info)?,
        Way::Rendezvous(rendezvous) => {
            rendezvous.exchange(rank, size, info, &plan.settings, abandoned)?
        }
        Way::Inherited(_) => unreachable!("it has been claimed"),
        Way::Alone => (Keys::new(b""), vec![info]),
    };
    if infos.len() != size {
        return Err(error::join(format!(
            "rank {rank} was told of {size} ranks, but the job has {}",
            infos.len()
        )));
    }
    sockets.start(&plan, Roster::new(rank, infos)?, keys, prepare)
}

#[cfg(test)]
mod tests {
    use std::io::Read;
    use std::os::unix::net::UnixStream;
    use std::time::Duration;

    use futures_lite::future::{block_on, poll_once};

    use super::*;
    use crate::settings::Settings;

    #[test]
    fn a_dropped_join_tells_its_launcher() {
        let (mut launchers_end, ranks_end) = UnixStream::pair().unwrap();
        let way = Way::Launcher(Arc::new(Launcher::new(ranks_end)));
        let plan = Plan { rank: 0, size: 1, way, settings: Settings::default() };
        assert!(block_on(poll_once(join(plan.clone()))).is_none());
        launchers_end.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        let mut told = String::new();
        launchers_end.read_to_string(&mut told).expect("the socket ends");
        assert!(told.contains("gave_up"), "{told}");
    }
}
