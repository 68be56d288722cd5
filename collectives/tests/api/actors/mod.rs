//! Mailboxes, addresses and actors.

mod addresses;
mod buffers;
mod cycles;
mod generations;
mod lifecycle;
mod load;
mod mailboxes;
mod stalls;
mod stopping;

use std::sync::Arc;

use rankwire::actor::{Actor, Address, Context};
use rankwire::rkyv::{self, Archived};
use tokio::sync::Semaphore;

#[derive(rkyv::Archive, rkyv::Serialize)]
enum Command {
    Append(String),
    Read,
    Quit,
    Panic,
}

/// Keeps what each sender has appended.
#[derive(Default)]
struct Journal(std::collections::HashMap<usize, Vec<String>>);

impl Actor for Journal {
    type Message = Command;
    type Reply = Vec<String>;

    async fn handle(&mut self, command: &Archived<Command>, context: &mut Context) -> Vec<String> {
        let lines = self.0.entry(context.source()).or_default();
        match command {
            ArchivedCommand::Append(line) => lines.push(line.to_string()),
            ArchivedCommand::Read => return lines.clone(),
            ArchivedCommand::Quit => context.stop(),
            ArchivedCommand::Panic => panic!("out of ink"),
        }
        Vec::new()
    }
}

/// Keeps the numbers that it is sent, each only once its gate lets one pass, and replies how many it has.
struct Gated {
    gate: Arc<Semaphore>,
    handled: Vec<u32>,
}

impl Gated {
    /// One whose gate is shut.
    fn new() -> (Self, Arc<Semaphore>) {
        let gate = Arc::new(Semaphore::new(0));
        (Self { gate: gate.clone(), handled: Vec::new() }, gate)
    }
}

impl Actor for Gated {
    type Message = u32;
    type Reply = usize;

    async fn handle(&mut self, number: &Archived<u32>, _: &mut Context) -> usize {
        self.gate.acquire().await.unwrap().forget();
        self.handled.push(number.to_native());
        self.handled.len()
    }
}

async fn until_queued(actor: &Address<u32, usize>, count: usize) -> rankwire::Result<()> {
    while actor.queued().await? != count {
        tokio::task::yield_now().await;
    }
    Ok(())
}
