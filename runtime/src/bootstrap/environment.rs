//! Reads a process's rank and job from the variables that its launcher or scheduler has set.

use super::{Plan, Rendezvous, Way, foreign, members, slurm};
use crate::bootstrap::control;
use crate::error::{self, Result};
use crate::settings::{Environment, Settings, variable};
use crate::trace::record;

impl Plan {
    /// Returns the plan that the variables describe. If none is set, the plan is a job of one rank.
    ///
    /// # Errors
    /// Fails if only some of the required variables are set, or if a value is not valid.
    pub fn from_environment(environment: Environment) -> Result<Self> {
        let mut settings = Settings::from_environment(environment)?;
        let number =
            |name| variable(environment, name, "a whole number", |text| text.parse::<usize>().ok());
        let missing = |name: &str, because: &str| {
            error::invalid(format!("{name} is not set, although {because}"))
        };
        if environment(control::DESCRIPTOR).is_none()
            && let Some((rank, members)) = members::from_environment(environment, &settings)?
        {
            let (address, size) = (members[0].clone(), members.len());
            let secret = secret(environment, &format!("{} is set", members::MEMBERS))?;
            let job = environment("RANKWIRE_JOB").unwrap_or_default();
            let rendezvous = Rendezvous { address, secret, job, members, ..Rendezvous::default() };
            return Ok(Self { rank, size, way: Way::Rendezvous(rendezvous), settings });
        }
        let ours = [control::DESCRIPTOR, "RANKWIRE_RANK", "RANKWIRE_SIZE"]
            .into_iter()
            .find(|name| environment(name).is_some());
        // A batch script also has SLURM_PROCID and SLURM_NTASKS, but it is not a rank.
        let is_task = ours.is_none() && slurm::is_srun_task(environment);
        let slurm_size = if is_task { number("SLURM_STEP_NUM_TASKS")? } else { None };
        if ours.is_none() {
            foreign::refuse_mpirun(environment)?;
            foreign::refuse_cleared_environment()?;
        }
        let (because, rank_variable, size) =
            match (ours, slurm_size, environment("RANKWIRE_RENDEZVOUS")) {
                (Some(set), ..) => (format!("{set} is"), "RANKWIRE_RANK", number("RANKWIRE_SIZE")?),
                (_, Some(1), _) | (None, None, None) => {
                    return Ok(Self { rank: 0, size: 1, way: Way::Alone, settings });
                }
                (_, Some(size), _) => {
                    (format!("srun has started {size} tasks"), "SLURM_PROCID", Some(size))
                }
                (.., Some(_)) => ("RANKWIRE_RENDEZVOUS is".to_owned(), "RANKWIRE_RANK", None),
            };
        let rank = number(rank_variable)?.ok_or_else(|| missing(rank_variable, &because))?;
        let size = size.ok_or_else(|| missing("RANKWIRE_SIZE", &because))?;

        if let Some(name) = environment(control::DESCRIPTOR) {
            // Ranks that are all on one host need no address that another host could reach.
            if settings.network.is_empty() && number("RANKWIRE_LOCAL_SIZE")? == Some(size) {
                settings.network.push(super::LOOPBACK.into());
            }
            settings.is_profiled =
                [record::PROFILE, record::ROOT].into_iter().any(|name| environment(name).is_some());
            return Ok(Self { rank, size, way: Way::Inherited(name), settings });
        }
        if (rank, size) == (0, 1) && environment("RANKWIRE_RENDEZVOUS").is_none() {
            return Ok(Self { rank, size, way: Way::Alone, settings });
        }
        let step = environment("SLURM_JOB_ID")
            .zip(environment("SLURM_STEP_ID"))
            .filter(|_| slurm_size.is_some());
        let meeting = environment("RANKWIRE_RENDEZVOUS")
            .map(|address| (address, None))
            .or_else(|| slurm::meeting(environment, step.as_ref()?));
        let (address, listens) = meeting.ok_or_else(|| missing("RANKWIRE_RENDEZVOUS", &because))?;
        let secret = secret(environment, &(because + if ours.is_some() { " set" } else { "" }))?;
        let job = environment("RANKWIRE_JOB").unwrap_or_default();
        let step = step.map(|(job, step)| format!("slurm {job}.{step}")).unwrap_or_default();
        let way = Way::Rendezvous(Rendezvous {
            address,
            secret,
            job,
            step,
            listens,
            members: Vec::new(),
        });
        Ok(Self { rank, size, way, settings })
    }
}

