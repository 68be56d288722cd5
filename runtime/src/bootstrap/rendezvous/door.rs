//! The endpoint at which a service's member answers newcomers, and from which it calls other
//! members when it is a newcomer itself.
//!
//! Callers prove the secret as they do at the rendezvous. The layer above defines the requests and
//! answers.

use std::net::SocketAddr;
use std::sync::Arc;

use quinn::{Connection, Endpoint, Incoming};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::timeout;

use super::caller::refusal;
use super::server::{accept, endpoint, receive};
use super::{ATTEMPT, Failure, NAME, bind, is_proving_name, port_of, proving_name, transport};
use crate::bootstrap::keys::Keys;
use crate::bootstrap::{PeerInfo, Plan, Way, control};
use crate::error::{self, Result};

/// The most members that a service can have. Each of them asks every other for a lease.
const MOST_MEMBERS: usize = 256;
/// A member holds the ports of the generation that ends, the one that serves and the one that forms, and
/// one may be slow to end.
const GENERATIONS_AT_ONCE: usize = 4;
const LONGEST_ANSWER: usize = 16 << 20;

/// A member's endpoint, which both listens and calls other members. It needs a tokio runtime.
pub struct Door {
    endpoint: Endpoint,
    client: quinn::ClientConfig,
    keys: Keys,
    info: Arc<PeerInfo>,
    /// The peer info of the latest generation. A newcomer must be compatible with all of it.
    members: watch::Sender<Arc<[PeerInfo]>>,
    addresses: Vec<String>,
}

/// A newcomer that waits for its answer. `reply` is closed if the newcomer disconnects.
pub struct Caller<Q, A> {
    /// The newcomer's request.
    pub request: Q,
    /// Takes the answer. Dropping it closes the connection.
    pub reply: oneshot::Sender<A>,
}

/// A connection to another member's [`Door`]. Dropping it closes the connection.
pub struct Session(Connection);

/// Why a call to a member got no answer. The text is worded to follow the member's name.
#[derive(Clone, Debug)]
pub enum Trouble {
    /// The failure may be temporary.
    Passing(String),
    /// That member will never admit this process.
    Refused(String),
}

/// The peer info comes first and never changes its form, so that two releases can name each other
/// when they refuse to work together.
#[derive(Serialize, Deserialize)]
struct Envelope<Q> {
    info: serde_json::Value,
    request: Q,
}

impl Door {
    /// Starts to listen at this member's address. Returns the endpoint and the queue of its
    /// callers.
    ///
    /// # Errors
    /// Fails if the plan is not valid, or if the port is taken.
    ///
    /// # Panics
    /// Panics if the plan lists no members.
    pub fn open<Q, A>(plan: &Plan) -> Result<(Self, mpsc::UnboundedReceiver<Caller<Q, A>>)>
    where
        Q: DeserializeOwned + Send + 'static,
        A: Serialize + Send + 'static,
    {
        let Way::Rendezvous(rendezvous) = &plan.way else { panic!("the plan lists no members") };
        let (addresses, settings) = (rendezvous.members.clone(), &plan.settings);
        addresses.iter().try_for_each(|address| port_of(address).map(drop))?;
        check_limits(plan)?;
        let keys = rendezvous.keys()?.narrow("members", b"");
        let own_keys = keys.clone();
        let tls = keys.tls(&format!("*.{NAME}"), move |name| is_proving_name(&own_keys, name))?;
        let own = &addresses[plan.rank];
        let endpoint = bind(own, port_of(own)?)
            .and_then(|socket| endpoint(socket, &tls, settings))
            .map_err(|cause| error::join(format!("member {} ({own}) {cause}", plan.rank)))?;
        let mut client = quinn::ClientConfig::new(tls.client);
        client.transport_config(transport());

        let (info, (callers, calls)) =
            (Arc::new(PeerInfo::new(plan.host(), settings)), mpsc::unbounded_channel());
        let (members, latest) = watch::channel(Arc::from([(*info).clone()]));
        let listening = endpoint.clone();
        let room = MOST_MEMBERS + settings.limits.max_handshakes;
        tokio::spawn(async move {
            let serve = |incoming| serve(incoming, latest.clone(), callers.clone());
            accept(&listening, &mut JoinSet::new(), || room, serve).await;
        });
        Ok((Self { endpoint, client, keys, info, members, addresses }, calls))
    }

    /// Returns each member's address.
    pub fn addresses(&self) -> &[String] {
        &self.addresses
    }

    pub(crate) fn set_members(&self, infos: Arc<[PeerInfo]>) {
        self.members.send_replace(infos);
    }

    pub(crate) fn keys_of_generation(&self, salt: &[u8]) -> Keys {
        self.keys.narrow("run", salt)
    }

