//! Holds the commands, flags and config keys to their checked-in listing, and each release's
//! sample files to their meaning.

use std::fmt::Write;

use clap::{Arg, ArgAction, CommandFactory, Parser};

use crate::commands::Command;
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

/// `-n, --ranks RANKS`, with its choices and its default.
fn describe(arg: &Arg) -> String {
    let mut text = arg.get_short().map(|short| format!("-{short}, ")).unwrap_or_default();
    text.extend(arg.get_long().map(|long| format!("--{long} ")));
    if arg.get_action().takes_values() {
        let choices: Vec<_> =
            arg.get_possible_values().iter().map(|value| value.get_name().to_owned()).collect();
        let name = arg.get_value_names().map(|names| names[0].to_string());
        text += &if choices.is_empty() { name.unwrap() } else { choices.join("|") };
        text.extend(matches!(arg.get_action(), ArgAction::Append).then_some("..."));
        text.extend(arg.is_required_set().then_some(" (required)"));
        text.extend(arg.get_default_values().iter().map(|value| format!(" = {}", value.display())));
    }
    text.trim_end().to_owned()
}

fn arguments(command: &clap::Command) -> Vec<String> {
    let mut flags: Vec<_> = command.get_arguments().filter(|arg| !arg.is_positional()).collect();
    flags.sort_by_key(|flag| flag.get_long());
    command.get_positionals().chain(flags).map(describe).collect()
}

/// The keys of each table, as the reader itself lists them when it meets an unknown one.
fn config_keys() -> Vec<(&'static str, String)> {
    let tables = [
        ("", "_ = 0"),
        ("hosts.", "hosts = [{ _ = 0 }]"),
        ("network.", "network._ = 0"),
        ("ssh.", "ssh._ = 0"),
        ("tracing.", "tracing._ = 0"),
    ];
    let (file, mut keys) = (tempfile::NamedTempFile::new().unwrap(), Vec::new());
    for (table, text) in tables {
        std::fs::write(&file, text).unwrap();
        let error = settings("--config", file.path().to_str().unwrap()).unwrap_err().to_string();
        let quoted = error.split_once("expected").unwrap().1.split('`').skip(1).step_by(2);
        keys.extend(quoted.map(|key| (table, key.to_owned())));
    }
    keys.sort();
    keys
}

#[test]
fn the_commands_flags_and_keys_are_those_of_the_listing() {
    Command::command().debug_assert();
    let job = arguments(&Job::command());
    let mut listing = String::new();
    let mut section = |title: &str, lines: &[String]| {
        writeln!(listing, "\n{title}").unwrap();
        listing.extend(lines.iter().map(|line| format!("    {line}\n")));
    };
    for command in Command::command().get_subcommands() {
        let mut own = arguments(command);
        let takes_job = job.iter().all(|flag| own.contains(flag));
        own.retain(|flag| !(takes_job && job.contains(flag)));
        let job = if takes_job { " JOB" } else { "" };
        section(&format!("rankwire {}{job}", command.get_name()), &own);
    }
    section("JOB", &job);
    let keys: Vec<_> = config_keys().iter().map(|(table, key)| format!("{table}{key}")).collect();
    section("config keys", &keys);

    let promised = std::fs::read_to_string(format!("{SAMPLES}/interface.txt")).unwrap();
    let promised: Vec<_> = promised.lines().filter(|line| !line.starts_with('#')).collect();
    assert!(promised.join("\n") == listing.trim_end(), "samples/interface.txt is not:\n{listing}");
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
