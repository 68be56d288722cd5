//! The examples, as real processes on both links.

use std::collections::VecDeque;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Once;

use crate::scene::{Ended, Launch, RANKWIRE, Scene};

/// The program of an example. `cargo test` builds examples only when no target is picked.
pub fn example(name: &str) -> PathBuf {
    static BUILD: Once = Once::new();
    BUILD.call_once(|| {
        let mut cargo = Command::new(env!("CARGO"));
        cargo.args(["build", "--quiet", "--workspace", "--examples"]);
        cargo.args((!cfg!(debug_assertions)).then_some("--release"));
        // Build scripts watch these, so passing on this test's own would rebuild them.
        for (name, _) in std::env::vars_os() {
            if ["CARGO_PKG_", "CARGO_MANIFEST_"]
                .iter()
                .any(|ours| name.as_encoded_bytes().starts_with(ours.as_bytes()))
            {
                cargo.env_remove(name);
            }
        }
        assert!(cargo.status().unwrap().success());
    });
    Path::new(RANKWIRE).with_file_name("examples").join(name)
}

fn on_both_links(flags: &str, name: &str, arguments: &[&str]) -> [Ended; 2] {
    let scene = Scene::new();
    ["auto", "quic"].map(|link| {
        let mut run = scene.rankwire(&format!("run --transport {link} {flags}"));
        run.arg(example(name)).args(arguments).finish().expect(0)
    })
}

#[test]
fn a_program_started_alone_is_a_job_of_one() {
    assert_eq!(
        Command::new(example("doubles")).finish().expect(0).out,
        "1000 numbers from 1 ranks, the last is 2497.5\n"
    );
}

#[test]
fn doubles_go_out_and_come_back() {
    for ended in on_both_links("-n 3", "doubles", &[]) {
        assert_eq!(ended.out, "1000 numbers from 3 ranks, the last is 2497.5\n");
    }
}

#[test]
fn the_tree_leaves_halves_of_halves() {
    let leaves = |ended: &Ended| -> Vec<String> {
        ended
            .sorted_lines()
            .iter()
            .filter_map(|line| Some(line.split_once(" holds ")?.1.to_owned()))
            .collect()
    };
    for ended in on_both_links("-n 4", "tree", &[]) {
        assert_eq!(leaves(&ended), ["[1, 2]", "[3, 4, 5]", "[6, 7]", "[8, 9, 10]"]);
        assert!(ended.out.contains("up: rank 2 -> rank 0: [6, 7, 8, 9, 10]\n"));
    }
    for ended in on_both_links("-n 6", "tree", &[]) {
        assert_eq!(leaves(&ended), ["[1]", "[2]", "[3]", "[4, 5]", "[6, 7]", "[8, 9, 10]"]);
    }
}

#[test]
fn seven_ranks_split_by_parity() {
    for ended in on_both_links("-n 7", "split", &[]) {
        assert_eq!(
            ended.sorted_lines(),
            ["color 0 has world ranks [0, 2, 4, 6]", "color 1 has world ranks [1, 3, 5]"]
        );
    }
}

#[test]
fn heat_crosses_the_edges_of_tiles() {
    for ended in on_both_links("-n 4", "heat", &[]) {
        assert_eq!(ended.out, "heat 1 with spread 10 on [2, 2] tiles\n");
    }
}

#[test]
fn the_conjugate_gradient_finds_the_known_surface() {
    for ended in on_both_links("-n 3", "conjugate_gradient", &[]) {
        assert_eq!(ended.out, "3 ranks solved for 9216 cells\n");
    }
}

#[test]
fn the_search_finds_the_distances_that_a_serial_one_does() {
    const VERTICES: usize = 100_000;
    let (mut distances, mut queue) = (vec![None; VERTICES], VecDeque::from([(0, 0)]));
    while let Some((vertex, distance)) = queue.pop_front() {
        if distances[vertex].is_none() {
            distances[vertex] = Some(distance);
            let shortcut = (vertex % 10 == 0).then_some(vertex * 7 + 13);
            let next = [vertex + 1, vertex + 2].into_iter().chain(shortcut);
            queue.extend(next.map(|next| (next % VERTICES, distance + 1)));
        }
    }
    let (farthest, steps) =
        (distances.iter().flatten().max().unwrap(), distances.iter().flatten().sum::<u64>());
    for ended in on_both_links("-n 7", "bfs", &[]) {
        assert_eq!(
            ended.out,
            format!("{VERTICES} vertices, at most {farthest} steps away and {steps} in all\n")
        );
    }
}

#[test]
fn the_sample_sort_sorts() {
    for ended in on_both_links("-n 5", "sample_sort", &[]) {
        assert_eq!(ended.sorted_lines().len(), 5);
    }
}

#[test]
fn a_computation_ends_although_two_ranks_are_killed() {
    for ended in on_both_links("-n 4 --keep-going", "survive", &["0", "2"]) {
        assert_eq!(ended.out, "9592 primes, counted in the end by ranks [1, 3]\n");
    }
}
