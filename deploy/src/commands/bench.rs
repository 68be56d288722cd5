//! `rankwire bench`: times one operation at each of several sizes.

use std::io::Write;
use std::process::ExitCode;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use rankwire::{Algorithm, BoxError, Comm};
use rankwire_runtime::settings::parse_size;
use rankwire_workloads::bench::{self, Operation};
use serde::{Deserialize, Serialize};

use super::builtin::{self, Builtin, Rank, Setup};
use crate::parsed::Parsed;

const EXAMPLES: &str = "\
Examples:
  rankwire bench -n 2 pingpong 8
  rankwire bench --config cluster.toml bcast 64KiB 4MiB --algorithm binomial --json";

#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    #[command(flatten)]
    options: Options,
    #[command(flatten)]
    job: crate::job::Flags,
}

#[derive(clap::Args, Serialize, Deserialize)]
#[group(skip)]
pub struct Options {
    /// This operation is timed
    ///
    /// pingpong sends a buffer from rank 0 to rank 1 and back, and reports half of the round trip.
    /// pingpong-value does so with an rkyv value, which is serialised and validated, and
    /// pingpong-slice with blocking calls, which copy between the program's own arrays.
    ///
    /// stream sends 16 buffers from rank 0 to rank 1 before it waits for an answer, and reports the
    /// time for each buffer.
    ///
    /// copy sends nothing. Each rank copies one array into another, as a baseline.
    ///
    /// The others are the collectives of those names. Reductions sum f64 values, except that
    /// allreduce-f32 sums f32 values.
    #[arg(value_name = "OP", value_parser = operations())]
    operation: Parsed<Operation>,
    /// The operation is timed at each of these sizes, such as 8, 64KiB or 4MiB
    ///
    /// Units are powers of 1024. A size is that of the message. For scatter, gather, allgather,
    /// alltoallv and reduce_scatter, it is that of one rank's block.
    #[arg(value_name = "BYTES", required = true, value_parser = parse_size)]
    sizes: Vec<u64>,
    /// Use this algorithm for the collective; auto lets Rankwire choose
    #[arg(long, value_name = "NAME", default_value = "auto", value_parser = algorithms())]
    algorithm: Parsed<Algorithm>,
    /// Print one JSON object per size, with the keys op, ranks, bytes and us (microseconds)
    #[arg(long)]
    json: bool,
}

fn operations() -> impl TypedValueParser<Value = Parsed<Operation>> {
    PossibleValuesParser::new(Operation::ALL.iter().map(|operation| operation.name()))
        .try_map(|name| name.parse::<Parsed<Operation>>())
}

fn algorithms() -> impl TypedValueParser<Value = Parsed<Algorithm>> {
    PossibleValuesParser::new(Algorithm::names()).try_map(|name| name.parse::<Parsed<Algorithm>>())
}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let (operation, algorithm) = (self.options.operation.value, self.options.algorithm.value);
        let collective = operation.name().trim_end_matches("-f32");
        if !algorithm.applies_to(collective) {
            let applies =
                |name: &&str| name.parse::<Algorithm>().is_ok_and(|it| it.applies_to(collective));
            let names = Vec::from_iter(Algorithm::names().filter(applies)).join(", ");
            return Err(crate::Usage(format!(
                "{operation} has no {algorithm} algorithm; it has {names}"
            ))
            .into());
        }
        builtin::run(&self.options, &self.job, [], |_| Ok(Setup::new(())))
    }
}

impl Builtin for Options {
    const NAME: &str = "bench";
    type Routes = ();

    async fn work(&self, mut world: Comm, mut rank: Rank<()>) -> Result<(), BoxError> {
        world.set_algorithm(self.algorithm.value);
        for &bytes in &self.sizes {
            let bytes = usize::try_from(bytes)?;
            let us = bench::measure(&mut world, self.operation.value, bytes).await?.microseconds();
            rank.output.write_all(self.line(world.size(), bytes, us).as_bytes())?;
        }
        Ok(rank.output.flush()?)
    }
}

impl Options {
    fn line(&self, ranks: usize, bytes: usize, us: f64) -> String {
        let op = self.operation.value;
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
