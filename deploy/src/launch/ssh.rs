//! The ssh command for a host, and what its failures mean.

use std::time::Duration;

use crate::job::{Host, Ssh};

/// The only text that a host's login shell sees. sh, csh and fish all read it alike.
pub const REMOTE: &str = r#"exec sh -c 'read -r s && eval "$(printf %b "$s")"'"#;

/// The launcher's own options. ssh keeps the first value that it is given for an option, so these
/// come after the user's.
pub fn defaults(join_timeout: Duration) -> Vec<String> {
    // A host that is down should be reported sooner than a slow login is abandoned.
    let connect = (join_timeout.as_secs() / 4).clamp(5, 86_400);
    let options = [
        // Nobody could answer a prompt from eight logins at once.
        "BatchMode=yes",
        // An existing shared connection is used, but no other ssh may come to depend on this job's
        // connection.
        "ControlMaster=no",
        "RemoteCommand=none",
        &format!("ConnectTimeout={connect}"),
    ];
    // A terminal would mangle the bytes.
    ["-T"].into_iter().chain(options.iter().flat_map(|o| ["-o", o])).map(str::to_owned).collect()
}

/// The user's part of the command, ending with the host.
pub fn login_words(ssh: &Ssh, host: &Host) -> Vec<String> {
    let mut words = if ssh.command.is_empty() { vec!["ssh".into()] } else { ssh.command.clone() };
    words.extend(host.options.user.iter().flat_map(|user| ["-l".into(), user.clone()]));
    words.extend(host.options.port.iter().flat_map(|port| ["-p".into(), port.to_string()]));
    words.extend(ssh.options.iter().cloned());
    words.push(host.name.clone());
    words
}

/// [`login_words`] as the user would type them.
pub fn login_line(ssh: &Ssh, host: &Host) -> String {
    shlex::try_join(login_words(ssh, host).iter().map(String::as_str)).unwrap_or_default()
}

/// The bootstrap script as the one line that [`REMOTE`] reads.
pub fn script() -> String {
    let lines = include_str!("bootstrap.sh").lines().map(str::trim);
    let code = lines.filter(|line| !line.is_empty() && !line.starts_with('#'));
    code.map(|line| line.replace('\\', r"\\") + r"\n").collect()
}

/// How far a login got.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stage {
    Login,
    Store,
    Run,
}

/// Returns whether a line is ssh's own message that the connection has closed, which gives no
/// reason.
fn tells_of_closing(line: &str) -> bool {
    let signs = [
        "_exchange_identification",
        "banner exchange: ",
        "Connection closed by",
        "Connection reset by",
    ];
    signs.iter().any(|sign| line.contains(sign))
}

/// The lines that may give a reason for a failed login. Those that ssh also prints in a good one are left out.
fn reasons(stderr: &str) -> impl DoubleEndedIterator<Item = &str> {
    let routine =
        ["Warning: ", "** ", "debug1: ", "debug2: ", "debug3: ", "OpenSSH_", "Authenticated to "];
    let lines = stderr.lines().map(str::trim).filter(|line| !line.is_empty());
    lines.filter(move |line| {
        !tells_of_closing(line) && !routine.iter().any(|it| line.starts_with(it))
    })
}

/// Returns whether sshd refused the login only because too many were in progress.
///
/// From OpenSSH 9.5 on, ssh then says only that the connection closed. A real refusal ends the same
/// way, but first gives a reason in words that each site chooses. Retrying a real refusal could
/// lock the account.
pub fn was_throttled(stderr: &str) -> bool {
    stderr.contains("MaxStartups")
        || stderr.lines().any(tells_of_closing) && reasons(stderr).next().is_none()
}

/// Whether a name did not resolve, here or on a jump host.
pub fn is_unresolved(stderr: &str) -> bool {
    let signs = ["Could not resolve", "Name or service not known", "failure in name resolution"];
    signs.iter().any(|sign| stderr.contains(sign))
}

/// Says what went wrong and what to do, from what ssh and the host wrote.
pub fn explain(stage: Stage, login: &str, stderr: &str) -> String {
    let has = |signs: &[&str]| signs.iter().any(|sign| stderr.contains(sign));
    let remedy = match stage {
        Stage::Login if has(&["IDENTIFICATION HAS CHANGED"]) => {
            "Its host key has changed. If that is expected, remove the old one: ssh-keygen -R"
                .into()
        }
        Stage::Login if has(&["Host key verification failed"]) => {
            format!("Its host key is unknown. Check and accept it once: {login} true")
        }
        Stage::Login if has(&["Permission denied", "authentication failures"]) => {
            "Check the user name, load your key with ssh-add, or install it with ssh-copy-id".into()
        }
        Stage::Login if is_unresolved(stderr) => {
            "Check the name's spelling, or give the host's address".into()
        }
        Stage::Login if has(&["refused", "timed out", "No route", "unreachable"]) => {
            "Is the host up, with sshd on that port?".into()
        }
        Stage::Login => format!("This must work with no prompt: {login} sh -c true"),
        Stage::Store => "Choose a folder of your own with room in it: --cache DIR".into(),
        Stage::Run if has(&["Permission denied"]) => {
            "Is that file system mounted noexec? Choose another: --cache DIR".into()
        }
        Stage::Run => format!(
            "The host may lack this build's C library. Build on the oldest host or for a musl \
             target, or {INSTALL}"
        ),
    };
    let what = match stage {
        Stage::Login => "cannot log in",
        Stage::Store => "cannot store rankwire",
        Stage::Run => "cannot run rankwire",
    };
    let last = last_words(stderr);
    match reasons(stderr).next_back().filter(|_| stage == Stage::Login && tells_of_closing(last)) {
        Some(reason) => format!("{what}: {}. {last}. {remedy}", reason.trim_end_matches('.')),
        None => format!("{what}: {last}. {remedy}"),
    }
}

/// The remedy for a host that cannot run the launcher's own binary.
pub const INSTALL: &str = "install rankwire there and name it as `installed` under [ssh]";

/// Returns the last line of `stderr`, since banners and warnings come before the error.
pub fn last_words(stderr: &str) -> &str {
    let last = stderr.lines().map(str::trim).rfind(|line| !line.is_empty());
    last.unwrap_or("the connection closed").trim_end_matches('.')
}
