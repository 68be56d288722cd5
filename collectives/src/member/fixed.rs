//! A member of a job that has neither a list of addresses nor a launcher, such as one of `srun`.

use std::sync::Arc;
use std::time::Duration;

use futures_lite::future::or;
use rankwire_runtime::bootstrap::Plan;
use rankwire_runtime::{error, join_with};

use super::ending::Hold;
use super::platform::Comms;
use super::view::Standing;
use super::{Generation, Lease, Program, network};
use crate::{Any, Error, Job, Result};

pub(super) async fn run(plan: Plan, program: &Program) {
    let lease = Lease::new(network::now);
    program.serve(&lease, live(plan, program, &lease)).await;
}

async fn live(plan: Plan, program: &Program, lease: &Lease) -> Result<()> {
    let (endpoint, Comms { world, notes, .. }) = join_with(plan, Comms::new).await?;
    let (job, notes, (hold, ending)) = (Job(endpoint), Arc::new(notes), Hold::new(program));
    // Nobody takes the place of a rank that may still run.
    lease.extend(Duration::MAX, &notes);
    let ranks = Vec::from_iter(0..world.size());
    let (members, retiring, lease) = (ranks.clone(), Vec::new(), lease.clone());
    program.give(Ok(Generation {
        comm: world,
        number: 0,
        members,
        new: ranks,
        retiring,
        lease,
        hold,
    }));

    let lost = async {
        match notes.watch(Any).await {
            Ok(rank) => Err(error::lost(rank, format!("rank {rank} is lost, and {FIXED}"))),
            Err(Error::Invalid { .. } | Error::Finished { .. }) => std::future::pending().await,
            Err(error) => Err(error),
        }
    };
    let wished = async {
        program.wait_for(|wishes| wishes.standing != Standing::Staying || wishes.wanted > 0).await;
        match program.wishes.borrow().standing {
            Standing::Leaving => Ok(()),
            _ => Err(error::invalid(FIXED)),
        }
    };
    or(wished, lost).await?;
    ending.run(program, job.finish()).await;
    Ok(())
}

const FIXED: &str = "this job can have no other generation. Start it with rankwire run, or list its members in RANKWIRE_MEMBERS";
