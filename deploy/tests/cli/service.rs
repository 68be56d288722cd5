//! The example of a key-value service, whose members are restarted, added and killed under load.

#[path = "../../examples/kv/placement.rs"]
pub mod placement;

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, RwLock};
use std::time::{Duration, Instant};

use placement::Placement;
use rustix::process::Signal;

use crate::embedding::{http, rendezvous};
use crate::examples::example;
use crate::scene::{Launch, Running, Scene, send, wait_until};

const CLIENTS: usize = 4;
const KEYS_EACH: usize = 250;

struct Service {
    addresses: Vec<String>,
    transport: &'static str,
    members: Mutex<BTreeMap<usize, Running>>,
    /// The members that a load balancer would send requests to.
    urls: RwLock<BTreeMap<usize, String>>,
    requests: AtomicU64,
    is_over: AtomicBool,
}

/// The URL of a member, once it serves.
fn url(running: &Running, number: usize) -> String {
    let line = format!("member {number} listens on ");
    let address = || Some(running.stdout().rsplit_once(&line)?.1.split_once('\n')?.0.to_owned());
    wait_until("a member to listen", || address().is_some());
    format!("http://{}", address().unwrap())
}

fn put(client: &ureq::Agent, url: &str, key: &str, value: &str) {
    let response = client.put(format!("{url}/{key}")).send(value);
    response.unwrap_or_else(|error| panic!("PUT {url}/{key}: {error}"));
}

fn get(client: &ureq::Agent, url: &str, key: &str) -> String {
    let response = client.get(format!("{url}/{key}")).call();
    let response = response.unwrap_or_else(|error| panic!("GET {url}/{key}: {error}"));
    response.into_body().read_to_string().unwrap()
}

impl Service {
    fn new(size: usize, transport: &'static str) -> Self {
        let service = Self {
            addresses: (0..6).map(|_| rendezvous()).collect(),
            transport,
            members: Mutex::default(),
            urls: RwLock::default(),
            requests: AtomicU64::new(0),
            is_over: AtomicBool::new(false),
        };
        service.start(&Vec::from_iter(0..size), size);
        service
    }

    fn start(&self, numbers: &[usize], listed: usize) {
        let start = |&number: &usize| {
            let mut member = Command::new(example("kv"));
            member.arg("127.0.0.1:0").env("RANKWIRE_MEMBER", number.to_string());
            member.env("RANKWIRE_MEMBERS", self.addresses[..listed].join(","));
            member.env("RANKWIRE_SECRET", "sixteen bytes or more");
            // No member is to be given up because the machine is busy, or because a test has stopped it.
            member.env("RANKWIRE_PEER_TIMEOUT", "600").env("RANKWIRE_TRANSPORT", self.transport);
            (number, member.start())
        };
        for (number, member) in Vec::from_iter(numbers.iter().map(start)) {
            let url = url(&member, number);
            self.urls.write().unwrap().insert(number, url);
            self.members.lock().unwrap().insert(number, member);
        }
    }

    fn stop(&self, numbers: &[usize], signal: Signal, status: Option<i32>) {
        self.urls.write().unwrap().retain(|number, _| !numbers.contains(number));
        let take = |number| self.members.lock().unwrap().remove(number).unwrap();
        let members = Vec::from_iter(numbers.iter().map(take));
        members.iter().for_each(|member| member.signal(signal));
        for ended in members.into_iter().map(Running::finish) {
            assert_eq!((ended.status, &*ended.err), (status, ""));
        }
    }

    fn serve_some(&self) {
        let before = self.requests.load(Relaxed);
        wait_until("requests", || {
            self.requests.load(Relaxed) >= before + 100 || self.is_over.load(Relaxed)
        });
    }

    /// Writes keys of its own through any member, and checks before each write that the last is still there.
    /// It gives the longest that a request has taken.
    fn client(&self, number: usize) -> Duration {
        let (http, mut random) = (http(), fastrand::Rng::with_seed(number as u64));
        let (mut written, mut longest) = (BTreeMap::<String, String>::new(), Duration::ZERO);
        let mut request = |request: &dyn Fn(&str)| {
            let (urls, start) = (self.urls.read().unwrap(), Instant::now());
            request(random.choice(urls.values()).unwrap());
            longest = longest.max(start.elapsed());
            self.requests.fetch_add(1, Relaxed);
        };
        for count in (0..).take_while(|_| !self.is_over.load(Relaxed)) {
            let (key, value) = (format!("{number}-{}", count % KEYS_EACH), format!("{count:100}"));
            if let Some(last) = written.get(&key) {
                request(&|url| assert_eq!(get(&http, url, &key), *last, "{key}"));
            }
            request(&|url| put(&http, url, &key, &value));
            written.insert(key, value);
        }
        for (key, last) in &written {
            request(&|url| assert_eq!(get(&http, url, key), *last, "{key}"));
        }
        longest
    }

