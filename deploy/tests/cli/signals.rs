//! Signals, the grace and the time limit, on this machine and on other hosts.

use rustix::process::Signal;

use crate::failure::{program, report_in};
use crate::remote::{hosts, installed};
use crate::scene::{Launch, STUBBORN, Scene, send, state, wait_until};

/// Ends a script: the rank reports in, and runs until the file `go` is there.
const UNTIL_GO: &str = "echo pid $$; until [ -e go ]; do sleep 0.05; done";

/// Puts keys at the top of the config of [`installed`].
pub fn configure(scene: &Scene, keys: &str) {
    scene.write("hosts.toml", format!("{keys}\n{}", scene.read("hosts.toml")));
}

#[test]
fn listed_signals_reach_each_rank_once_and_none_of_its_children() {
    let script =
        format!("trap 'echo usr1' USR1; trap 'echo usr2' USR2; sleep 300 & {UNTIL_GO}; kill $!");
    for (flag, key, signal, line) in [
        ("", "", Signal::USR2, "usr2"),
        ("--forward-signals sigusr1,HUP", "forward_signals = []", Signal::USR1, "usr1"),
        ("", "forward_signals = ['USR1']", Signal::USR1, "usr1"),
    ] {
        let scene = hosts();
        let flags = format!("{} {flag}", installed(&scene, "['localhost', 'a:2']"));
        configure(&scene, key);
        let job = scene.shell(&flags, &script).start();
        job.pids(3);
        job.signal(signal);
        wait_until("the ranks to hear it", || job.stdout().matches(line).count() == 3);
        scene.write("go", "");
        let ended = job.finish().expect(0);
        assert_eq!((ended.out.matches("usr").count(), &*ended.err), (3, ""));
    }
}

#[test]
fn a_signal_passes_a_wrapper_on_its_way_to_the_program() {
    let program = program(async |mut world| {
        let mut signal =
            tokio::signal::unix::signal(tokio::signal::unix::SignalKind::user_defined2())?;
        report_in(&mut world).await?;
        signal.recv().await;
        Ok(())
    });
    let scene = Scene::new();
    let job = scene.shell("-n 2", r#""$0" "$@"; echo wrapper lives"#).args(&program).start();
    job.pids(2);
    job.signal(Signal::USR2);
    assert_eq!(job.finish().expect(0).out.matches("wrapper lives").count(), 2);
}

#[test]
fn no_signal_ends_a_job_in_silence() {
    let scene = Scene::new();
    for (flags, signal, status, words) in [
        ("", Signal::USR2, 140, "was killed by SIGUSR2"),
        ("--forward-signals none", Signal::USR2, 140, "ended by SIGUSR2"),
        ("", Signal::ALARM, 142, "ended by SIGALRM"),
    ] {
        let job = scene.shell(&format!("-n 1 {flags}"), UNTIL_GO).start();
        job.pids(1);
        job.signal(signal);
        job.finish().expect(status).says(words);
    }
}

#[test]
fn signals_that_were_ignored_at_the_start_stay_so() {
    let scene = Scene::new();
    let job = scene.bash(r#"trap '' INT HUP; exec "$0" run -n 1 sh -c "$1""#).arg(UNTIL_GO).start();
    job.pids(1);
    [Signal::INT, Signal::HUP, Signal::USR1].into_iter().for_each(|signal| job.signal(signal));
    wait_until("the report", || job.stderr().contains("what the ranks are doing"));
    scene.write("go", "");
    job.finish().expect(0);
}

#[test]
fn ranks_have_the_whole_grace_to_save_even_if_the_signal_comes_twice() {
    // The delay is what is tested: it is longer than the default grace.
    let script = format!("trap 'sleep 2.5; echo saved; exit' TERM; {UNTIL_GO}");
    let scene = hosts();
    let flags = installed(&scene, "['localhost', 'a']");
    configure(&scene, "grace = 200");
    let job = scene.shell(flags, &script).start();
    job.pids(2);
    // Both are there when the launcher next runs.
    [Signal::STOP, Signal::TERM, Signal::ALARM, Signal::CONT]
        .into_iter()
        .for_each(|it| job.signal(it));
    assert_eq!(job.finish().says("ended by SIG").out.matches("saved").count(), 2);
}

#[test]
fn the_ranks_last_words_arrive_when_a_scheduler_signals_the_agent_too() {
    let scene = Scene::new();
    let script = "trap 'echo saved; exit' TERM; echo pid $PPID; sleep 300 & wait";
    let job = scene.shell("-n 8 --grace 200", script).start();
    let agent = job.pids(8)[0][0];
    // While it is stopped, the launcher cannot end the agent first.
    job.signal(Signal::STOP);
    job.signal(Signal::TERM);
    send(agent, Signal::TERM);
    job.signal(Signal::CONT);
    assert_eq!(job.finish().out.matches("saved").count(), 8);
}

#[test]
fn a_later_signal_cuts_the_grace_short() {
    let scene = Scene::new();
    let job = scene.shell("-n 1 --grace 1000", STUBBORN).start();
    let pids = job.pids(1).concat();
    job.signal(Signal::TERM);
    wait_until("the verdict", || job.stderr().contains("ended by SIGTERM"));
    assert!(state(pids[0]).is_some());
    job.signal(Signal::INT);
    job.finish().expect(143);
    wait_until("the rank to end", || pids.iter().all(|&pid| state(pid).is_none()));
}

#[test]
fn the_time_limit_ends_a_job_for_good() {
    let scene = hosts();
    let flags = installed(&scene, "['localhost', 'a']");
    configure(&scene, "timeout = 1\nmax_restarts = 5\ngrace = 0.1");
    let ended = scene.shell(flags, STUBBORN).finish().expect(124);
    let ended = ended.says("a: SIGKILL ends rank 1 after the grace of 0.1 s");
    let ended = ended.says("ended by --timeout after 1 s");
    let pids = Vec::from_iter(ended.out.split_whitespace().filter_map(|word| word.parse().ok()));
    wait_until("the ranks to end", || pids.iter().all(|&pid| state(pid).is_none()));
    scene.shell(&format!("{flags} --timeout 0"), "sleep 1.2").finish().expect(0);
}
