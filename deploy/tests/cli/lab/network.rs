//! Misleading addresses, and firewalls.

use std::fs;

use super::{HEAD, Lab};
use crate::failure::{program, report_in};
use crate::scene::{Launch, wait_until};

/// Drops what arrives over the lab's network and matches `rule`.
pub fn firewall(rule: &str) -> String {
    format!(
        "nft 'flush ruleset; add table inet wall;
         add chain inet wall in {{ type filter hook input priority 0; }};
         add rule inet wall in iifname eth0 {rule} drop'"
    )
}

#[test]
#[ignore = "needs root and sshd; run .ci/lab"]
fn a_proven_address_is_used_and_the_launcher_need_not_be_reachable() {
    let lab = Lab::up(3);
    lab.on_nodes(
        "ip link add docker0 type bridge; ip addr add 10.1.0.1/16 dev docker0
         ip addr add 10.2.0.$k/16 dev docker0; ip link set docker0 up",
    );
    for node in 1..=3 {
        let own_name = "echo 127.0.1.1 $(hostname) >names; mount --bind names /etc/hosts";
        lab.second_sshd(node, own_name, "");
    }
    lab.sh(HEAD, &firewall("tcp sport != 2222")).finish().expect(0);
    fs::write(lab.file(HEAD, "hosts"), "node[1-3] port=2222 slots=2").unwrap();
    lab.sorts("--hostfile hosts");
    let table = lab.rankwire("check", "--hostfile hosts").finish().expect(0).out;
    assert!(table.contains("10.77.0.13 (eth0)") && !table.contains("docker0"), "{table}");

    lab.sorts("--hostfile hosts --network eth0");
    let table =
        lab.rankwire("check", "--hostfile hosts --network 10.2.0.0/16").finish().expect(1).out;
    assert!(table.contains("fault: node1: no UDP answer from node2, node3"), "{table}");
}

#[test]
#[ignore = "needs root and sshd; run .ci/lab"]
fn hosts_with_only_ipv6_form_a_job() {
    let lab = Lab::up(3);
    lab.on_nodes("ip addr add fd77::$k/64 dev eth0 nodad; ip -4 addr flush dev eth0");
    lab.sh(HEAD, "ip addr add fd77::99/64 dev eth0 nodad").finish().expect(0);
    let hosts = "--hosts '[fd77::1]:2,fd77::2,fd77::3'";
    lab.sorts(hosts);
    assert!(lab.rankwire("check", hosts).finish().expect(0).out.contains("fd77::2 (eth0)"));
}

#[test]
#[ignore = "needs root and sshd; run .ci/lab"]
fn a_firewall_is_named_and_its_open_range_serves_two_jobs_at_once() {
    let lab = Lab::up(3);
    lab.on_nodes(&firewall("udp dport != 27000-27003"));
    let table = lab.rankwire("check", "--hostfile hosts").finish().expect(1).out;
    assert!(
        table.contains("no UDP answer from node1, node3") && table.contains("--ports"),
        "{table}"
    );
    let sorted = lab.lines(HEAD, "in");
    let blocked = lab.rankwire("sort", "--hostfile hosts --peer-timeout 2 in").finish();
    blocked.expect(1).says("rankwire: ").says("rankwire check");

    let mut stalled =
        lab.rankwire("sort", "--hostfile hosts --peer-timeout 0 --stall-timeout 8 in");
    let report = stalled.finish().expect(1).err;
    assert!(report.contains("is UDP blocked?") && !report.contains("cycle"), "{report}");
    assert!(!report.contains("no room"), "{report}");

    let flags = "--hostfile hosts -n 6 --ports 27000-27003";
    lab.rankwire("check", flags).finish().expect(0);
    for job in [(); 2].map(|()| lab.rankwire("sort", &format!("{flags} in")).start()) {
        assert!(job.finish().expect(0).out == sorted);
    }
}

#[test]
#[ignore = "needs root and sshd; run .ci/lab"]
fn the_majority_carries_on_when_a_host_is_cut_off() {
    let program = program(async |mut world| {
        report_in(&mut world).await?;
        while world.barrier().await.is_ok() {
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
        }
        let mut rest = world.shrink().await?;
        println!("{} carry on", rest.allreduce_one(1, rankwire::op::Sum).await?);
        Ok(())
    });
    let lab = Lab::up(3);
    // With only UDP gone, the launcher still hears the two ranks there blame all the others.
    for fault in ["loss 1 100", "cut 1"] {
        let flags = "--hosts 'node[1-3]:2' --keep-going --peer-timeout 3";
        let job = lab.rankwire("run", flags).args(&program).start();
        job.pids(6);
        lab.cluster(fault).finish().expect(0);
        let ended = job.finish().expect(0).says("finished without ranks 0-1");
        assert_eq!(ended.out.matches("4 carry on").count(), 4, "{}", ended.out);
        wait_until("the hosts to be idle", || lab.is_idle());
        lab.cluster("loss 1 0").finish().expect(0);
    }
}

#[test]
#[ignore = "needs root and sshd; run .ci/lab"]
fn a_job_on_one_host_listens_on_the_loopback_alone_and_says_if_that_is_down() {
    let program = program(async |mut world| {
        world.barrier().await?;
        // The kernel lists each socket's address in hexadecimal.
        let sockets = std::fs::read_to_string("/proc/net/udp")?;
        assert_eq!(sockets.matches(": 0100007F:").count(), 2, "{sockets}");
        Ok(world.barrier().await?)
    });
    let lab = Lab::up(0);
    lab.sh(HEAD, "ip addr add 10.9.9.9/32 dev lo").finish().expect(0);
    lab.rankwire("run", "-n 2").args(program).finish().expect(0);
    for (change, flags) in [("link set lo down", "--transport quic"), ("addr flush dev lo", "")] {
        lab.sh(HEAD, &format!("ip {change}")).finish().expect(0);
        let ended = lab.rankwire("bench", &format!("-n 2 {flags} barrier 8")).finish();
        ended.expect(1).says("is down. Try: ip link set lo up");
    }
}