fn secret(environment: Environment, because: &str) -> Result<Vec<u8>> {
    match (environment("RANKWIRE_SECRET"), environment("RANKWIRE_SECRET_FILE")) {
        (Some(_), Some(_)) => {
            Err(error::invalid("RANKWIRE_SECRET and RANKWIRE_SECRET_FILE are both set; keep one"))
        }
        (None, Some(path)) => std::fs::read(&path).map_err(|cause| {
            error::invalid(format!("cannot read RANKWIRE_SECRET_FILE {path}: {cause}"))
        }),
        (Some(text), None) => Ok(text.into_bytes()),
        (None, None) => Err(error::invalid(format!(
            "the ranks need a secret, since {because}. Put the same random text in RANKWIRE_SECRET on \
             every rank, or in a file named by RANKWIRE_SECRET_FILE: \
             export RANKWIRE_SECRET=$(head -c 24 /dev/urandom | base64)"
        ))),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(variables: &str) -> Result<Plan> {
        Plan::from_environment(&|name| {
            variables
                .split(' ')
                .find_map(|pair| Some(pair.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
        })
    }

    #[test]
    fn no_variables_and_a_batch_script_are_a_job_of_one() {
        for variables in [
            "",
            "SLURM_PROCID=0 SLURM_NTASKS=8",
            "RANKWIRE_SECRET=only-a-secret",
            "OMPI_COMM_WORLD_SIZE=1 PMIX_RANK=0",
            "OMPI_COMM_WORLD_SIZE=4 RANKWIRE_RANK=0 RANKWIRE_SIZE=1",
        ] {
            assert!(
                matches!(plan(variables), Ok(Plan { size: 1, way: Way::Alone, .. })),
                "{variables}"
            );
        }
    }

    #[test]
    fn a_half_set_environment_names_what_is_missing() {
        for (variables, named) in [
            ("RANKWIRE_RANK=1", "RANKWIRE_SIZE is not set"),
            ("RANKWIRE_SIZE=2", "RANKWIRE_RANK is not set"),
            ("RANKWIRE_RENDEZVOUS=a:1", "RANKWIRE_RANK is not set"),
            ("RANKWIRE_RANK=1 RANKWIRE_SIZE=2", "RANKWIRE_RENDEZVOUS is not set"),
            ("RANKWIRE_RANK=1 RANKWIRE_SIZE=2 RANKWIRE_RENDEZVOUS=a:1", "RANKWIRE_SECRET"),
            (
                "SLURM_STEP_NUM_TASKS=2 SLURM_PROCID=1 SLURM_JOB_ID=5 SLURM_STEP_ID=0 SLURM_STEP_NODELIST=a",
                "RANKWIRE_SECRET",
            ),
            ("RANKWIRE_RANK=one RANKWIRE_SIZE=2", "RANKWIRE_RANK is \"one\""),
            ("RANKWIRE_BUDGET=lots", "RANKWIRE_BUDGET"),
            ("OMPI_COMM_WORLD_SIZE=4", "mpirun"),
            ("PMIX_RANK=3", "mpirun"),
            ("SLURM_STEP_NUM_TASKS=1 SLURM_PROCID=0 PMI_SIZE=2 PMI_RANK=0", "mpirun"),
            ("SLURM_STEP_NUM_TASKS=2 SLURM_PROCID=0 PMI_SIZE=2 PMI_RANK=1", "mpirun"),
            // These are srun's own.
            ("SLURM_STEP_NUM_TASKS=2 SLURM_PROCID=1 PMI_SIZE=2 PMI_RANK=1", "srun has started"),
            ("SLURM_STEP_NUM_TASKS=2 SLURM_PROCID=1 PMIX_RANK=1", "srun has started"),
        ] {
            let error = plan(variables).unwrap_err().to_string();
            assert!(error.contains(named), "{variables}: {error}");
        }
    }

    #[test]
    fn a_launchers_socket_is_not_touched_before_it_is_claimed() {
        let mut plan = plan("RANKWIRE_RANK=0 RANKWIRE_SIZE=2 RANKWIRE_CONTROL=0:1").unwrap();
        assert!(plan.claim_launcher().unwrap_err().to_string().contains("not inherited"));
    }

    #[test]
    fn a_launchers_job_on_one_host_keeps_to_loopback() {
        let network = |more| {
            let job = "RANKWIRE_RANK=0 RANKWIRE_SIZE=2 RANKWIRE_CONTROL=0:1 RANKWIRE_LOCAL_SIZE";
            plan(&format!("{job}={more}")).unwrap().settings.network.concat()
        };
        assert_eq!(
            ["2", "1", "2 RANKWIRE_NETWORK=eth1"].map(network),
            ["127.0.0.1/32", "", "eth1"]
        );
    }
}
