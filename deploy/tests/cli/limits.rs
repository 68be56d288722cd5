//! A job that meets a limit of its user's, or a closed stream, says so.

use crate::scene::{Ended, Launch, Scene};

/// The job has either fitted, or has named the limit.
#[track_caller]
pub fn fits_or_names(ended: Ended, flag: &str, limit: usize) -> bool {
    let Ended { status, out, err, .. } = ended;
    let is_named = status != Some(0) && err.contains(&format!("`ulimit {flag}`"));
    let fits = status == Some(0) && out.lines().count() == 5;
    assert!(
        (fits || is_named) && !err.contains("panicked"),
        "ulimit {flag} {limit}: {status:?} {err}"
    );
    fits
}

#[test]
fn too_few_open_files_are_named_wherever_they_run_out() {
    let scene = Scene::new();
    let fits = (5..=40).chain([200]).map(|limit| {
        let script = format!(r#"ulimit -n {limit}; exec "$0" sort -n 3 --generate 5"#);
        fits_or_names(scene.bash(&script).finish(), "-n", limit)
    });
    assert!(matches!(Vec::from_iter(fits)[..], [false, .., true]));
}

#[test]
fn a_closed_standard_output_is_an_error_for_whatever_prints() {
    for words in ["run -n 2 echo hi", "run --dry-run true", "completions bash", "sort --generate 3"]
    {
        let ended = Scene::new().bash(&format!(r#""$0" {words} >&-"#)).finish().expect(1);
        ended.says("rankwire: ").says("standard output is closed");
    }
}
