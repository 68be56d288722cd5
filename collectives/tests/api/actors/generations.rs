//! Actors belong to one generation, which drains before it finishes.

use std::time::Duration;

use rankwire::{Config, Error, Generation, Member};

use super::{Gated, until_queued};
use crate::assert_says;
use crate::service::{SECRET, rendezvous};

async fn two_members() -> [(Member, Generation); 2] {
    let addresses = [rendezvous(), rendezvous()];
    let [mut one, mut other] =
        [0, 1].map(|number| Member::new(Config::member(number, addresses, SECRET)).unwrap());
    let (first, second) = tokio::try_join!(one.next(), other.next()).unwrap();
    [(one, first), (other, second)]
}

#[tokio::test]
async fn an_address_that_is_kept_fails_by_name_when_nothing_else_is_left_of_its_job() {
    let mut member = Member::new(Config::member(0, [rendezvous()], SECRET)).unwrap();
    let generation = member.next().await.unwrap();
    let address = generation.comm.local_mailbox::<u32, usize>(1).unwrap().own_address();
    generation.finish().await.unwrap();
    member.leave().await.unwrap();
    assert_says(&address.tell(&1).await.unwrap_err(), &["tell", "generation 0, which has ended"]);
}

#[tokio::test]
async fn a_generation_that_ends_handles_what_it_has_accepted_and_then_its_addresses_fail_by_name() {
    for leaves in [false, true] {
        let [(server, mut served), (mut client, mut old)] = two_members().await;
        let (mailbox, unused) =
            tokio::try_join!(served.comm.mailbox(8), old.comm.mailbox(8)).unwrap();
        let ((actor, gate), address) = (Gated::new(), unused.address(0));
        let (actor, archived) = (mailbox.spawn(actor), old.comm.value(&address).unwrap());
        drop(unused);
        address.tell(&1).await.unwrap();
        let asks = [2, 3].map(|number| address.ask(&number));
        address.tell(&4).await.unwrap();
        until_queued(&address, 3).await.unwrap();

        let ending = async {
            if leaves {
                return server.leave().await.map(|()| None);
            }
            served.finish().await.map(|()| Some(server))
        };
        let asking = async {
            // The gate opens only once the finish has stopped the mailbox.
            let refused = || address.ask_within(Duration::ZERO, &0);
            while !matches!(refused().await, Err(Error::Finished { .. })) {
                tokio::time::sleep(Duration::from_millis(1)).await;
            }
            gate.add_permits(1000);
            for (count, ask) in (2..).zip(asks) {
                assert_eq!(*ask.await?, count);
            }
            old.finish().await
        };
        let (_server, ()) = tokio::try_join!(ending, asking).unwrap();
        assert_eq!(actor.join().await.unwrap().handled, [1, 2, 3, 4]);

        let next = client.next().await.unwrap();
        for error in
            [address.ask(&5).await.unwrap_err(), next.comm.resolve(&*archived).unwrap_err()]
        {
            assert!(matches!(error, Error::Closed { .. }), "{error}");
            assert_says(&error, &["generation 0, which has ended"]);
        }
    }
}
