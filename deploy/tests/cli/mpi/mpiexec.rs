//! mpiexec's command line.

use super::{built, sh};
use crate::scene::Scene;

/// The ranks of each host, as `--dry-run` shows them.
fn plan(scene: &Scene, variables: &str, flags: &str) -> String {
    let out = sh(scene, &format!("{variables} mpiexec --dry-run {flags}")).expect(0).out;
    let rows = out.lines().skip(1).map(|row| Vec::from_iter(row.split_whitespace()));
    Vec::from_iter(rows.map(|row| format!("{}={}", row[0], row[2]))).join(" ")
}

#[test]
fn ranks_go_where_other_mpis_put_them() {
    let scene = built();
    scene.write("hosts", "a slots=2\nb slots=2\n");
    scene.write("more", "c:2\n");
    for (flags, expected) in [
        ("-f hosts p", "a=0-1 b=2-3"),
        ("--np=3 -machinefile hosts p", "a=0-1 b=2"),
        ("-c 1 --oversubscribe --allow-run-as-root --mca btl self,tcp -H a p", "a=0"),
        ("-host a,a -host b p", "a=0-1 b=2"),
        ("-hosts a,b -ppn 3 p", "a=0-2 b=3-5"),
        ("--hostfile hosts -N 1 p", "a=0 b=1"),
        ("--hostfile hosts --map-by ppr:3:node:PE=2 p", "a=0-2 b=3-5"),
        ("--hostfile hosts --map-by node --bind-to core p", "a=0,2 b=1,3"),
        ("-f hosts -n 2 --map-by socket:OVERSUBSCRIBE p", "a=0-1"),
        ("-f hosts -n 3 --rank-by node p", "a=0,2 b=1"),
        ("-hosts a:9,b:9 -n 4 --map-by node --rank-by core p", "a=0-1 b=2-3"),
        ("-host a -n 10 -soft 1,2:20:3 p", "a=0-7"),
        ("-f hosts p : q : -n 2 r", "a=0-1 b=2-3"),
        ("-f hosts -n 1 p : -f more q : -n 2 r", "a=0,3 b=4 c=1-2"),
        ("-host b p : -host a:2,B q", "b=0,3 a=1-2"),
    ] {
        assert_eq!(plan(&scene, "", flags), expected, "{flags}");
    }
}

#[test]
fn a_slurm_allocation_gives_the_hosts() {
    let scene = built();
    let slurm = "SLURM_JOB_NODELIST='n[08-09],big' SLURM_TASKS_PER_NODE='2(x2),3'";
    assert_eq!(plan(&scene, slurm, "p"), "n08=0-1 n09=2-3 big=4-6");
    assert_eq!(plan(&scene, slurm, "-n 2 -ppn 1 p"), "n08=0 n09=1");
    assert_eq!(plan(&scene, slurm, "-hosts a p"), "a=0");
    sh(&scene, "SLURM_JOB_NODELIST=a,b SLURM_TASKS_PER_NODE=1 mpiexec p")
        .expect(2)
        .says("SLURM_TASKS_PER_NODE does not give a count");
}

#[test]
fn each_program_has_its_own_arguments_variables_and_folder() {
    let scene = built();
    scene.script(
        "show",
        r#"echo "$PMI_RANK/$OMPI_COMM_WORLD_SIZE $RANKWIRE_APPNUM $A$B$C $(ls mark) $* $(cat)""#,
    );
    scene.write("sub/mark", "");
    scene.write(
        "programs",
        "# two\r\n-n 2 -x A=a -wdir sub ./show -n 'x y' :\r\n\r\n-env B b \\\r\n show --help",
    );
    for command in [
        "-genv C c -n 2 -x A=a -wdir sub ./show -n 'x y' : -env B=b show --help",
        "-configfile programs -x C=c",
    ] {
        let ended = sh(&scene, &format!("echo input | mpiexec {command}")).expect(0);
        let expected = ["0/3 0 ac mark -n x y input", "1/3 0 ac mark -n x y ", "2/3 1 bc  --help "];
        assert_eq!(ended.sorted_lines(), expected, "{command}");
    }
}

