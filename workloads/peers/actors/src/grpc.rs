//! The store as a tonic service. A tell is a unary call with an empty reply.

use std::io::{BufRead, BufReader};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use tonic::transport::Channel;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status};

use crate::load::{self, Client, Figures, weight};
use crate::{Result, Server};

mod generated {
    include!(concat!(env!("OUT_DIR"), "/compare.Store.rs"));
}

use generated::store_client::StoreClient;
use generated::store_server::{self, StoreServer};

pub type Empty = ();
type Reply<T> = std::result::Result<Response<T>, Status>;

#[derive(Clone, prost::Message)]
pub struct Put {
    #[prost(uint64, tag = "1")]
    key: u64,
    #[prost(bytes = "vec", tag = "2")]
    value: Vec<u8>,
}

struct Store(AtomicU64);

impl Store {
    fn put(&self, Put { key, value }: Put) -> u64 {
        let weight = weight(key, &value);
        self.0.fetch_add(weight, Relaxed) + weight
    }
}

#[tonic::async_trait]
impl store_server::Store for Store {
    async fn ask(&self, request: Request<Put>) -> Reply<u64> {
        Ok(Response::new(self.put(request.into_inner())))
    }

    async fn tell(&self, request: Request<Put>) -> Reply<()> {
        self.put(request.into_inner());
        Ok(Response::new(()))
    }
}

impl Client for StoreClient<Channel> {
    async fn ask(&mut self, key: u64, value: Vec<u8>) -> Result<u64> {
        Ok(StoreClient::ask(self, Put { key, value }).await?.into_inner())
    }

    async fn tell(&mut self, key: u64, value: Vec<u8>) -> Result<()> {
        Ok(StoreClient::tell(self, Put { key, value }).await.map(drop)?)
    }
}

/// Prints where it listens.
pub async fn serve(address: &str) -> Result<()> {
    let incoming = TcpIncoming::bind(address.parse()?)?.with_nodelay(Some(true));
    println!("{}", incoming.local_addr()?);
    let service = StoreServer::new(Store(0.into()));
    Ok(tonic::transport::Server::builder().serve_with_incoming(service, incoming).await?)
}

pub async fn measure(name: &str) -> Result<Figures> {
    let (mut server, mut address) = (Server::start(name, "127.0.0.1:0")?, String::new());
    BufReader::new(server.0.stdout.take().expect("it is piped")).read_line(&mut address)?;
    load::measure(StoreClient::connect(format!("http://{}", address.trim())).await?, &server).await
}
