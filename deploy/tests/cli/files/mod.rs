//! How the workloads treat their files, in each way that a job can start.

mod compression;
mod inputs;
mod outputs;

use std::fs;
use std::process::Command;

use crate::embedding::rendezvous;
use crate::remote;
use crate::scene::{Ended, Launch, Scene};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Start {
    Local,
    Ssh,
    /// By variables alone, as a scheduler does it.
    NoLauncher,
}

/// A scratch folder whose scripts have `job WORKLOAD ARGS...`, which runs it on two ranks.
pub struct Jobs {
    pub scene: Scene,
    pub start: Start,
}

impl Jobs {
    pub fn in_every_way() -> impl Iterator<Item = Self> {
        [Start::Local, Start::Ssh, Start::NoLauncher].into_iter().map(Self::new)
    }

    pub fn with_a_launcher() -> impl Iterator<Item = Self> {
        [Start::Local, Start::Ssh].into_iter().map(Self::new)
    }

    pub fn new(start: Start) -> Self {
        println!("{start:?}");
        let scene = remote::hosts();
        remote::installed(&scene, "['a', 'b']");
        Self { scene, start }
    }

    /// `$UNDER` is a command that each `rankwire` is started under.
    pub fn command(&self, script: &str) -> Command {
        let job = match self.start {
            Start::Local => r#"$UNDER "$0" "$1" -n 2 "${@:2}""#.into(),
            Start::Ssh => r#"$UNDER "$0" "$1" --config hosts.toml "${@:2}""#.into(),
            Start::NoLauncher => format!(
                r#"local -x RANKWIRE_SIZE=2 RANKWIRE_RENDEZVOUS={} RANKWIRE_SECRET='sixteen bytes or more'
                local status=0
                RANKWIRE_RANK=1 $UNDER "$0" "$@" </dev/null &
                local other=$!
                RANKWIRE_RANK=0 $UNDER "$0" "$@" || status=$?
                wait $other || status=$((status ? status : 1))
                return $status"#,
                rendezvous()
            ),
        };
        self.scene.bash(&format!("set -eo pipefail\njob() {{ {job}\n}}\n{script}"))
    }

    #[track_caller]
    pub fn succeed(&self, script: &str) -> Ended {
        self.command(script).finish().expect(0)
    }

    /// Checks that `script` fails, prints no result, and says each of the `words`.
    #[track_caller]
    pub fn fail(&self, script: &str, words: &[&str]) -> Ended {
        let ended = self.command(script).finish();
        assert!(matches!(ended.status, Some(1 | 2)), "{script}: {:?} {}", ended.status, ended.err);
        assert_eq!(ended.out, "", "{script}");
        for words in words {
            assert!(ended.err.contains(words), "{script}: no `{words}` in: {}", ended.err);
        }
        ended
    }

    /// The pending outputs that are left in a folder.
    pub fn pending_outputs(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.scene.path(folder)).unwrap();
        let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
        names.filter(|name| name.contains(".rankwire-")).collect()
    }
}

/// An access or default ACL as Linux stores it, with one more user who may read.
pub fn acl(group: u16, reader: u32) -> Vec<u8> {
    let entries = [(1_u16, 6, !0), (2, 4, reader), (4, group, !0), (16, 4, !0), (32, 0, !0)];
    let entry = |(tag, rights, id): (u16, u16, u32)| {
        [&tag.to_le_bytes()[..], &rights.to_le_bytes(), &id.to_le_bytes()].concat()
    };
    [2_u32.to_le_bytes().to_vec(), entries.map(entry).concat()].concat()
}
