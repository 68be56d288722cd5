//! Networks that lose packets, have odd sizes, or go away for a while.

use std::time::Duration;

use rankwire::{Buffer, op::Max};

use super::Lab;
use crate::chaos::mixed_traffic;
use crate::failure::{program, report_in};
use crate::scene::{Launch, wait_until};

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
fn an_outage_two_seconds_short_of_the_timeout_and_new_addresses_are_survived() {
    let program = program(async |mut world| {
        report_in(&mut world).await?;
        let mut step = 0;
        while world.allreduce_one(u8::from(std::fs::exists("/mnt/enough")?), Max).await? == 0 {
            // It keeps every window full, both ways.
            world.alltoallv(vec![Buffer::from(vec![0_u8; 4 << 20]); world.size()]).await?;
            mixed_traffic(&mut world, step).await?;
            step += 1;
            std::fs::write("/mnt/got-on", "")?;
        }
        Ok(())
    });
    let lab = Lab::up(3);
    lab.cluster("up 3 250mbit").finish().expect(0);
    let job = lab.rankwire("run", "--no-ship --hosts 'node[1-3]'").args(program).start();
    job.pids(3);
    for fault in ["outage 2 8", "readdress 1", "readdress 2", "readdress 3"] {
        lab.cluster(fault).finish().expect(0);
    }
    let _ = std::fs::remove_file(lab.file(2, "got-on"));
    wait_until("the job to get on", || lab.file(2, "got-on").exists());
    lab.cluster("cut 2").finish().expect(0);
    // This one silences ssh too, for over 12 s.
    std::thread::sleep(Duration::from_secs(7));
    lab.cluster("mend 2").finish().expect(0);
    std::fs::write(lab.file(2, "enough"), "").unwrap();
    job.finish().expect(0);
}

#[test]
#[ignore = "needs root for the lab; run .ci/lab"]
fn the_sort_is_exact_on_a_long_path_that_reorders_with_and_without_network_threads() {
    let lab = Lab::up(2);
    let path = [("DELAY", "5"), ("JITTER", "1"), ("LATE", "100:3")];
    lab.cluster("up 2").envs(path).finish().expect(0);
    lab.cluster("loss 2 1").finish().expect(0);
    for threads in [0, 2] {
        lab.sorts(&format!("--hosts 'node[1-2]' --network-threads {threads}"));
    }
    let bench = "--hosts 'node[1-2]' --network-threads 2 pingpong-slice 600KiB";
    lab.cluster("up 2").finish().expect(0);
    lab.rankwire("bench", bench).finish().expect(0);
}

#[test]
#[ignore = "needs root for the lab; run .ci/lab"]
fn check_names_the_host_that_loses_packets_is_far_or_is_slow() {
    // Half of the hosts are sound, so the median is one of theirs.
    let lab = Lab::up(6);
    lab.cluster("up 6").env("DELAY", "5").finish().expect(0);
    // The hosts get the program while their links are fast.
    lab.rankwire("check", "--hostfile hosts").finish().expect(0);
    (1..=6).for_each(|node| _ = lab.cluster(&format!("limit {node} 100mbit")).finish().expect(0));
    lab.cluster("loss 2 10").finish().expect(0);
    lab.cluster("limit 3 15mbit").finish().expect(0);
    let table = lab.rankwire("check", "--hostfile hosts").finish().expect(1).out;
    let named = |words: &str| {
        let lines = table.lines().filter(|line| line.contains(words));
        // Hosts with the same figures share a line.
        Vec::from_iter(lines.flat_map(|line| line.split(": ").nth(1).unwrap().split(", ")))
    };
    assert_eq!(named("a round trip takes"), ["node1"], "{table}");
    assert!(table.contains("fault: node2: ") && named("are lost").contains(&"node2"), "{table}");
    assert!(named("it moves").contains(&"node3"), "{table}");
    // The probes must not overflow a slow link.
    lab.rankwire("check", "--hosts node3,node4").finish().expect(0);
    assert!(named(": node").iter().all(|&host| host < "node4"), "{table}");
}
