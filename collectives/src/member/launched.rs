//! A member that `rankwire run` has started. The launcher forms the generations, so there are no votes. It also
//! ends a process before it lets the others go on without it, so a lease lasts as long as its process.

use std::sync::Arc;
use std::time::Duration;

use futures_lite::future::or;
use rankwire_runtime::bootstrap::{Formed, Generations, MemberOrder, Plan};
use rankwire_runtime::control::{Notice, Participant};
use rankwire_runtime::{Launcher, Sockets, error};
use tokio::sync::mpsc;

use super::ending::{Ending, Endings, Hold};
use super::platform::Comms;
use super::view::Standing;
use super::{Generation, Lease, Program, Wishes, network};
use crate::{Job, Result};

struct Life<'a> {
    plan: Plan,
    program: &'a Program,
    launcher: &'a Launcher,
    generations: Generations,
    lease: &'a Lease,
}

pub(super) async fn run(plan: Plan, launcher: Arc<Launcher>, program: &Program) {
    let lease = Lease::new(network::now);
    let life = async {
        let generations = Generations::new(launcher.clone(), plan.rank)?;
        let life = Life { plan, program, launcher: &launcher, generations, lease: &lease };
        let (endings, (sender, orders)) = (Endings::default(), mpsc::unbounded_channel());
        let listen = or(life.listen(sender), life.follow_program());
        or(endings.beside(life.live(orders, &endings)), listen).await?;
        launcher.tell(&Notice::Finished);
        Ok(())
    };
    program.serve(&lease, life).await;
    launcher.tell(&Notice::Left { is_panicking: program.wishes.borrow().is_panicking });
}

impl<'a> Life<'a> {
    async fn listen(&self, orders: mpsc::UnboundedSender<MemberOrder>) -> Result<()> {
        loop {
            let order = self.generations.next().await.map_err(|cause| {
                error::during(cause, format_args!("member {} cannot go on", self.plan.rank))
            })?;
            // A member that leaves only sees its generations to their end.
            let _ = orders.send(order);
        }
    }

    async fn follow_program(&self) -> Result<()> {
        let mut in_use = 0;
        loop {
            self.program.wait_for(|wishes| wishes.taken != in_use).await;
            in_use = self.program.wishes.borrow().taken;
            self.generations.set_in_use(in_use);
        }
    }

    async fn live(
        &self,
        mut orders: mpsc::UnboundedReceiver<MemberOrder>,
        endings: &Endings<'a>,
    ) -> Result<()> {
        let Self { plan, program, launcher, .. } = self;
        let mut sockets = Sockets::open(plan, plan.size > 1)?;
        self.generations.hello(sockets.info());
        let (mut last, mut standing) = (None, Standing::Staying);
        let end = |(job, ending): (Job, Ending)| endings.add(ending.run(program, job.finish()));
        loop {
            let formed = loop {
                if let Some(MemberOrder::Formed(formed)) = orders.recv().await {
                    break *formed;
                }
            };
            let number = formed.number;
            last.replace(self.start(sockets, formed)?).map(end);
            let is_wished = |wishes: &Wishes| wishes.standing != standing || wishes.wanted > number;
            or(program.wait_for(is_wished), async { _ = orders.recv().await }).await;
            standing = program.wishes.borrow().standing;
            if standing == Standing::Leaving {
                self.lease.end();
                launcher.tell(&Notice::Leaving);
                last.map(end);
                return Ok(());
            }
            sockets = Sockets::open(plan, plan.size > 1)?;
            let is_retiring = standing == Standing::Retiring;
            launcher.tell(&Notice::Candidate { info: sockets.info(), is_retiring });
        }
    }

    fn start(&self, sockets: Sockets, formed: Formed) -> Result<(Job, Ending)> {
        let members = formed.members.clone();
        let ranks = |is: fn(&Participant) -> bool| {
            (0..members.len()).filter(|&it| is(&members[it])).collect()
        };
        let (number, (hold, ending)) = (formed.number, Hold::new(self.program));
        let (endpoint, Comms { world, notes, .. }) =
            sockets.start_formed(&self.plan, formed, Comms::new)?;
        self.lease.extend(Duration::MAX, &Arc::new(notes));
        self.program.give(Ok(Generation {
            comm: world,
            number,
            members: members.iter().map(|member| member.rank).collect(),
            new: ranks(|member| member.is_new),
            retiring: ranks(|member| member.is_retiring),
            lease: self.lease.clone(),
            hold,
        }));
        Ok((Job(endpoint), ending))
    }
}
