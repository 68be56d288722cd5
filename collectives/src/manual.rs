//! Runs the manual's code samples as doctests. The pages are reached through links, which
//! packaging turns into copies.

#[doc = include_str!("../README.md")]
mod readme {}

// Its `#[test]` is marked `ignore` because it needs the sample before it. `.ci/install` runs it.
#[doc = include_str!("../docs/tutorial.md")]
mod tutorial {}

#[doc = include_str!("../docs/from-mpi.md")]
mod from_mpi {}

#[doc = include_str!("../docs/failures.md")]
mod failures {}

#[doc = include_str!("../docs/embedding.md")]
mod embedding {}

#[doc = include_str!("../docs/services.md")]
mod services {}

#[doc = include_str!("../docs/actors.md")]
mod actors {}

#[doc = include_str!("../docs/tracing.md")]
mod tracing {}

#[doc = include_str!("../docs/blocking.md")]
mod blocking {}

#[doc = include_str!("../docs/graphs.md")]
mod graphs {}

#[doc = include_str!("../docs/sums.md")]
mod sums {}

#[doc = include_str!("../docs/types.md")]
mod types {}
