//! Ranks that run out of memory.

use std::fs;
use std::path::{Path, PathBuf};

use rankwire::Buffer;

use crate::failure::program;
use crate::scene::{Ended, Launch, Scene};

/// A memory cgroup of the test's own, with no swap.
struct Cgroup(PathBuf);

impl Cgroup {
    fn new(limit: usize) -> Self {
        let groups = fs::read_to_string("/proc/self/cgroup").unwrap();
        let first_version = groups.lines().find_map(|line| line.split_once(":memory:/"));
        let (parent, limits) = match first_version {
            Some((_, own)) => (
                Path::new("/sys/fs/cgroup/memory").join(own),
                [("memory.limit_in_bytes", limit), ("memory.swappiness", 0)],
            ),
            None => ("/sys/fs/cgroup".into(), [("memory.max", limit), ("memory.swap.max", 0)]),
        };
        let group = Self(parent.join(format!("rankwire-test-{}", fastrand::u64(..))));
        fs::create_dir(&group.0).unwrap();
        for (file, value) in limits {
            fs::write(group.0.join(file), value.to_string()).unwrap();
        }
        group
    }

    /// Runs two ranks, of which rank 1 is in the group.
    fn run(&self, flags: &str, program: &[String]) -> Ended {
        let script = r#"[ $RANKWIRE_RANK = 1 ] && echo $$ >"$0/cgroup.procs"; exec "$@""#;
        Scene::new().shell(&format!("-n 2 {flags}"), script).arg(&self.0).args(program).finish()
    }
}

impl Drop for Cgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}

#[test]
#[ignore = "needs root; run .ci/lab"]
fn a_message_larger_than_the_cgroup_is_an_error() {
    let program = program(async |world| match world.rank() {
        0 => Ok(world.send(1, 0, vec![1_u8; 200 << 20]).await?),
        _ => Ok(world.recv::<Buffer<u8>>(0, 0).await.map(drop)?),
    });
    Cgroup::new(128 << 20)
        .run("--transport quic", &program)
        .expect(1)
        .says("no memory for the 209715200 bytes");
}

#[test]
#[ignore = "needs root; run .ci/lab"]
fn a_rank_that_is_killed_for_memory_is_said_to_be() {
    let program = program(async |mut world| {
        std::hint::black_box(vec![1_u8; world.rank() * (200 << 20)]);
        Ok(world.barrier().await?)
    });
    Cgroup::new(128 << 20).run("", &program).expect(137).says("rank 1 (").says("ran out of memory");
}

#[test]
#[ignore = "needs root; run .ci/lab"]
fn under_strict_overcommit_no_shared_page_is_touched_before_it_is_granted() {
    let program = program(async |mut world| {
        let parts = world.allgather(world.buffer_from_fn(1 << 20, |_| 7_u8)).await?;
        assert!(parts.iter().all(|part| part[999] == 7));
        println!(
            "no shared pages: {}",
            fs::read_to_string("/proc/self/status")?.contains("RssShmem:\t       0 kB")
        );
        Ok(())
    });
    // Only this job sees the setting, and the kernel refuses it every shared page.
    let scene = Scene::new();
    scene.write("mode", "2\n");
    let script = r#"exec unshare -m sh -ec 'mount --bind mode /proc/sys/vm/overcommit_memory
        strace -fqq -o /dev/null --seccomp-bpf -e trace=fallocate -e inject=fallocate:error=ENOSPC "$0" run -n 2 "$@"' "$0" "$@""#;
    let ended = scene.bash(script).args(program).finish().expect(0);
    assert_eq!(ended.out.matches("no shared pages: true").count(), 2, "{}", ended.out);
}
