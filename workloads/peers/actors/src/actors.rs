//! The store as an actor, in a job of two that is joined as a service would join it.

use std::io::{Read, Write};
use std::net::UdpSocket;

use rankwire::actor::{Actor, Address, Context};
use rankwire::rkyv::{self, Archived};
use rankwire::{Config, Job, Transport};

use crate::load::{self, Client, Figures, weight};
use crate::{Result, Server};

const CAPACITY: usize = 256;
const SECRET_BYTES: usize = 32;

#[derive(rkyv::Archive, rkyv::Serialize)]
#[rkyv(crate = rankwire::rkyv)]
struct Put {
    key: u64,
    value: Vec<u8>,
}

struct Store(u64);

impl Actor for Store {
    type Message = Put;
    type Reply = u64;

    async fn handle(&mut self, put: &Archived<Put>, _: &mut Context) -> u64 {
        self.0 += weight(put.key.to_native(), &put.value);
        self.0
    }
}

impl Client for Address<Put, u64> {
    async fn ask(&mut self, key: u64, value: Vec<u8>) -> Result<u64> {
        Ok(Address::ask(self, &Put { key, value }).await?.to_native())
    }

    async fn tell(&mut self, key: u64, value: Vec<u8>) -> Result<()> {
        Ok(Address::tell(self, &Put { key, value }).await?)
    }
}

pub async fn serve(rendezvous: &str, transport: Transport) -> Result<()> {
    let mut secret = [0; SECRET_BYTES];
    std::io::stdin().read_exact(&mut secret)?;
    let (job, mut world) =
        Job::join(Config::new(1, 2, rendezvous, secret).transport(transport)).await?;
    world.mailbox(CAPACITY).await?.spawn(Store(0)).join().await?;
    Ok(job.finish().await?)
}

pub async fn measure(name: &str, transport: Transport) -> Result<Figures> {
    let rendezvous = UdpSocket::bind("127.0.0.1:0")?.local_addr()?.to_string();
    let (mut server, mut secret) = (Server::start(name, &rendezvous)?, [0; SECRET_BYTES]);
    std::fs::File::open("/dev/urandom")?.read_exact(&mut secret)?;
    server.0.stdin.take().expect("it is piped").write_all(&secret)?;
    let (job, mut world) =
        Job::join(Config::new(0, 2, rendezvous, secret).transport(transport)).await?;
    let store = world.mailbox::<Put, u64>(CAPACITY).await?.address(1);
    let figures = load::measure(store.clone(), &server).await?;
    store.stop().await?;
    job.finish().await?;
    Ok(figures)
}