    fn under_load(&self, changes: impl FnOnce()) {
        /// Whoever ends first, also by a panic, ends the others.
        struct Ends<'a>(&'a AtomicBool);
        impl Drop for Ends<'_> {
            fn drop(&mut self) {
                self.0.store(true, Relaxed);
            }
        }
        let longest = std::thread::scope(|scope| {
            let client = |number| {
                scope.spawn(move || {
                    let _ends = Ends(&self.is_over);
                    self.client(number)
                })
            };
            let (clients, ends) = (Vec::from_iter((0..CLIENTS).map(client)), Ends(&self.is_over));
            (0..CLIENTS * KEYS_EACH / 100).for_each(|_| self.serve_some());
            changes();
            drop(ends);
            clients.into_iter().map(|client| client.join().unwrap()).max().unwrap()
        });
        let (requests, transport) = (self.requests.load(Relaxed), self.transport);
        println!("{requests} requests with transport {transport}; the longest took {longest:?}");
    }
}

#[test]
fn no_request_fails_in_a_rolling_restart_and_two_resizes() {
    for transport in ["auto", "quic"] {
        let service = Service::new(4, transport);
        service.under_load(|| {
            for number in 0..4 {
                service.stop(&[number], Signal::TERM, Some(0));
                service.serve_some();
                service.start(&[number], 4);
                service.serve_some();
            }
            service.start(&[4, 5], 6);
            service.serve_some();
            service.stop(&[3, 4, 5], Signal::TERM, Some(0));
            service.serve_some();
        });
        service.stop(&[0, 1, 2], Signal::TERM, Some(0));
    }
}

#[test]
fn no_acknowledged_write_is_lost_when_each_member_in_turn_is_killed() {
    let service = Service::new(4, "auto");
    service.under_load(|| {
        for number in 0..4 {
            service.stop(&[number], Signal::KILL, None);
            service.serve_some();
            service.start(&[number], 4);
            service.serve_some();
        }
    });
}

#[test]
fn another_build_is_admitted_only_when_all_members_have_its_schema() {
    let addresses = [rendezvous(), rendezvous(), rendezvous()];
    let start = |number: usize, [program, argument, schema]: [&str; 3]| {
        let mut member = Command::new(example(program));
        member.arg(argument).env("RANKWIRE_MEMBER", number.to_string());
        member.env("RANKWIRE_MEMBERS", addresses[..=number].join(","));
        member.env("RANKWIRE_SECRET", "sixteen bytes or more");
        member.env("RANKWIRE_SCHEMA", schema).start()
    };
    let first = start(0, ["kv", "127.0.0.1:0", "one"]);
    let address = url(&first, 0);
    let second = start(1, ["kv", "127.0.0.1:0", "two"]);
    url(&second, 1);
    start(2, ["train", "1", "one"]).finish().expect(1).says("cannot join");
    put(&http(), &address, "key", "value");
    second.signal(Signal::TERM);
    second.finish().expect(0);
    let admitted = start(2, ["train", "1", "one"]).finish();
    assert!(!admitted.err.contains("cannot join"), "{}", admitted.err);
}

#[test]
fn the_other_shards_are_served_while_a_member_is_silent() {
    let (service, http) = (Service::new(3, "quic"), http());
    service.members.lock().unwrap()[&0].signal(Signal::STOP);
    let (placement, urls) = (Placement::new(&[0, 1, 2], &[]), service.urls.read().unwrap());
    let keys = (0..).map(|key: u32| key.to_string());
    for key in keys.filter(|key| !placement.holders(key).contains(&0)).take(50) {
        put(&http, &urls[&1], &key, &key);
        assert_eq!(get(&http, &urls[&2], &key), key);
    }
}

#[test]
fn the_launcher_runs_a_service_whose_members_retire_or_are_started_again() {
    let (scene, http) = (Scene::new(), http());
    let script = r#"echo pid $RANKWIRE_RANK $RANKWIRE_RESTARTS $$; exec "$0" 127.0.0.1:0"#;
    let job = scene.shell("-n 3 --respawn", script).arg(example("kv")).start();
    let keys = Vec::from_iter((0..50).map(|key| key.to_string()));
    let (first, pids) = (url(&job, 0), job.pids(3));
    keys.iter().for_each(|key| put(&http, &first, key, key));
    url(&job, 2);
    send(pids[2][2], Signal::KILL);
    wait_until("member 2 to be back", || job.stdout().matches("member 2 listens").count() == 2);
    for pid in [pids[0][2], pids[1][2]] {
        send(pid, Signal::TERM);
    }
    wait_until("the others to leave", || job.stdout().contains("has members [2]"));
    keys.iter().for_each(|key| assert_eq!(get(&http, &url(&job, 2), key), *key));
    send(job.pids(4)[3][2], Signal::TERM);
    job.finish().expect(0).says("rankwire: ").says("was killed by SIGKILL; starting it again");
}
