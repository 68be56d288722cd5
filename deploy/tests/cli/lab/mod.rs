//! Tests on hosts made of network namespaces, each with a real sshd. `.ci/lab` runs them.

mod faults;
mod files;
mod limits;
mod memory;
mod network;
mod service;
mod slurm;
mod ssh;

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::scene::{Launch, RANKWIRE};

const CLUSTER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/lab/cluster");
const HEAD: usize = 0;

/// A head and some nodes, each with a `/mnt` of its own.
pub struct Lab {
    name: String,
    nodes: usize,
}

impl Lab {
    pub fn up(nodes: usize) -> Self {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        let name = format!("test{}x{}", std::process::id(), COUNT.fetch_add(1, Ordering::Relaxed));
        let lab = Self { name, nodes };
        lab.cluster(&format!("up {nodes}")).finish().expect(0);
        lab
    }

    pub fn cluster(&self, words: &str) -> Command {
        let mut command = Command::new(CLUSTER);
        command.env("LAB", &self.name).args(words.split(' ')).stdin(Stdio::null());
        command
    }

    /// Runs `script` on a host, in `/mnt`, with `$0` as `rankwire`.
    pub fn sh(&self, host: usize, script: &str) -> Command {
        let mut command = self.cluster(&format!("on {host} sh -ec"));
        command.arg(format!("cd /mnt; {script}")).arg(RANKWIRE);
        command
    }

    pub fn on_nodes(&self, script: &str) {
        for node in 1..=self.nodes {
            self.sh(node, &format!("k={node}; {script}")).finish().expect(0);
        }
    }

    /// `rankwire COMMAND` on the head, with each host's cache on its own disk.
    pub fn rankwire(&self, command: &str, words: &str) -> Command {
        self.sh(HEAD, &format!(r#"exec "$0" {command} --cache /mnt/cache {words} "$@""#))
    }

    /// A folder that every host sees.
    pub fn shared(&self) -> String {
        format!("/var/tmp/cluster-{}", self.name)
    }

    /// Where a host's `/mnt/NAME` is, seen from outside.
    pub fn file(&self, host: usize, name: &str) -> PathBuf {
        format!("{}/disk{host}/{name}", self.shared()).into()
    }

    /// Starts another sshd on port 2222 of a node, after `prelude` has changed what it will see.
    pub fn second_sshd(&self, node: usize, prelude: &str, options: &str) {
        let config = format!("{}/sshd_config", self.shared());
        let script = format!("{prelude}; /usr/sbin/sshd -f {config} -p 2222 {options}");
        self.sh(node, &script).finish().expect(0);
    }

    /// The names of a host's processes, but for its sshd.
    pub fn processes(&self, host: usize) -> Vec<String> {
        let space = format!("{}-{host}", self.name);
        let pids = Command::new("ip").args(["netns", "pids", &space]).finish().expect(0).out;
        let names = pids.lines().flat_map(|pid| fs::read_to_string(format!("/proc/{pid}/comm")));
        names.filter(|name| !name.starts_with("sshd")).collect()
    }

    pub fn is_idle(&self) -> bool {
        (0..=self.nodes).all(|host| self.processes(host).is_empty())
    }

    /// Writes unsorted lines to a host's file, and gives them sorted.
    pub fn lines(&self, host: usize, name: &str) -> String {
        let line =
            |i: u64| format!("{:x}\n", (i + host as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let mut lines: Vec<String> = (0..50_000).map(line).collect();
        fs::write(self.file(host, name), lines.concat()).unwrap();
        lines.sort();
        lines.concat()
    }

    /// Sorts a file of the head's with these flags, and checks the result.
    #[track_caller]
    pub fn sorts(&self, flags: &str) {
        let sorted = self.lines(HEAD, "in");
        assert!(self.rankwire("sort", &format!("{flags} in")).finish().expect(0).out == sorted);
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        let _ = self.cluster("down").status();
    }
}
