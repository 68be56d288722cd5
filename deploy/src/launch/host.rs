//! The task that serves one host during a job. It logs in, ships files, and then relays frames
//! until the agent is done.

use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::time::Duration;

use super::connection::Connection;
use super::freight::Freight;
use super::login::{Logins, Refusal};
use super::ship::Shipment;
use crate::frames::{Clock, Sender};
use crate::job::{Placed, Settings};
use crate::protocol::{Down, Plan, Up};

/// What a host's task tells the event loop.
pub enum News {
    /// The host's name does not resolve yet. The text is the error to report if it never does.
    Late(String),
    /// The host waits for [`Down::Start`].
    Ready(Sender<Down>),
    Frame(Up, Vec<u8>),
    Clock(Clock),
    /// The connection has broken, and the agent may take this long to notice.
    Unnoticed(Duration),
    /// The last event. The agent has finished, or the text says why it is out of reach or never got
    /// ready.
    Closed(Result<(), String>),
}

/// Opens connections to a job's hosts.
pub struct Connector {
    logins: Logins,
    join_timeout: Option<Duration>,
    peer_timeout: Option<Duration>,
}

impl Connector {
    pub fn new(settings: &Settings) -> anyhow::Result<Self> {
        let Settings { ssh, join_timeout, peer_timeout, hosts, .. } = settings;
        let ships = ssh.installed.is_none() && hosts.iter().any(|placed| !placed.local);
        // This path stays the running build, even if a new one is written meanwhile.
        let binary = ships.then(|| Shipment::pack(&["/proc/self/exe".into()])).transpose()?;
        let logins = Logins::new(ssh.clone(), binary, *join_timeout);
        Ok(Self { logins, join_timeout: *join_timeout, peer_timeout: *peer_timeout })
    }

    pub async fn connect(
        &self,
        placed: &Placed,
        lent: Vec<OwnedFd>,
    ) -> Result<Connection, Refusal> {
        let login = match placed.local {
            true => self.logins.local(lent).await?,
            false => self.logins.remote(&placed.host).await?,
        };
        Ok(Connection::new(login, placed.local, self.join_timeout))
    }
}

pub async fn attend(
    connector: Arc<Connector>,
    placed: Placed,
    lent: Vec<OwnedFd>,
    freight: Arc<Freight>,
    plan: Plan,
    tell: impl Fn(News),
) {
    let attended = async {
        let login = match placed.local {
            true => connector.logins.local(lent).await,
            false => {
                connector.logins.remote_once_named(&placed.host, |why| tell(News::Late(why))).await
            }
        };
        let login = login.map_err(|refusal| refusal.message)?;
        let mut connection = Connection::new(login, placed.local, connector.join_timeout);
        for shipment in freight.needed_by(&plan) {
            shipment.deliver(&mut connection).await?;
        }
        connection.down.send(Down::Prepare(Box::new(plan)));
        connection.answer().await?;
        // TCP doubles its pause with each retransmission, so ssh can be silent for twice as long as an outage.
        connection.set_timeout(connector.peer_timeout.map(|timeout| timeout.saturating_mul(2)));
        connection.clock.into_iter().for_each(|clock| tell(News::Clock(clock)));
        tell(News::Ready(connection.down.clone()));
        loop {
            match connection
                .next()
                .await
                .inspect_err(|_| tell(News::Unnoticed(connection.unnoticed)))?
            {
                (Up::Done, _) => break,
                (Up::Clock { .. }, _) => {
                    connection.clock.into_iter().for_each(|c| tell(News::Clock(c)))
                }
                (head, body) => tell(News::Frame(head, body)),
            }
        }
        connection.close().await;
        Ok(())
    };
    let closed = attended.await;
    tell(News::Closed(closed));
}
