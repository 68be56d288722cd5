//! Measures Rankwire's actors beside tonic's unary calls. The method is in docs/actors.md.
//!
//! This process is the client. It starts itself again as each server, and the contestants take turns.

mod actors;
mod grpc;
mod load;

use std::process::{Child, Command, Stdio};

use load::Figures;
use rankwire::{BoxError, Transport};

type Result<T> = std::result::Result<T, BoxError>;

const ROUNDS: usize = 5;

/// Each one's name as an argument, and in the table.
const CONTESTANTS: [(&str, &str); 3] = [
    ("host", "Rankwire, shared memory"),
    ("quic", "Rankwire, QUIC"),
    ("tonic", "tonic, plain TCP"),
];

/// A server's process, which does not outlive this.
struct Server(Child);

impl Server {
    fn start(name: &str, argument: &str) -> Result<Self> {
        let mut command = Command::new(std::env::current_exe()?);
        command.args(["serve", name, argument]).stdin(Stdio::piped()).stdout(Stdio::piped());
        Ok(Self(command.spawn()?))
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// `None` for tonic.
fn transport(name: &str) -> Result<Option<Transport>> {
    match name {
        "host" => Ok(Some(Transport::Auto)),
        "quic" => Ok(Some(Transport::Quic)),
        "tonic" => Ok(None),
        _ => {
            Err(format!("{name:?} is no contestant; name host, quic or tonic, or none for all")
                .into())
        }
    }
}

async fn compare(only: &[&str]) -> Result<()> {
    only.iter().try_for_each(|name| transport(name).map(drop))?;
    let chosen = CONTESTANTS.iter().filter(|(name, _)| only.is_empty() || only.contains(name));
    let mut rows = Vec::from_iter(chosen.map(|contestant| (contestant, Vec::new())));
    for round in 1..=ROUNDS {
        for ((name, title), rounds) in &mut rows {
            let figures = match transport(name)? {
                Some(transport) => actors::measure(name, transport).await?,
                None => grpc::measure(name).await?,
            };
            eprintln!("round {round}, {title}: {figures}");
            rounds.push(figures);
        }
    }
    println!(
        "| | {} |\n|{}",
        Figures::TITLES.join(" | "),
        " --- |".repeat(Figures::TITLES.len() + 1)
    );
    for ((_, title), rounds) in rows {
        println!("| {title} | {} |", Figures::median(&rounds));
    }
    Ok(())
}

fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let arguments = Vec::from_iter(arguments.iter().map(String::as_str));
    tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
        match arguments[..] {
            ["serve", name, address] => match transport(name)? {
                Some(transport) => actors::serve(address, transport).await,
                None => grpc::serve(address).await,
            },
            _ => compare(&arguments).await,
        }
    })
}
