//! The limit on processes, which counts all of a user's and does not bind root.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use crate::limits::fits_or_names;
use crate::scene::{Launch, RANKWIRE};

#[test]
#[ignore = "needs root; run .ci/lab"]
fn too_few_processes_are_named_wherever_they_run_out() {
    // The build's own folder may be closed to other users.
    let folder = tempfile::tempdir_in("/var/tmp").unwrap();
    fs::set_permissions(&folder, fs::Permissions::from_mode(0o777)).unwrap();
    Command::new("cp").arg(RANKWIRE).arg(folder.path()).finish().expect(0);
    let fits = (1..=32).chain([200]).map(|limit| {
        // A user who has no other process.
        let user = 1_000_000 + 256 * (std::process::id() % 4096) + limit as u32;
        let script = format!("ulimit -u {limit}; exec ./rankwire sort -n 3 --generate 5");
        let mut run = Command::new("bash");
        run.args(["-c", &script])
            .current_dir(&folder)
            .env("HOME", folder.path())
            .uid(user)
            .gid(user);
        fits_or_names(run.finish(), "-u", limit)
    });
    assert!(matches!(Vec::from_iter(fits)[..], [false, .., true]));
}
