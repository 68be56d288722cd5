//! A member on the real network, which finds the others at their listed addresses.

use std::time::Duration;

use rankwire_runtime::bootstrap::{Door, Plan, Session};
use rankwire_runtime::{Sockets, error, random_number};
use rustix::time::{ClockId, clock_gettime};

use super::Program;
use super::platform::{Comms, Platform, Trouble};
use super::protocol::{self, Setup};
use super::view::{Candidate, View};
use crate::{Job, Result};

struct Network {
    plan: Plan,
    door: Door,
}

/// The time since the machine's start. Unlike an `Instant`, it goes on while the machine sleeps.
pub(super) fn now() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().expect("it is not negative")
}

pub(super) async fn run(mut plan: Plan, program: &Program) -> Result<()> {
    if plan.rank >= plan.size {
        return Err(error::invalid(format!(
            "there is no member {} in a list of {} addresses. Members are counted from 0, and the list \
             must follow each resize",
            plan.rank, plan.size
        )));
    }
    plan.complete()?;
    let (door, calls) = Door::open(&plan)?;
    let setup = Setup::new(plan.rank, door.addresses().to_vec(), &plan.settings);
    let network = Network { plan, door };
    protocol::run(&network, &setup, program, calls).await;
    network.door.close().await;
    Ok(())
}

impl Platform for Network {
    type Sockets = Sockets;
    type Job = Job;
    type Session = Session;

    fn now() -> Duration {
        now()
    }

    async fn sleep(&self, time: Duration) {
        tokio::time::sleep(time).await;
    }

    fn random(&self) -> u64 {
        random_number()
    }

    fn open(&self) -> Result<(Sockets, serde_json::Value)> {
        let sockets = Sockets::open(&self.plan, true)?;
        let info = sockets.info();
        Ok((sockets, info))
    }

    fn start(&self, sockets: Sockets, view: &View, rank: usize) -> Result<(Job, Comms)> {
        let infos = view.entries.iter().map(|entry| entry.process.info.clone()).collect();
        let salt = view.salt.map(u64::to_le_bytes);
        let (service, generation) =
            ((&self.plan, &self.door), (view.generation, salt.as_flattened()));
        let (endpoint, comms) =
            sockets.start_generation(service, generation, (rank, infos), Comms::new)?;
        Ok((Job(endpoint), comms))
    }

    async fn finish(&self, job: Job) -> Result<()> {
        job.finish().await
    }

    async fn connect(&self, member: usize) -> Result<Session, Trouble> {
        self.door.connect(member).await
    }

    async fn apply(&self, session: Session, own: &Candidate) -> Result<View, Trouble> {
        self.door.ask(session, own).await
    }
}
