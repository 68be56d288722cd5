use rankwire::Local;
use rankwire_workloads::bench::{self, Error, Operation};

#[test]
fn every_operation_is_timed_and_delivers_the_right_data() {
    std::thread::scope(|scope| {
        for &operation in Operation::ALL {
            scope.spawn(move || {
                let times = Local::new(3).run(async |mut world| {
                    Ok(bench::measure(&mut world, operation, 1001).await?.microseconds())
                });
                let times = times.unwrap();
                assert!(times[0] > 0.0 && times == [times[0]; 3], "{operation}: {times:?}");
            });
        }
    });
}

#[test]
fn what_cannot_be_timed_is_refused() {
    let refused = Local::new(1).run(async |mut world| {
        let alone = bench::measure(&mut world, Operation::Stream, 8).await;
        let vast = bench::measure(&mut world, Operation::Gather, usize::MAX).await;
        Ok(matches!((alone, vast), (Err(Error::Alone { .. }), Err(Error::TooLarge { .. }))))
    });
    assert_eq!(refused.unwrap(), [true]);
}
