//! What the help and the manual show, tried on the real command.

use std::fs;
use std::path::Path;
use std::process::Command;

use crate::scene::{Launch, RANKWIRE, Scene};

const ROOT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");
const CLUSTERS: &str = include_str!("../../../docs/clusters.md");

/// The files that the samples name.
fn furnished() -> Scene {
    let scene = Scene::new();
    scene.script("program", "true");
    scene.write("words.txt", "b\na\nb\n");
    scene.write("table.csv", "1,2\n4,3\n");
    scene.write("log.tsv.gz", "a\tb\t1\n");
    scene.write("sales.csv", "city,price\nOslo,7\n");
    scene.write("hosts", "node1\nnode2\n");
    for config in ["cluster.toml", "deploy/cluster8.toml"] {
        scene.write(config, include_str!("../../cluster8.toml"));
    }
    for folder in [".zfunc", ".config/fish/completions"] {
        fs::create_dir_all(scene.path(folder)).unwrap();
    }
    scene
}

fn help(command: &str) -> String {
    Scene::new().rankwire(&format!("{command} --help")).finish().expect(0).out
}

/// The commands that the help lists.
fn commands() -> Vec<String> {
    let help = help("");
    let list = help.split_once("\nCommands:\n").unwrap().1.split("\n\n").next().unwrap();
    let names = list.lines().filter_map(|line| line.strip_prefix("  ")?.split(' ').next());
    names.filter(|name| !["", "help"].contains(name)).map(str::to_owned).collect()
}

/// The long flags that a command's help lists.
fn flags(command: &str) -> Vec<String> {
    let help = help(command);
    let lines = help.lines().filter(|line| line.starts_with("  -") || line.starts_with("      --"));
    let flags = lines.filter_map(|line| line.split(' ').find(|word| word.starts_with("--")));
    flags.filter(|&flag| flag != "--help").map(str::to_owned).collect()
}

/// The keys of each table, as the reader itself lists them when it meets an unknown one.
fn config_keys() -> Vec<String> {
    let tables = [
        ("", "_ = 0"),
        ("", "hosts = [{ _ = 0 }]"),
        ("network.", "network._ = 0"),
        ("ssh.", "ssh._ = 0"),
        ("tracing.", "tracing._ = 0"),
    ];
    let (scene, mut keys) = (Scene::new(), Vec::new());
    for (table, text) in tables {
        scene.write("cluster.toml", text);
        let error = scene.rankwire("check --config cluster.toml").finish().err;
        let quoted = error.split_once("expected").unwrap().1.split('`').skip(1).step_by(2);
        keys.extend(quoted.map(|key| format!("{table}{key}")));
    }
    keys
}

/// The contents of a page's blocks of code in these languages.
fn blocks<'a>(page: &'a str, languages: &[&str]) -> Vec<&'a str> {
    let fenced = page.split("```").skip(1).step_by(2).filter_map(|block| block.split_once('\n'));
    fenced.filter(|(language, _)| languages.contains(language)).map(|(_, code)| code).collect()
}

#[test]
fn each_commands_help_has_examples_that_work() {
    // There are no other hosts here, so an example that names some is only planned.
    let prelude = r#"set -eo pipefail
        rankwire() {
            case "$*" in
                *--host* | *--config*) "$0" "$1" --dry-run "${@:2}" ;;
                *) "$0" "$@" ;;
            esac
        }"#;
    for command in commands().iter().map(String::as_str).chain([""]) {
        let scene = furnished();
        let help = help(command);
        let (_, examples) = help.split_once("\nExamples:\n").expect(command);
        assert!(examples.lines().all(|line| line.contains(&format!("rankwire {command}"))));
        let mut script = format!("{prelude}\n{examples}");
        if command == "mpi" {
            crate::mpi::build(&scene);
            script = format!("set -e; PATH=$PWD/build:$PATH\n{examples}");
        }
        scene.bash(&script).finish().expect(0);
    }
}

