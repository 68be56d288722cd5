//! Judges each host from the measurements between pairs of hosts.
//!
//! A host's bad network link spoils every pair that includes the host, and no other pair. So each
//! host is judged by its best pair.

use super::report::Outcome;
use crate::protocol::Route;

/// Shares of round trips that are lost.
const SOME_LOSS: f64 = 0.01;
const BAD_LOSS: f64 = 0.05;
/// A host gets a warning if it is this many times worse than the median.
const SLOWER: f64 = 3.0;
const FARTHER: f64 = 10.0;
/// Below this a round trip says more about the hosts' load than about the network.
const NEAR_US: f64 = 2000.0;

#[derive(Clone, Copy, Default)]
pub struct Quality {
    pub loss: Option<f64>,
    pub round_trip_us: Option<f64>,
    /// In bytes a second.
    pub rate: Option<f64>,
}

impl Quality {
    pub fn of(host: usize, outcomes: &[Outcome]) -> Self {
        let route = |from: usize, to: usize| *outcomes[from].routes.get(to)?;
        let others = (0..outcomes.len()).filter(|&other| other != host);
        let routes = others.flat_map(|other| [route(host, other), route(other, host)]).flatten();
        let best =
            |figure: fn(Route) -> Option<f64>| routes.clone().filter_map(figure).reduce(f64::min);
        Self {
            loss: best(|route| route.loss),
            round_trip_us: best(|route| Some(route.round_trip_us as f64)),
            rate: outcomes[host].rate,
        }
    }

    pub fn median(all: &[Self]) -> Self {
        let median = |figure: fn(&Self) -> Option<f64>| {
            let mut figures = Vec::from_iter(all.iter().filter_map(figure));
            figures.sort_by(f64::total_cmp);
            figures.get(figures.len() / 2).copied().filter(|_| figures.len() > 2)
        };
        Self {
            loss: None,
            round_trip_us: median(|it| it.round_trip_us),
            rate: median(|it| it.rate),
        }
    }

    pub fn cells(&self) -> [Option<String>; 3] {
        [self.loss.map(percent), self.round_trip_us.map(time), self.rate.map(rate)]
    }

    pub fn fault(&self) -> Option<String> {
        self.loss.filter(|&loss| loss >= BAD_LOSS).map(losing)
    }

    pub fn warnings(&self, median: &Self) -> [Option<String>; 3] {
        let far = self.round_trip_us.zip(median.round_trip_us);
        let slow = self.rate.zip(median.rate);
        [
            self.loss.filter(|loss| (SOME_LOSS..BAD_LOSS).contains(loss)).map(losing),
            far.filter(|&(own, usual)| own > NEAR_US.max(FARTHER * usual)).map(|(own, usual)| {
                format!("a round trip takes {}, and {} on most hosts", time(own), time(usual))
            }),
            slow.filter(|&(own, usual)| own * SLOWER < usual).map(|(own, usual)| {
                let (own, usual) = (rate(own), rate(usual));
                format!(
                    "it moves {own}, and most hosts {usual}. Check its link's speed and its load"
                )
            }),
        ]
    }
}

fn losing(loss: f64) -> String {
    format!(
        "{} of UDP round trips are lost. Check the cable, the switch port and `ip -s link`",
        percent(loss)
    )
}

fn percent(share: f64) -> String {
    format!("{:.1}%", 100.0 * share)
}

fn time(micros: f64) -> String {
    format!("{:.2} ms", micros / 1e3)
}

fn rate(bytes: f64) -> String {
    format!("{:.0} Mbit/s", bytes * 8e-6)
}
