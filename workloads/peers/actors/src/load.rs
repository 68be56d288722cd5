//! The calls that every contestant is given, and how they are timed.

use std::fmt;
use std::time::{Duration, Instant};

use tokio::task::JoinSet;

use crate::{Result, Server};

const VALUE_BYTES: usize = 64;
/// The tasks that call at once when a rate is measured.
const TASKS: usize = 64;
const WARM_UP: Duration = Duration::from_millis(100);
const PHASE: Duration = Duration::from_millis(500);
const IDLE: Duration = Duration::from_secs(1);

/// The client of a store that adds up the [weights](weight) of what it is sent.
pub trait Client: Clone + Send + 'static {
    /// Gives the sum so far.
    fn ask(&mut self, key: u64, value: Vec<u8>) -> impl Future<Output = Result<u64>> + Send;
    fn tell(&mut self, key: u64, value: Vec<u8>) -> impl Future<Output = Result<()>> + Send;
}

pub fn weight(key: u64, value: &[u8]) -> u64 {
    key + value.iter().map(|&byte| u64::from(byte)).sum::<u64>()
}

/// One figure for each of the titles.
pub struct Figures([f64; 5]);

impl Figures {
    pub const TITLES: [&str; 5] = [
        "Latency of an ask",
        "99th percentile",
        "Asks a second",
        "Tells a second",
        "CPU when idle",
    ];

    pub fn median(rounds: &[Self]) -> Self {
        Self(std::array::from_fn(|at| {
            quantile(rounds.iter().map(|round| round.0[at]).collect(), 0.5)
        }))
    }
}

impl fmt::Display for Figures {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [median, tail, asks, tells, idle] = self.0;
        write!(f, "{median:.0} µs | {tail:.0} µs | {asks:.0} | {tells:.0} | {idle:.2}%")
    }
}

fn quantile(mut values: Vec<f64>, share: f64) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() as f64 * share) as usize]
}

#[derive(Clone, Copy)]
enum Call {
    Ask,
    Tell,
}

/// Calls one after another until `end`. Gives each call's time in µs, and the weight of all.
async fn call_until(mut client: impl Client, call: Call, end: Instant) -> Result<(Vec<f64>, u64)> {
    let (mut times, mut sum, mut start) = (Vec::new(), 0, Instant::now());
    while start < end {
        let key = times.len() as u64;
        let value = vec![key as u8; VALUE_BYTES];
        sum += weight(key, &value);
        match call {
            Call::Ask => _ = client.ask(key, value).await?,
            Call::Tell => client.tell(key, value).await?,
        }
        let now = Instant::now();
        times.push((now - std::mem::replace(&mut start, now)).as_secs_f64() * 1e6);
    }
    Ok((times, sum))
}

/// Gives the calls' times and their rate. The time runs until the store has shown that it has handled them all.
async fn phase(
    client: &mut impl Client,
    call: Call,
    tasks: usize,
    time: Duration,
) -> Result<(Vec<f64>, f64)> {
    let (mut expected, start) = (client.ask(0, Vec::new()).await?, Instant::now());
    let callers =
        JoinSet::from_iter((0..tasks).map(|_| call_until(client.clone(), call, start + time)));
    let mut times = Vec::new();
    for caller in callers.join_all().await {
        let (own_times, sum) = caller?;
        times.extend(own_times);
        expected += sum;
    }
    let sum = client.ask(0, Vec::new()).await?;
    if sum != expected {
        return Err(format!("the store has a sum of {sum}, and was sent {expected}").into());
    }
    let rate = times.len() as f64 / start.elapsed().as_secs_f64();
    Ok((times, rate))
}

/// The time that a process's threads have run.
fn cpu_time(pid: u32) -> Result<Duration> {
    let of_thread = |thread: std::io::Result<std::fs::DirEntry>| {
        let numbers = std::fs::read_to_string(thread?.path().join("schedstat"))?;
        Ok(Duration::from_nanos(numbers.split(' ').next().unwrap_or_default().parse()?))
    };
    std::fs::read_dir(format!("/proc/{pid}/task"))?.map(of_thread).sum()
}

pub async fn measure(mut client: impl Client, server: &Server) -> Result<Figures> {
    phase(&mut client, Call::Ask, TASKS, WARM_UP).await?;
    let (times, _) = phase(&mut client, Call::Ask, 1, PHASE).await?;
    let (_, asks) = phase(&mut client, Call::Ask, TASKS, PHASE).await?;
    let (_, tells) = phase(&mut client, Call::Tell, TASKS, PHASE).await?;
    let before = cpu_time(server.0.id())?;
    tokio::time::sleep(IDLE).await;
    let idle = 100.0 * cpu_time(server.0.id())?.saturating_sub(before).div_duration_f64(IDLE);
    Ok(Figures([quantile(times.clone(), 0.5), quantile(times, 0.99), asks, tells, idle]))
}
