//! Reads this process's place in a job from Slurm's variables.

use std::path::Path;

use super::foreign::name_and_parent;
use crate::settings::Environment;

/// Steps meet at one of these ports, which lie below those that Linux hands out by itself.
const PORTS: std::ops::Range<u16> = 20_000..32_000;

const SHELLS: [&str; 9] = ["sh", "bash", "dash", "ash", "ksh", "zsh", "fish", "csh", "tcsh"];

/// Returns whether this process is part of a task that `srun` started.
///
/// A command typed into the shell of `srun --pty` has a task's variables but does not count.
/// Neither does a batch script that was submitted from such a shell.
pub fn is_srun_task(environment: Environment) -> bool {
    let task = environment("SLURM_TASK_PID").and_then(|pid| pid.parse().ok());
    let is_script = |task| {
        let title = name_and_parent(task).map(|(_, stepd)| command_line(stepd).concat());
        title.is_some_and(|title| title.starts_with("slurmstepd") && title.contains(".batch]"))
    };
    let is_prompt =
        |task| environment("SLURM_PTY_PORT").is_some() && is_interactive(&command_line(task));
    environment("SLURM_STEP_NUM_TASKS").is_some()
        && !task.is_some_and(|task| is_script(task) || is_prompt(task))
}

fn command_line(pid: u32) -> Vec<String> {
    let words = std::fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    String::from_utf8_lossy(&words).split_terminator('\0').map(str::to_owned).collect()
}

/// Whether these words start a shell with neither a script nor a command.
fn is_interactive(words: &[String]) -> bool {
    let Some((program, arguments)) = words.split_first() else { return false };
    let name = Path::new(program.trim_start_matches('-')).file_name().unwrap_or_default();
    let takes_file = |word: &str| ["--rcfile", "--init-file"].contains(&word);
    SHELLS.iter().any(|&shell| name == shell)
        && words
            .iter()
            .zip(arguments)
            .all(|(before, word)| word.starts_with('-') || takes_file(before))
}

/// Returns the address at which a step's ranks meet, and whether this task must listen there. Slurm
/// sorts the list of nodes and does not say which has rank 0, so the first task on the first node
/// listens, whatever its rank.
pub(super) fn meeting(
    environment: Environment,
    step: &(String, String),
) -> Option<(String, Option<bool>)> {
    let (host, port) = (first_node(&environment("SLURM_STEP_NODELIST")?)?, port(step)?);
    let place = environment("SLURMD_NODENAME").zip(environment("SLURM_LOCALID"));
    Some((format!("{host}:{port}"), place.map(|(node, task)| node == host && task == "0")))
}

/// Returns the first node of a list such as `a[07-09,12],b3`.
fn first_node(nodes: &str) -> Option<String> {
    let (mut host, mut rest) = (String::new(), nodes);
    while let Some((name, range)) = rest.split_once('[').filter(|(name, _)| !name.contains(',')) {
        let (numbers, after) = range.split_once(']')?;
        host.extend([name, numbers.split([',', '-']).next()?]);
        rest = after;
    }
    Some(host + rest.split(',').next()?)
}

fn port((job, step): &(String, String)) -> Option<u64> {
    let step = job.parse::<u64>().ok()?.wrapping_mul(61).wrapping_add(step.parse().ok()?);
    Some(u64::from(PORTS.start) + step % PORTS.len() as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_step_meets_on_its_first_node_whose_first_task_listens() {
        for (nodes, first) in [
            ("n1", "n1"),
            ("n[07-09,12],b3", "n07"),
            ("a,b[1-2]", "a"),
            ("r[2,4]n[1-8]-ib", "r2n1-ib"),
        ] {
            let environment = |name: &str| match name {
                "SLURM_STEP_NODELIST" => Some(nodes.into()),
                "SLURMD_NODENAME" => Some("n07".into()),
                _ => Some("0".into()),
            };
            let expected = (format!("{first}:20063"), Some(first == "n07"));
            assert_eq!(meeting(&environment, &("1".into(), "2".into())), Some(expected));
        }
    }

    #[test]
    fn only_a_shell_with_nothing_to_run_is_interactive() {
        let check =
            |line: &str| is_interactive(&Vec::from_iter(line.split(' ').map(str::to_owned)));
        assert!(["/usr/bin/bash", "-zsh", "bash -l -i", "bash --rcfile x"].into_iter().all(check));
        assert!(
            !["bash job.sh", "sh -c ./program", "./program", "python -i"].into_iter().any(check)
        );
    }
}
