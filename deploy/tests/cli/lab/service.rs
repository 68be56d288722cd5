//! Services and training runs on several hosts, with names as a StatefulSet gives them.

use std::fs;

use rustix::process::Signal;

use super::{HEAD, Lab};
use crate::examples::example;
use crate::respawn::{TRAIN, training, undisturbed};
use crate::scene::{Launch, Running, send, wait_until};
use crate::service::placement::Placement;

impl Lab {
    /// Starts pod `number` of `size` on a node. Only its host name tells it which member it is.
    fn pod(&self, node: usize, (number, size): (usize, usize)) -> Running {
        let mut pod =
            self.sh(node, &format!(r#"hostname kv-{number}; exec "$1" 0.0.0.0:808{number}"#));
        let ports = (0..size).map(|number| format!("kv-{number}.kv:4700{number}"));
        pod.env("RANKWIRE_MEMBERS", Vec::from_iter(ports).join(","));
        pod.env("RANKWIRE_SECRET", "sixteen bytes or more").arg(example("kv")).start()
    }

    /// Makes the name of each pod resolve to its node.
    fn publish(&self, nodes: &[usize]) {
        let line =
            |(number, node): (usize, &usize)| format!("10.77.0.{} kv-{number}.kv\n", 10 + node);
        let lines = String::from_iter(nodes.iter().enumerate().map(line));
        fs::write(format!("{}/hosts", self.shared()), lines).unwrap();
    }

    fn curl(&self, host: usize, words: &str) -> String {
        self.sh(host, &format!("curl -sSf --noproxy '*' -m 200 {words}")).finish().expect(0).out
    }
}

fn serves(pod: &Running) {
    wait_until("a pod to listen", || pod.stdout().contains("listens on"));
}

#[test]
#[ignore = "needs root and sshd; run .ci/lab"]
fn pods_find_each_other_by_names_that_resolve_late_and_to_new_addresses() {
    let lab = Lab::up(4);
    let mut nodes = [1, 2, 3];
    let mut pods = Vec::from_iter((0..3).map(|number| lab.pod(nodes[number], (number, 3))));
    // Not a wait for anything: it lets the pods find that no name resolves.
    std::thread::sleep(std::time::Duration::from_secs(1));
    lab.publish(&nodes);
    pods.iter().for_each(serves);
    lab.curl(HEAD, "-X PUT -d x 'kv-0.kv:8080/[1-50]'");
    // Each pod moves to the free node, while its name still leads to the old one. The second is not told.
    for (number, signal) in [Signal::TERM, Signal::KILL, Signal::TERM].into_iter().enumerate() {
        let old = pods.remove(number);
        old.signal(signal);
        assert_eq!(old.finish().status, (signal == Signal::TERM).then_some(0));
        nodes[number] = (1..=4).find(|node| !nodes.contains(node)).unwrap();
        pods.insert(number, lab.pod(nodes[number], (number, 3)));
        std::thread::sleep(std::time::Duration::from_millis(500));
        lab.publish(&nodes);
        serves(&pods[number]);
    }
    assert_eq!(lab.curl(HEAD, "'kv-2.kv:8082/[1-50]'"), "x".repeat(50));
}

#[test]
#[ignore = "needs root and sshd; run .ci/lab"]
fn the_smaller_side_of_a_split_has_stopped_acknowledging_when_the_larger_begins() {
    let (lab, nodes) = (Lab::up(3), [1, 1, 2, 2, 3]);
    lab.publish(&nodes);
    let mut pods = Vec::from_iter((0..5).map(|number| lab.pod(nodes[number], (number, 5))));
    pods.iter().for_each(serves);
    let placement = Placement::new(&[0, 1, 2, 3, 4], &[]);
    let is_on_node_1 = |key: &String| placement.holders(key).iter().all(|&rank| rank < 2);
    let key = (0..).map(|key: u32| key.to_string()).find(is_on_node_1).unwrap();

    // Each write that node 1 acknowledges begins before the larger side has acknowledged its own.
    let seen = format!("{}/acknowledged", lab.shared());
    let put = format!("curl -sf --noproxy '*' -X PUT -d small kv-0.kv:8080/{key}");
    let writes = format!("while [ -e {seen} ] && at=late || at=early; {put}; do echo $at; done");
    let writer = lab.sh(1, &writes).start();
    wait_until("the first write", || writer.stdout().contains("early"));
    lab.cluster("cut 1").finish().expect(0);
    lab.curl(2, &format!("-X PUT -d large kv-2.kv:8082/{key} && touch {seen}"));
    assert!(!writer.finish().out.contains("late"));
    for pod in pods.drain(..2) {
        pod.finish().expect(1).says("is no longer in the service");
    }
    lab.cluster("mend 1").finish().expect(0);
    let back = lab.pod(1, (0, 5));
    serves(&back);
    assert_eq!(lab.curl(HEAD, &format!("kv-0.kv:8080/{key}")), "large");
}

#[test]
#[ignore = "needs root and sshd; run .ci/lab"]
fn a_training_run_outlives_a_killed_rank_and_a_host_that_was_unplugged() {
    let lab = Lab::up(3);
    let run = || {
        let mut run = lab.rankwire("run", "--hosts 'node[1-3]' --respawn --join-timeout 200 sh -c");
        run.arg(TRAIN);
        run
    };
    let job = run().arg(example("train")).start();
    send(training(&job, 0, 0)[0], Signal::KILL);
    training(&job, 1, 0);
    lab.cluster("cut 2").finish().expect(0);
    wait_until("node 2 to end its rank", || lab.processes(2).is_empty());
    lab.cluster("mend 2").finish().expect(0);
    let ended =
        job.finish().expect(0).says("rank 0 (node1) was killed by SIGKILL; starting it again");
    assert!(ended.out.contains("generation 2 starts") && ended.out.contains(&undisturbed(run())));
    wait_until("the hosts to be idle", || lab.is_idle());
}