    /// Makes one attempt to reach a member. It resolves the name each time, since the member may
    /// have moved.
    ///
    /// # Errors
    /// Fails if the name does not resolve, or if none of its addresses answers.
    pub async fn connect(&self, member: usize) -> Result<Session, Trouble> {
        let addresses = tokio::net::lookup_host(&self.addresses[member]).await;
        let addresses = addresses.map_err(|cause| {
            Trouble::Passing(format!("has a name that does not resolve ({cause})"))
        })?;
        let name = proving_name(&self.keys, crate::random::number());
        let call = |address: SocketAddr| {
            let connecting = self.endpoint.connect_with(self.client.clone(), address, &name);
            async move { Ok::<_, Failure>(timeout(4 * ATTEMPT, connecting?).await??) }
        };
        let mut calls: JoinSet<_> = addresses.map(call).collect();
        let mut trouble = Trouble::Passing("does not answer".into());
        while let Some(Ok(called)) = calls.join_next().await {
            match called {
                Ok(connection) => return Ok(Session(connection)),
                Err(cause) => trouble = refusal(&cause).map_or(trouble, refused),
            }
        }
        Err(trouble)
    }

    /// Sends a request, and waits for the answer with no time limit.
    ///
    /// # Errors
    /// Fails if the other member refuses this process, or closes the connection.
    pub async fn ask<A: DeserializeOwned>(
        &self,
        Session(connection): Session,
        request: &impl Serialize,
    ) -> Result<A, Trouble> {
        let asked = async {
            let (mut sending, mut receiving) = connection.open_bi().await?;
            sending
                .write_all(&control::encode(&Envelope { info: self.info.to_json(), request }))
                .await?;
            sending.finish()?;
            let answer = receiving.read_to_end(LONGEST_ANSWER).await?;
            Ok::<Result<A, String>, Failure>(control::decode(&answer)?)
        };
        asked.await.map_err(|_| Trouble::Passing("has hung up".into()))?.map_err(refused)
    }

    /// Closes the endpoint, which tells waiting callers that no answer will come.
    pub async fn close(&self) {
        self.endpoint.close(0_u32.into(), b"");
        // A caller that misses the close frame times out instead.
        let _ = timeout(ATTEMPT / 10, self.endpoint.wait_idle()).await;
    }
}

fn refused(why: String) -> Trouble {
    Trouble::Refused(format!("refuses this process, since {why}"))
}

fn check_limits(Plan { size, settings, .. }: &Plan) -> Result<()> {
    let (ports, needed) = (&settings.ports, GENERATIONS_AT_ONCE * (settings.network_threads + 1));
    if *size > MOST_MEMBERS {
        Err(error::limit(format!(
            "{size} members are listed, and a service can have {MOST_MEMBERS}"
        )))
    } else if *ports.end() != 0 && ports.len() < needed {
        Err(error::invalid(format!(
            "the range of ports {}-{} is too small. Generations overlap and each has ports of its own, so a \
             member needs {needed}",
            ports.start(),
            ports.end()
        )))
    } else {
        Ok(())
    }
}

async fn serve<Q: DeserializeOwned, A: Serialize>(
    incoming: Incoming,
    members: watch::Receiver<Arc<[PeerInfo]>>,
    callers: mpsc::UnboundedSender<Caller<Q, A>>,
) -> Result<(), Failure> {
    let (connection, mut sending, request) = receive(incoming).await?;
    let Envelope::<serde_json::Value> { info, request } = control::decode(&request)?;
    let members = members.borrow().clone();
    let answer = match PeerInfo::admit_among(&members, info) {
        Err(objection) => control::encode(&Err::<A, _>(objection)),
        Ok(()) => {
            let (reply, answered) = oneshot::channel();
            let caller = Caller { request: serde_json::from_value(request)?, reply };
            callers.send(caller).map_err(|_| "the member has left")?;
            tokio::select! {
                answer = answered => control::encode(&Ok::<_, String>(answer?)),
                _ = connection.closed() => return Ok(()),
            }
        }
    };
    sending.write_all(&answer).await?;
    sending.finish()?;
    connection.closed().await;
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bootstrap::Rendezvous;

    #[tokio::test]
    async fn a_member_of_another_release_is_refused_with_both_named() {
        let free = || std::net::UdpSocket::bind("127.0.0.78:0").unwrap();
        let members = [free(), free()].map(|socket| socket.local_addr().unwrap().to_string());
        let open = |rank| {
            let way = Way::Rendezvous(Rendezvous {
                members: members.to_vec(),
                secret: b"correct horse battery".into(),
                ..Rendezvous::default()
            });
            Door::open::<(), ()>(&Plan { rank, size: 2, way, settings: Default::default() })
                .unwrap()
        };
        let (_listening, (mut calling, _)) = (open(0), open(1));
        let speaker = control::Speaker { version: 99, release: Some("7.0.0".into()) };
        Arc::make_mut(&mut calling.info).speaker = speaker;
        let session = calling.connect(0).await.unwrap();
        let Err(Trouble::Refused(why)) = calling.ask::<()>(session, &"novelty").await else {
            panic!("it was not refused");
        };
        assert!(why.contains("Rankwire 7.0.0") && why.contains(crate::RELEASE), "{why}");
    }
}
