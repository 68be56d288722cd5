//! Networks that lose packets, have odd sizes, or go away for a while.

use std::time::Duration;

use super::Lab;
use crate::chaos::mixed_traffic;
use crate::failure::{program, report_in};
use crate::scene::Launch;

const HOSTS: &str = "--hosts 'node[1-4]:2'";

#[test]
#[ignore = "needs root for the lab; run .ci/lab"]
fn the_sort_is_exact_under_loss_with_small_buffers_and_at_any_mtu() {
    let lab = Lab::up(4);
    let lose = |percent| {
        (1..=4).for_each(|node| {
            drop(lab.cluster(&format!("loss {node} {percent}")).finish().expect(0))
        })
    };
    for percent in [1, 5] {
        lose(percent);
        lab.sorts(HOSTS);
    }
    lose(0);
    // Stock Linux grants this much, and the limit is the whole machine's rather than a host's.
    lab.sorts(&format!("{HOSTS} -x RANKWIRE_SOCKET_BUFFER=208KiB"));
    for mtu in ["1280", "9000"] {
        lab.cluster("up 4").env("MTU", mtu).finish().expect(0);
        lab.sorts(HOSTS);
    }
}

#[test]
#[ignore = "needs root for the lab; run .ci/lab"]
fn an_outage_of_three_seconds_is_no_death() {
    let program = program(async |mut world| {
        report_in(&mut world).await?;
        let mut step = 0;
        while world
            .allreduce_one(u8::from(std::fs::exists("/mnt/enough")?), rankwire::op::Max)
            .await?
            == 0
        {
            mixed_traffic(&mut world, step).await?;
            step += 1;
        }
        Ok(())
    });
    let lab = Lab::up(3);
    let job = lab.rankwire("run", "--no-ship --hosts 'node[1-3]:2'").args(program).start();
    job.pids(6);
    lab.cluster("cut 2").finish().expect(0);
    std::thread::sleep(Duration::from_secs(3));
    lab.cluster("mend 2").finish().expect(0);
    std::fs::write(lab.file(2, "enough"), "").unwrap();
    job.finish().expect(0);
}
