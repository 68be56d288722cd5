//! What the report of a stall says of actors.

use std::time::Duration;

use rankwire::{Buffer, Error, Transport};

use super::Journal;
use crate::{assert_says, local};

#[test]
fn a_report_gives_the_line_of_an_unanswered_ask_and_leaves_idle_actors_out() {
    const ASK_LINE: u32 = line!() + 6;
    let job = local(3, Transport::Auto).stall_timeout(Duration::from_secs(1));
    let job = job.run(async |mut world| {
        drop(world.mailbox(1).await?.spawn(Journal::default()));
        let unread = world.mailbox::<u8, u8>(1).await?;
        if world.rank() == 0 {
            unread.address(1).ask(&1).await?;
        }
        Ok(world.recv::<Buffer<u8>>(0, 7).await.map(drop)?)
    });
    let error = job.unwrap_err();
    assert!(matches!(error, Error::Stalled { .. }), "{error}");
    let ask = format!("rank 0: waiting for rank 1 in a call to an actor at {}:{ASK_LINE}", file!());
    assert_says(&error, &[&ask, "cycle: rank 0 -> rank 1 -> rank 0"]);
    let report = error.to_string();
    assert!(!report.contains("mailbox") && !report.contains("its actors"), "{report}");
}
