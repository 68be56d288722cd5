//! Puts a check's results into tables, and a remedy beside each fault.

use std::fmt::Write;

use super::quality::Quality;
use crate::commands::columns::{Align, columns, row};
use crate::frames::Clock;
use crate::job::{Placed, Ports, Settings};
use crate::launch::{Refusal, Stage};
use crate::notes::Notes;
use crate::protocol::{Facts, Interface, Route};

/// With a smaller receive buffer, a fast sender's bursts are dropped.
const GOOD_BUFFER: usize = 4 << 20;
/// QUIC's 1200 bytes, with the headers of UDP and IPv4.
const LEAST_MTU: u32 = 1228;
const GOOD_CLOCK_NS: i64 = 100_000_000;

/// What was learnt of one host.
#[derive(Default)]
pub struct Outcome {
    pub refusal: Option<Refusal>,
    /// What is wrong with its working directory or variables. Some jobs may run all the same.
    pub unprepared: Option<String>,
    /// Why the survey or the probes could not be made.
    pub fault: Option<String>,
    pub facts: Option<Facts>,
    pub clock: Option<Clock>,
    /// How it reached each host. Empty if it did not try.
    pub routes: Vec<Option<Route>>,
    /// In bytes a second.
    pub rate: Option<f64>,
}

impl Outcome {
    /// Whether nothing is known that would keep a job from running.
    pub fn reaches_all(&self) -> bool {
        self.unprepared.is_none()
            && !self.routes.is_empty()
            && self.routes.iter().all(Option::is_some)
    }
}

pub struct Findings {
    pub text: String,
    pub is_ready: bool,
}

impl Findings {
    pub fn new(settings: &Settings, outcomes: &[Outcome]) -> Self {
        let names: Vec<&str> = settings.hosts.iter().map(|placed| &*placed.host.name).collect();
        let mut hosts = vec![row([
            "host",
            "ssh",
            "binary",
            "address",
            "mtu",
            "buffer",
            "clock",
            "loss",
            "round trip",
            "rate",
        ])];
        let qualities = Vec::from_iter((0..outcomes.len()).map(|host| Quality::of(host, outcomes)));
        let median = Quality::median(&qualities);
        let mut pairs = vec![row([""].into_iter().chain(names.iter().copied()))];
        let (mut faults, mut warnings) = (Notes::default(), Notes::default());
        for (host, (placed, outcome)) in settings.hosts.iter().zip(outcomes).enumerate() {
            let (name, interface) = (names[host], proven(host, outcomes));
            hosts.push(host_row(placed, outcome, interface, &qualities[host]));
            faults.add(name, outcome.refusal.as_ref().map(|refusal| refusal.message.clone()));
            faults.add(name, outcome.fault.clone());
            faults.add(name, interface.and_then(mtu_fault));
            faults.add(name, ports_fault(settings, placed));
            faults.add(name, qualities[host].fault());
            qualities[host]
                .warnings(&median)
                .into_iter()
                .for_each(|warning| warnings.add(name, warning));
            warnings.add(name, outcome.unprepared.clone());
            warnings.add(name, outcome.facts.as_ref().and_then(buffer_warning));
            warnings.add(name, outcome.clock.and_then(clock_warning));

            let mut cells = vec![name.to_owned()];
            let mut unreached = Vec::new();
            for (peer, other) in outcomes.iter().enumerate() {
                cells.push(match outcome.routes.get(peer).filter(|_| !other.routes.is_empty()) {
                    Some(Some(route)) => route.round_trip_us.to_string(),
                    Some(None) => {
                        unreached.push(names[peer]);
                        "FAIL".into()
                    }
                    None => "-".into(),
                });
            }
            pairs.push(cells);
            faults.add(name, udp_fault(&unreached, settings.ports));
        }

        let mut text = columns(&hosts, Align::Left);
        if outcomes.iter().any(|outcome| !outcome.routes.is_empty()) {
            let _ = write!(
                text,
                "\nUDP round trips in microseconds, from row to column:\n{}",
                columns(&pairs, Align::Left)
            );
        }
        text.push('\n');
        text.extend(warnings.lines().map(|line| format!("warning: {line}\n")));
        text.extend(faults.lines().map(|line| format!("fault: {line}\n")));
        if outcomes.len() == 1 {
            text.push_str("With one host, no network has been tested.\n");
        }
        if faults.is_empty() {
            text.push_str(if outcomes.iter().any(|outcome| outcome.unprepared.is_some()) {
                "`rankwire run` would not start with these settings. See the warnings above.\n"
            } else if warnings.is_empty() {
                "Every host is ready.\n"
            } else {
                "The hosts can run a job, but see the warnings above.\n"
            });
        }
        Self { text, is_ready: faults.is_empty() }
    }
}

