//! What holds for every workload as a collective.

use rankwire::{BoxError, Comm, Error, Local};
use rankwire_workloads::bench::{self, Operation};
use rankwire_workloads::matrix::{self, Wanted};
use rankwire_workloads::sort::{self, Sort};
use rankwire_workloads::stencil::{self, Cells, Overflow};
use rankwire_workloads::table::Input;

const WORKLOADS: [&str; 5] = ["sort", "stencil", "generated", "table", "bench"];

/// Runs a workload with one of two settings.
async fn run(workload: &str, comm: &mut Comm, is_other: bool) -> Result<(), BoxError> {
    let (more, folder) = (u64::from(is_other), tempfile::tempdir()?);
    match workload {
        "sort" => {
            let output = sort::Output::file(folder.path().join("{rank}"));
            Sort::new().reverse(is_other).run(comm, Vec::new(), output).await?;
        }
        "stencil" => stencil::advance(comm, &mut [1, 2, 3], 1 + more, Overflow::Wrap).await?,
        "generated" => drop(matrix::of_generated(comm, 4, 4 + more, Wanted::Both).await?),
        "table" => {
            let wanted = if is_other { Wanted::RowMax } else { Wanted::Both };
            matrix::of_table(comm, Input::stream("m", &b"1 2\n"[..]), wanted).await?;
        }
        _ => _ = bench::measure(comm, Operation::Bcast, 8 + more as usize).await?,
    }
    Ok(())
}

fn cause(error: &BoxError) -> Option<Error> {
    error.source()?.downcast_ref().cloned()
}

#[test]
fn ranks_that_differ_in_their_settings_get_an_error() {
    for workload in WORKLOADS {
        let job = Local::new(2).run(async |mut world| {
            let is_other = world.rank() == 1;
            run(workload, &mut world, is_other).await
        });
        let error = job.unwrap_err().to_string();
        assert!(
            error.contains("collective 1 on world") && error.contains("key"),
            "{workload}: {error}"
        );
    }
}

#[test]
fn the_loss_of_a_rank_is_the_source_of_the_error() {
    for workload in WORKLOADS {
        let results = Local::new(2).run_each(async |mut world| match world.rank() {
            0 => Ok(cause(&run(workload, &mut world, false).await.unwrap_err())),
            _ => Err("gone".into()),
        });
        let rank = results[0].as_ref().unwrap().as_ref().and_then(Error::rank);
        assert_eq!(rank, Some(1), "{workload}: {results:?}");
    }
}

#[test]
fn cells_that_are_dealt_out_already_stay_where_they_are() {
    let parts = [&[1][..], &[], &[2, 3, 4]];
    let kept = Local::new(3).run(async |mut world| {
        let mine = Cells::copy_of(parts[world.rank()])?;
        Ok(stencil::scatter(&mut world, Some(mine)).await?.to_vec())
    });
    assert_eq!(kept.unwrap(), parts);
}
