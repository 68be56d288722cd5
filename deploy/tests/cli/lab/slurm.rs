//! Jobs that some other system starts.

use std::fs;

use super::{HEAD, Lab};
use crate::scene::{Launch, wait_until};

const SLURM_CONF: &str = "
ClusterName=lab
SlurmctldHost=head
AuthType=auth/none
CredType=cred/none
MpiDefault=none
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SelectType=select/cons_tres
SlurmUser=root
SlurmdParameters=config_overrides
StateSaveLocation=/mnt/slurm
SlurmdSpoolDir=/mnt/slurm
SlurmctldPidFile=/mnt/slurmctld.pid
SlurmdPidFile=/mnt/slurmd.pid
SlurmctldLogFile=/mnt/slurmctld.log
SlurmdLogFile=/mnt/slurmd.log
NodeName=node[1-8] CPUs=2
PartitionName=all Nodes=ALL Default=YES State=UP
";

#[test]
#[ignore = "needs root and Slurm; run .ci/lab"]
fn srun_and_sbatch_form_one_job() {
    let lab = Lab::up(8);
    fs::write(format!("{}/slurm.conf", lab.shared()), SLURM_CONF).unwrap();
    fs::write(format!("{}/cgroup.conf", lab.shared()), "CgroupPlugin=cgroup/v1\n").unwrap();
    let conf = format!("export SLURM_CONF={}/slurm.conf", lab.shared());
    let head = |script: &str| lab.sh(HEAD, &format!("{conf}; {script}")).finish();
    head("mkdir slurm; slurmctld").expect(0);
    lab.on_nodes(&format!("{conf}; mkdir slurm; slurmd"));
    wait_until("the nodes to register", || head("sinfo -h -o '%D %t'").out == "8 idle\n");

    // With no secret the ranks must refuse, not each sort alone.
    let bare = head(r#"srun -N 8 "$0" sort --generate 10"#);
    assert!(bare.status != Some(0) && bare.out.is_empty(), "{}", bare.out);
    assert!(bare.err.contains("RANKWIRE_SECRET"), "{}", bare.err);

    let sorted = lab.lines(1, "in");
    let example = concat!(env!("CARGO_MANIFEST_DIR"), "/sort.sbatch");
    let batch = head(&format!("RANKWIRE=$0 sbatch --wait -o log '{example}' in out"));
    assert_eq!(batch.status, Some(0), "{:?}", fs::read_to_string(lab.file(1, "log")));
    assert!(fs::read_to_string(lab.file(1, "out")).unwrap() == sorted);

    // Two jobs at once, on the same nodes and with the same secret.
    let both = r#"export RANKWIRE_SECRET=a-secret-that-both-jobs-share
        srun -N 8 "$0" sort in >up & up=$!
        srun -N 8 "$0" sort --transport quic -r in >down
        wait $up; tac down | cmp - up; cat up"#;
    assert!(head(both).expect(0).out == sorted);

    // mpiexec fills the allocation, and passes the batch script's environment on.
    let batch = r#"RW=$0 WORD=from sbatch --wait -o placed -w 'node[3-4]' --ntasks-per-node 2 \
        --wrap '$RW mpi exec --no-mpi --cache /mnt/cache sh -c "echo \$RANKWIRE_RANK \$WORD \$(hostname)" | sort'"#;
    head(batch).expect(0);
    let placed = fs::read_to_string(lab.file(3, "placed")).unwrap();
    assert_eq!(placed, "0 from node3\n1 from node3\n2 from node4\n3 from node4\n");

    // Rank 0 is not on the first node of the step's list.
    let sorted = lab.lines(2, "in");
    let sort = r#""$0" sort in"#;
    for step in [
        format!("-w node2 {sort} : -w node1 {sort}"),
        format!("-n 3 -m arbitrary -w node2,node3,node1 {sort}"),
    ] {
        let ended = head(&format!("RANKWIRE_SECRET=a-secret-for-these-steps srun {step}"));
        assert!(ended.expect(0).out == sorted, "{step}");
    }

    // Neither what is typed into a step's shell nor a batch script from there is one of its tasks.
    let typed = r#"$RW sort in -o typed\nsbatch --wait -w node2 -n 1 --wrap \047$RW sort in -o batch\047\nexit\n"#;
    let shell =
        format!("printf '{typed}' | RW=$0 script -qec 'srun -w node1 -n 2 --pty bash' /dev/null");
    let said = head(&shell).expect(0).out;
    assert!(fs::read_to_string(lab.file(1, "typed")).ok() == Some(lab.lines(1, "in")), "{said}");
    assert!(fs::read_to_string(lab.file(2, "batch")).ok() == Some(sorted), "{said}");
}

#[test]
#[ignore = "needs root; run .ci/lab"]
fn ranks_started_by_hand_wait_for_the_name_of_rank_0() {
    let lab = Lab::up(3);
    let sorted = lab.lines(1, "in");
    let rank = |rank: usize| {
        let script = format!(
            "echo a-secret-in-a-file-for-this-job >secret; chmod 600 secret
             export RANKWIRE_RANK={rank} RANKWIRE_SIZE=3 RANKWIRE_SECRET_FILE=secret
             RANKWIRE_JOB=late RANKWIRE_RENDEZVOUS=leader:27000 exec \"$0\" sort in"
        );
        lab.sh(rank + 1, &script).start()
    };
    let ranks = [0, 1, 2].map(rank);
    // The delay is what is tested: a scheduler may publish a name well after it starts the pods.
    std::thread::sleep(std::time::Duration::from_secs(10));
    let publish = format!("echo 10.77.0.11 leader >>{}/hosts", lab.shared());
    lab.sh(HEAD, &publish).finish().expect(0);
    assert!(ranks.map(|rank| rank.finish().expect(0).out) == [&*sorted, "", ""]);
}
