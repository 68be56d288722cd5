//! `rankwire bench`: times one operation at each of several sizes.

use std::io::Write;
use std::process::ExitCode;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use rankwire::Algorithm;
use rankwire_workloads::bench::{self, Operation};

use super::builtin::{self, Rank, Setup};

#[derive(clap::Args)]
pub struct Args {
    /// What to time
    #[arg(value_name = "OP", value_parser = operations())]
    operation: Operation,
    /// Sizes such as 8, 64KiB or 4MiB: the message, or one rank's block of a scatter, gather,
    /// allgather or alltoallv
    #[arg(value_name = "BYTES", required = true, value_parser = size)]
    sizes: Vec<usize>,
    /// Force an algorithm: linear, binomial, chain, direct, ring, recursive-doubling or pairwise
    #[arg(long, value_name = "NAME", default_value = "auto")]
    algorithm: Algorithm,
    /// Print one JSON object per size, as the Open MPI peer does
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    job: crate::job::Flags,
}

fn operations() -> impl TypedValueParser<Value = Operation> {
    PossibleValuesParser::new(Operation::ALL.iter().map(|operation| operation.name()))
        .try_map(|name| name.parse::<Operation>())
}

fn size(text: &str) -> Result<usize, &'static str> {
    let bytes = parse_size::parse_size(text).ok().and_then(|bytes| bytes.try_into().ok());
    bytes.ok_or("a size is written like 8, 64KiB or 4MiB")
}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let (operation, algorithm) = (self.operation, self.algorithm);
        if !algorithm.applies_to(operation.name()) {
            return Err(crate::Usage(format!("{operation} has no {algorithm} algorithm")).into());
        }
        builtin::run(
            &self.job,
            |_| Ok(Setup::new(())),
            async |mut world, mut rank: Rank<()>| {
                world.set_algorithm(algorithm);
                for &bytes in &self.sizes {
                    let us = bench::measure(&mut world, operation, bytes).await?.microseconds();
                    rank.output.write_all(self.line(world.size(), bytes, us).as_bytes())?;
                }
                Ok(rank.output.flush()?)
            },
        )
    }

    fn line(&self, ranks: usize, bytes: usize, us: f64) -> String {
        let op = self.operation;
        if self.json {
            return format!(r#"{{"op":"{op}","ranks":{ranks},"bytes":{bytes},"us":{us:.3}}}"#)
                + "\n";
        }
        let rate = match op {
            Operation::Barrier => String::new(),
            _ => format!(" {:12.1} MB/s", bytes as f64 / us),
        };
        format!("{op}, -n {ranks}: {bytes:12} bytes {us:14.3} us{rate}\n")
    }
}
