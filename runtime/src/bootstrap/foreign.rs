//! Detects a process that was started as one of several, but has no variable that gives its rank.
//! Each such process would otherwise run as a job of one rank, and do all the work alone.

use crate::error::{self, Result};
use crate::settings::Environment;

/// The process name of the launcher's agent.
pub const AGENT_NAME: &std::ffi::CStr = c"rankwire-agent";

/// The variables in which the launchers of MPI give a process its rank, and the job's size.
const MPI: [(&str, &str); 3] = [
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("PMI_RANK", "PMI_SIZE"),
];

/// Returns the name of a variable which shows that `mpirun` has started several processes, if one
/// is set.
pub fn mpirun_variable(environment: Environment) -> Option<&'static str> {
    // srun sets them too when it is asked to, and then they agree with its own.
    let differs = |name, slurms, alone: &str| {
        environment(name).is_some_and(|value| value != environment(slurms).unwrap_or(alone.into()))
    };
    let is_step = environment("SLURM_STEP_NUM_TASKS").is_some();
    let other_rank = |name| differs(name, if is_step { "SLURM_PROCID" } else { "" }, "0");
    let is_many = |name| environment(name).is_some_and(|size| size != "1");
    let sized = MPI.into_iter().find(|&(rank, size)| {
        is_many(size) && (differs(size, "SLURM_STEP_NUM_TASKS", "1") || other_rank(rank))
    });
    let is_sized = MPI.iter().any(|(_, size)| environment(size).is_some());
    sized.map(|(_, size)| size).or((!is_sized && other_rank("PMIX_RANK")).then_some("PMIX_RANK"))
}

/// Fails if `mpirun` has started several processes. Call it only if none of Rankwire's variables is
/// set.
pub(super) fn refuse_mpirun(environment: Environment) -> Result<()> {
    mpirun_variable(environment).map_or(Ok(()), |name| {
        Err(error::invalid(format!(
            "{name} shows that mpirun started this process, and it cannot form a Rankwire job. Use \
             Rankwire's own mpiexec or `rankwire run -n N PROGRAM`, or set RANKWIRE_RANK, \
             RANKWIRE_SIZE, RANKWIRE_RENDEZVOUS and RANKWIRE_SECRET"
        )))
    })
}

/// Checks that no wrapper has cleared the environment. Call it only if none of Rankwire's variables
/// is set.
///
/// # Errors
/// Fails if the launcher's agent is an ancestor of this process, because the agent always sets the
/// variables.
pub fn refuse_cleared_environment() -> Result<()> {
    let mut pid = std::os::unix::process::parent_id();
    while let Some((name, parent)) = name_and_parent(pid) {
        if name == AGENT_NAME.to_bytes() {
            return Err(error::invalid(
                "rankwire launched this process, but a wrapper has removed its RANKWIRE_ variables, \
                 as `env -i` and `sudo` do. Let the wrapper pass them on and leave descriptors \
                 open. For a job of one, set RANKWIRE_RANK=0 and RANKWIRE_SIZE=1",
            ));
        }
        pid = parent;
    }
    Ok(())
}

/// Reads a process's name and parent from `PID (NAME) STATE PARENT ...`. The name may be any bytes.
pub(super) fn name_and_parent(pid: u32) -> Option<(Vec<u8>, u32)> {
    let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
    let (open, close) =
        (stat.iter().position(|&byte| byte == b'(')?, stat.iter().rposition(|&byte| byte == b')')?);
    let parent = str::from_utf8(&stat[close..]).ok()?.split(' ').nth(2)?.parse().ok()?;
    Some((stat.get(open + 1..close)?.to_vec(), parent))
}