/// Returns the interface on which another host reached this one, or else the host's first
/// interface.
fn proven(host: usize, outcomes: &[Outcome]) -> Option<&Interface> {
    let interfaces = &outcomes[host].facts.as_ref()?.interfaces;
    let others = outcomes.iter().enumerate().filter(|(peer, _)| *peer != host);
    let mut routes = others.filter_map(|(_, other)| *other.routes.get(host)?);
    let reached = routes.find_map(|route| interfaces.iter().find(|i| i.address == route.address));
    reached.or(interfaces.first())
}

fn host_row(
    placed: &Placed,
    outcome: &Outcome,
    interface: Option<&Interface>,
    quality: &Quality,
) -> Vec<String> {
    let (ssh, binary) = match outcome.refusal.as_ref().map(|refusal| refusal.stage) {
        Some(Stage::Login) => ("FAIL", "-"),
        Some(Stage::Store | Stage::Run) => ("ok", "FAIL"),
        None => ("ok", "ok"),
    };
    let figures = [
        interface.map(|interface| format!("{} ({})", interface.address, interface.name)),
        interface.and_then(|interface| interface.mtu).map(|mtu| mtu.to_string()),
        outcome.facts.as_ref().map(|facts| format!("{} KiB", facts.buffer >> 10)),
        outcome.clock.map(|clock| format!("{:+.1} ms", clock.offset_ns as f64 / 1e6)),
    ];
    let mut cells = row([&*placed.host.name, if placed.local { "here" } else { ssh }, binary]);
    cells.extend(
        figures
            .into_iter()
            .chain(quality.cells())
            .map(|figure| figure.unwrap_or_else(|| "-".into())),
    );
    cells
}

fn udp_fault(unreached: &[&str], ports: Option<Ports>) -> Option<String> {
    let remedy = match ports {
        Some(Ports(first, last)) => format!("Allow UDP ports {first}-{last} between the hosts"),
        None => {
            "Allow UDP between the hosts, or allow a range of ports and give it as --ports".into()
        }
    };
    (!unreached.is_empty()).then(|| {
        let unreached = unreached.join(", ");
        format!("no UDP answer from {unreached}. {remedy}; --network chooses another interface")
    })
}

pub fn ports_fault(settings: &Settings, placed: &Placed) -> Option<String> {
    let (Ports(first, last), ranks) = (settings.ports?, placed.ranks.len());
    let needed = ranks * (1 + settings.network_threads);
    (usize::from(last - first) + 1 < needed).then(|| match settings.network_threads {
        0 => format!("{ranks} ranks need a UDP port each. Widen the range {first}-{last}"),
        _ => format!("the ranks and their network threads need {needed} UDP ports. Widen the range {first}-{last}"),
    })
}

fn mtu_fault(interface: &Interface) -> Option<String> {
    let (mtu, name) = (interface.mtu.filter(|&mtu| mtu < LEAST_MTU)?, &interface.name);
    Some(format!("an MTU of {mtu} is too small for QUIC. Try: ip link set {name} mtu 1280"))
}

fn buffer_warning(facts: &Facts) -> Option<String> {
    (facts.buffer < GOOD_BUFFER).then(|| {
        format!(
            "small socket buffers slow large messages. Try: \
             sysctl -w net.core.rmem_max={GOOD_BUFFER} net.core.wmem_max={GOOD_BUFFER}"
        )
    })
}

fn clock_warning(clock: Clock) -> Option<String> {
    (clock.offset_ns.abs() - clock.round_trip_ns / 2 > GOOD_CLOCK_NS)
        .then(|| "the clock is off, so times in logs will not line up. Run NTP there".into())
}