#[test]
fn variables_reach_other_hosts_when_asked() {
    let scene = built();
    let config = crate::remote::installed(&scene, "['a']");
    let show = "sh -c 'echo $A,$B,$SSH_TTY,$RANKWIRE_MPI_CHECK,$OMPI_COMM_WORLD_LOCAL_RANK'";
    for (flags, expected) in [("", ",,"), ("-envlist A,UNSET", "1,,"), ("-genvall -x B=3", "1,3,")]
    {
        let command =
            format!("A=1 B=2 SSH_TTY=t RANKWIRE_MPI_CHECK=off mpiexec {config} {flags} {show}");
        let ended = sh(&scene, &command).expect(0);
        assert_eq!((ended.out, ended.err), (format!("{expected},off,0\n"), String::new()));
    }
    sh(&scene, "mpiexec -x RANKWIRE_MPI_CHECK=no true").expect(2).says("expected on or off");
    sh(&scene, "mpiexec -x UNSET true").expect(0).says("UNSET is not set here");
}

#[test]
fn installed_software_runs_in_place_and_other_programs_are_shipped() {
    let scene = built();
    let config = crate::remote::installed(&scene, "['a']");
    scene.write("venv/pyvenv.cfg", "");
    sh(&scene, "mkdir venv/bin tools").expect(0);
    for file in ["build/tool", "venv/bin/python", "tools/tool"] {
        scene.script(file, r#"case $0 in */.cache/*) echo copy ;; *) echo original ;; esac"#);
    }
    for (words, expected) in [
        ("tool", "original\n"),
        ("venv/bin/python", "original\n"),
        ("-path none:tools tool", "copy\n"),
    ] {
        assert_eq!(
            sh(&scene, &format!("mpiexec {config} {words}")).expect(0).out,
            expected,
            "{words}"
        );
    }
}

#[test]
fn rankwires_own_flags_work_beside_mpis() {
    let scene = built();
    let ended = sh(&scene, "mpiexec -l -np 2 --wait-timeout 9 -output-dir=logs echo hi").expect(0);
    assert_eq!(ended.sorted_lines(), ["[0] hi", "[1] hi"]);
    assert_eq!(scene.read("logs/rank-1.log"), "hi\n");
    sh(&scene, "mpiexec -n 1 -timeout 0.1 sleep 300").expect(124);
    sh(&scene, "MPIEXEC_TIMEOUT=0.1 mpiexec -n 1 sleep 300").expect(124);
    sh(&scene, "MPIEXEC_TIMEOUT=0.1 mpiexec -n 1 --timeout 0 -- sh -c 'sleep 0.3; exit 3'")
        .expect(3);
    assert!(sh(&scene, "mpiexec --version").expect(0).out.starts_with("mpiexec (Rankwire) "));
}

#[test]
fn what_cannot_be_honoured_is_named() {
    let scene = built();
    scene.write("loop", "-configfile loop");
    scene.write("remarks", "# Nothing yet.\n");
    scene.write("returns", "# Ranks.\r-n 0 true\r");
    for (words, error) in [
        ("", "a program is missing"),
        ("true :", "a program is missing"),
        ("-n 2 : true", "a program is missing"),
        ("-np", "-np needs RANKS"),
        ("-np 0 true", "-np 0: "),
        ("--mca btl", "--mca needs NAME VALUE"),
        ("--frobnicate true", "--frobnicate is not a flag"),
        ("- true", "- is not a flag"),
        ("--oversubscribe=no true", "takes no value"),
        ("--rankfile f true", "--rankfile is not supported"),
        ("--map-by ppr:2:socket true", "--map-by ppr:2:socket: "),
        ("--map-by slot:PE=4 true", "give -n"),
        ("--stdin all true", "--stdin all: "),
        ("-ppn 1 true : -ppn 2 true", "-ppn 2: "),
        ("-n 3 -soft 4:8 true", "no count from 1 to 3"),
        ("-n 65536 true : true", "the programs have 65537 ranks"),
        ("-configfile remarks", "remarks names no program"),
        ("-configfile returns", "-n 0: "),
        ("-configfile loop", "only one such file"),
        ("-configfile loop true", "cannot name one"),
    ] {
        sh(&scene, &format!("mpiexec {words}")).expect(2).says(error);
    }
}

#[test]
fn the_manual_names_every_flag_in_the_help() {
    let manual = include_str!("../../../../docs/mpiexec.md");
    let help = sh(&built(), "mpiexec --help").expect(0).out;
    let words =
        help.lines().filter(|line| line.starts_with("  -")).flat_map(|line| line.split([' ', ',']));
    let flags = Vec::from_iter(words.filter(|word| word.starts_with('-')));
    assert!(flags.contains(&"-np"));
    for flag in flags {
        let is_named = ["`", " "].iter().any(|end| manual.contains(&format!("{flag}{end}")));
        assert!(is_named, "docs/mpiexec.md lacks {flag}");
    }
}
