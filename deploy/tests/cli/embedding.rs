//! The examples of a service and of actors, with real processes to kill.

use std::io::Write;
use std::net::UdpSocket;
use std::process::{Command, Stdio};

use rustix::process::Signal;

use crate::examples::example;
use crate::scene::{Launch, Running, Scene, send, wait_until};

/// An address at which ranks with no launcher can meet.
pub fn rendezvous() -> String {
    UdpSocket::bind("127.0.0.77:0").unwrap().local_addr().unwrap().to_string()
}

/// Makes `command` a rank of a job that has no launcher.
pub fn as_rank<'a>(
    command: &'a mut Command,
    rank: usize,
    size: usize,
    at: &str,
) -> &'a mut Command {
    command.env("RANKWIRE_RANK", rank.to_string()).env("RANKWIRE_SIZE", size.to_string());
    command.env("RANKWIRE_RENDEZVOUS", at).env("RANKWIRE_SECRET", "sixteen bytes or more")
}

/// A client for servers on this machine.
pub fn http() -> ureq::Agent {
    let patience = Some(std::time::Duration::from_secs(60));
    ureq::Agent::config_builder().proxy(None).timeout_global(patience).build().into()
}

struct Replica(Running, String);

fn replicas() -> Vec<Replica> {
    let at = rendezvous();
    let start = |rank| as_rank(&mut Command::new(example("replicas")), rank, 3, &at).start();
    let started: Vec<_> = (0..3).rev().map(start).collect();
    let listening = |running: Running| {
        wait_until("a replica to listen", || running.stdout().ends_with('\n'));
        let address = running.stdout().trim().rsplit(' ').next().unwrap().to_owned();
        Replica(running, address)
    };
    started.into_iter().rev().map(listening).collect()
}

impl Replica {
    /// Checks an answer against the shards that it names, and gives them.
    fn ask(&self, divisor: u64) -> Vec<u64> {
        let response = http().get(format!("http://{}/multiples/{divisor}", self.1)).call();
        let answer = response.unwrap().into_body().read_to_string().unwrap();
        let (count, shards) = answer.split_once(" in shards ").unwrap();
        let shards: Vec<u64> = serde_json::from_str(shards).unwrap();
        let multiples = (0..30_000).step_by(divisor as usize);
        assert_eq!(count.parse(), Ok(multiples.filter(|n| shards.contains(&(n % 3))).count()));
        shards
    }
}

/// Asks all of `replicas` at once, from several clients each. One client calls `halfway`.
fn ask_all(replicas: &[&Replica], halfway: impl Fn() + Sync, check: impl Fn(&[u64]) + Sync) {
    std::thread::scope(|scope| {
        for (client, replica) in (0..9).zip(replicas.iter().cycle()) {
            let (halfway, check) = (&halfway, &check);
            scope.spawn(move || {
                for turn in 1..=10 {
                    check(&replica.ask(client * 10 + turn));
                    ((client, turn) == (0, 5)).then(halfway);
                }
            });
        }
    });
}

#[test]
fn replicas_answer_requests_that_come_at_once_and_go_on_when_any_one_is_killed() {
    for (victim, left) in [(0, [1, 2]), (2, [0, 1])] {
        let replicas = replicas();
        ask_all(&Vec::from_iter(&replicas), || (), |shards| assert_eq!(shards, [0, 1, 2]));
        assert!(replicas.iter().all(|replica| replica.0.stderr().is_empty()));

        let survivors = left.map(|rank| &replicas[rank as usize]);
        let kill = || replicas[victim].0.signal(Signal::KILL);
        ask_all(&survivors, kill, |shards| assert!(shards == [0, 1, 2] || shards == left));
        wait_until("the replicas to regroup", || survivors.iter().all(|one| one.ask(7) == left));
    }
}

#[test]
fn the_queue_gives_a_dead_workers_task_to_another() {
    let scene = Scene::new();
    let mut command = scene.rankwire("run -n 4 --keep-going --peer-timeout 0");
    let mut job = command.arg(example("queue")).stdin(Stdio::piped()).start();
    wait_until("the ranks to start", || job.stderr().matches("is process").count() == 4);
    let said = job.stderr();
    let worker = said.lines().find_map(|line| line.strip_prefix("rank 2 is process ")).unwrap();

    // A stopped worker takes a task and keeps it.
    send(worker.parse().unwrap(), Signal::STOP);
    wait_until("the worker to stop", || crate::scene::state(worker.parse().unwrap()) == Some('T'));
    let tasks: String = (1..=30).map(|power| format!("{}\n", 1_u64 << power)).collect();
    job.child.stdin.take().unwrap().write_all(tasks.as_bytes()).unwrap();
    wait_until("all other tasks to be done", || job.stdout().lines().count() == 29);
    send(worker.parse().unwrap(), Signal::KILL);

    let ended = job.finish().expect(0).says("reassigning 4 from rank 2");
    let mut expected: Vec<_> =
        (1..=30).map(|power| format!("{}: {:?}", 1_u64 << power, vec![2; power])).collect();
    expected.sort();
    assert_eq!(ended.sorted_lines(), expected);
}

#[test]
fn the_timer_benchmark_runs() {
    let ended = Scene::new().rankwire("run -n 2").arg(example("timer")).arg("1").finish().expect(0);
    assert_eq!(ended.out.matches("longest gap").count(), 3, "{}", ended.out);
}