#[test]
fn each_job_in_the_manual_can_be_planned() {
    let scene = furnished();
    let docs = fs::read_dir(Path::new(ROOT).join("docs")).unwrap().map(|page| page.unwrap().path());
    let pages = docs.filter(|path| path.extension().is_some_and(|extension| extension == "md"));
    let mut jobs = commands();
    jobs.retain(|command| flags(command).iter().any(|flag| flag == "--dry-run"));
    let mut planned = 0;
    for path in pages.chain([Path::new(ROOT).join("README.md")]) {
        let page = fs::read_to_string(&path).unwrap().replace("\\\n", "");
        for line in blocks(&page, &["sh", "console"]).into_iter().flat_map(str::lines) {
            let words = shlex::split(line).unwrap_or_default();
            let starts = |pair: &[String]| pair[0] == "rankwire" && jobs.contains(&pair[1]);
            let Some(at) = words.windows(2).position(starts) else { continue };
            let is_shells = |word: &str| word.starts_with(['|', '<', '>', '&']) || word == "2>&1";
            let mut plan = scene.rankwire(&format!("{} --dry-run", words[at + 1]));
            let ended = plan.args(words[at + 2..].iter().take_while(|w| !is_shells(w))).finish();
            assert_eq!(ended.status, Some(0), "{}: {line}\n{}", path.display(), ended.err);
            planned += 1;
        }
    }
    assert!(planned > 10, "only {planned} samples were found");
}

#[test]
fn the_manuals_config_is_read() {
    let scene = Scene::new();
    let [config] = blocks(CLUSTERS, &["toml"])[..] else { panic!("expected one config") };
    scene.write("cluster.toml", config);
    let plan = scene.rankwire("check --dry-run --config cluster.toml").finish().expect(0).out;
    assert!(blocks(CLUSTERS, &["text"]).contains(&&*plan), "{plan}");
}

#[test]
fn the_manual_names_every_flag_of_a_job_and_every_config_key() {
    let names = [flags("run"), config_keys()].concat();
    assert!(["--hosts", "ssh.cache"].iter().all(|name| names.iter().any(|known| known == name)));
    for name in names {
        assert!(CLUSTERS.contains(&format!("`{name}")), "docs/clusters.md lacks {name}");
    }
}

#[test]
fn a_rank_gets_the_promised_variables() {
    let scene = furnished();
    let mut run = Command::new(RANKWIRE);
    run.args(["run", "-n1", "--ship", "hosts", "--trace", "t", "/usr/bin/env"]).env_clear();
    let ended = run.current_dir(scene.path("")).env("HOME", scene.path("")).finish().expect(0);
    let lines = ended.sorted_lines();
    let names = lines.iter().filter_map(|line| line.strip_prefix("RANKWIRE_")?.split('=').next());
    let names: Vec<_> = names.collect();
    let promised = "CONTROL HOST LOCAL_RANK LOCAL_SIZE RANK RESTARTS SHIPPED SIZE TRACEPARENT";
    assert_eq!(names.join(" "), promised);
}

#[test]
fn the_manual_lists_exactly_the_variables_that_the_code_names() {
    let names = |paths: &str| {
        let list = format!("cd '{ROOT}' && grep -rohE 'RANKWIRE_[A-Z][A-Z_]*' {paths} | sort -u");
        Scene::new().bash(&list).finish().expect(0).out
    };
    let promised = names("docs/clusters.md");
    assert!(promised.contains("RANKWIRE_RANK"));
    assert_eq!(names("{runtime,collectives,workloads,deploy}/src"), promised);
}

#[test]
fn bash_completes_commands_flags_and_values() {
    let complete = |words: &str| {
        let script = format!(
            r#"source <("$0" completions bash)
            COMP_WORDS=(rankwire {words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _rankwire rankwire "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo "${{COMPREPLY[@]}}""#
        );
        Scene::new().bash(&script).finish().expect(0).out
    };
    assert_eq!(complete("s"), "sort stencil\n");
    assert_eq!(complete("sort --mem"), "--memory\n");
    assert_eq!(complete("run --transport ''"), "auto quic\n");
    assert_eq!(complete("a"), "\n");
}
