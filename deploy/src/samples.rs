//! Tests that the config and the hostfile which each release saved under `samples` keep their
//! meaning.

use clap::Parser;
use rustix::process::Signal;

use crate::job::{Bind, Flags, Ports, Settings};

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/samples");

#[derive(Parser)]
struct Job {
    #[command(flatten)]
    flags: Flags,
}

fn settings(flag: &str, file: &str) -> anyhow::Result<Settings> {
    Job::parse_from(["job", flag, file]).flags.settings()
}

/// Each host's login, slots and ranks.
fn hosts(settings: &Settings) -> Vec<String> {
    let describe = |placed: &crate::job::Placed| {
        let login = crate::launch::login_line(&settings.ssh, &placed.host);
        let (slots, most) = (placed.host.slots, placed.host.options.max_slots);
        format!("{login}: {slots} of {most:?}, {:?}", placed.ranks)
    };
    settings.hosts.iter().map(describe).collect()
}

#[test]
fn a_config_of_the_first_release_keeps_its_meaning() {
    let settings = settings("--config", &format!("{SAMPLES}/0.1/cluster.toml")).unwrap();
    assert_eq!(
        hosts(&settings),
        [
            "tsh ssh -l ann -p 2200 -J gateway node09: 2 of None, [0, 4]",
            "tsh ssh -l ann -p 2200 -J gateway node10: 2 of None, [1, 5]",
            "tsh ssh -l bob -p 2200 -J gateway fd00::1: 1 of None, [2]",
            "tsh ssh -l cy -p 2222 -J gateway big: 3 of Some(8), [3, 6, 7]",
        ]
    );
    let Settings { bind, shared_fs, ports, ssh, tracing, .. } = &settings;
    assert_eq!((*bind, *shared_fs, *ports), (Bind::Core, true, Some(Ports(47000, 47100))));
    assert_eq!(settings.network, ["eth1", "10.1.0.0/16"]);
    assert_eq!(settings.workdir, Some("~/work".into()));
    let timeouts = [settings.peer_timeout, settings.join_timeout, settings.stall_timeout];
    assert_eq!(timeouts.map(|time| time.unwrap().as_secs_f64()), [2.5, 120.0, 300.0]);
    assert_eq!(ssh.cache.as_deref(), Some("/scratch/rankwire"));
    assert_eq!(ssh.installed.as_deref(), Some("~/.cargo/bin/rankwire"));
    assert_eq!(tracing.otlp.as_deref(), Some("http://localhost:4318"));
    assert_eq!(tracing.file, Some("trace.json".into()));
    let variable = |name: &str| settings.env[std::ffi::OsStr::new(name)].clone();
    assert_eq!(["RUST_LOG", "THREADS", "RANKWIRE_TRANSPORT"].map(variable), ["info", "4", "quic"]);
}

#[test]
fn a_config_of_the_second_release_keeps_its_meaning() {
    let settings = settings("--config", &format!("{SAMPLES}/0.2/cluster.toml")).unwrap();
    assert_eq!(hosts(&settings), ["ssh node01: 1 of None, [0]", "ssh node02: 1 of None, [1]"]);
    let times = [settings.wait_timeout, settings.timeout, Some(settings.grace)];
    assert_eq!(times.map(|time| time.unwrap().as_secs_f64()), [45.0, 3600.0, 7.5]);
    assert_eq!(settings.forward_signals, [Signal::USR1, Signal::HUP]);
    assert_eq!((settings.max_restarts, settings.respawn, settings.profile), (3, true, true));
    assert_eq!(settings.network_threads, 2);
}

#[test]
fn a_hostfile_of_the_first_release_keeps_its_meaning() {
    assert_eq!(
        hosts(&settings("--hostfile", &format!("{SAMPLES}/0.1/hostfile")).unwrap()),
        [
            "ssh node1: 2 of None, [0, 1]",
            "ssh node2: 2 of Some(4), [2, 3]",
            "ssh -l ann -p 2222 node3: 1 of None, [4]",
            "ssh node4: 2 of Some(2), [5, 6]",
            "ssh -l bob node5: 2 of None, [7, 8]",
            "ssh node6: 1 of None, [9]",
            "ssh node7: 3 of None, [10, 11, 12]",
            "ssh fd00::1: 2 of None, [13, 14]",
            "ssh -l cy rack09: 1 of None, [15]",
            "ssh -l cy rack10: 1 of None, [16]",
        ]
    );
}
