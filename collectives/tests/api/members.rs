//! Services whose members come and go, over the real network.

use std::net::SocketAddr;
use std::time::Duration;

use rankwire::{Config, Error, Generation, Member, Transport, op::Sum};

use crate::service::{SECRET, rendezvous};
use crate::{LINKS, assert_says};

struct Service {
    addresses: Vec<SocketAddr>,
    link: Transport,
}

impl Service {
    fn new(size: usize, link: Transport) -> Self {
        Self { addresses: (0..size).map(|_| rendezvous()).collect(), link }
    }

    fn config(&self, number: usize, listed: usize) -> Config {
        Config::member(number, &self.addresses[..listed], SECRET).transport(self.link)
    }

    fn start(&self, number: usize, listed: usize) -> Member {
        Member::new(self.config(number, listed)).unwrap()
    }
}

/// Takes generations until one `is_wanted`.
async fn until(member: &mut Member, is_wanted: impl Fn(&Generation) -> bool) -> Generation {
    loop {
        let next = tokio::time::timeout(Duration::from_secs(120), member.next());
        let generation = next.await.expect("a generation comes").unwrap();
        if is_wanted(&generation) {
            return generation;
        }
    }
}

/// Waits until all are in one generation, checks that it works, and gives the member numbers of its new ranks.
async fn meet(members: &mut [Member]) -> Vec<usize> {
    let numbers = Vec::from_iter(members.iter().map(Member::number));
    let mut generations = Vec::new();
    for member in members {
        generations.push(until(member, |generation| generation.members == numbers).await);
    }
    let sum = |it: &mut Generation| it.comm.allreduce_one(it.members[it.comm.rank()], Sum);
    for sum in Vec::from_iter(generations.iter_mut().map(sum)) {
        assert_eq!(sum.await.unwrap(), numbers.iter().sum::<usize>());
    }
    let first = &generations[0];
    assert!(generations.iter().all(|it| (it.number, &it.new) == (first.number, &first.new)));
    first.new.iter().map(|&rank| numbers[rank]).collect()
}

async fn leave(members: Vec<Member>) {
    for left in Vec::from_iter(members.into_iter().map(|member| tokio::spawn(member.leave()))) {
        left.await.unwrap().unwrap();
    }
}

#[tokio::test]
async fn each_member_leaves_and_comes_back_also_when_only_one_stays() {
    for (size, link) in [2, 3].into_iter().zip(LINKS) {
        let service = Service::new(size, link);
        let mut members = Vec::from_iter((0..size).map(|number| service.start(number, size)));
        assert_eq!(meet(&mut members).await, Vec::from_iter(0..size));
        for number in 0..size {
            let left = tokio::spawn(members.remove(number).leave());
            assert!(meet(&mut members).await.is_empty());
            left.await.unwrap().unwrap();
            members.insert(number, service.start(number, size));
            assert_eq!(meet(&mut members).await, [number]);
        }
        leave(members).await;
    }
}

#[tokio::test]
async fn a_member_that_crashed_is_replaced_and_one_with_a_longer_list_is_added() {
    for link in LINKS {
        let service = Service::new(4, link);
        let mut members = Vec::from_iter((0..3).map(|number| service.start(number, 3)));
        meet(&mut members).await;
        drop(members.remove(0));
        assert!(meet(&mut members).await.is_empty());
        for (number, listed) in [(0, 3), (3, 4)] {
            members.insert(number, service.start(number, listed));
            assert_eq!(meet(&mut members).await, [number]);
        }
        leave(members).await;
    }
}

#[tokio::test]
async fn a_member_that_retires_hands_its_state_on_and_the_old_generation_works_meanwhile() {
    let service = Service::new(2, Transport::Auto);
    let [mut stays, mut goes] = [0, 1].map(|number| service.start(number, 2));
    let old = [stays.next().await.unwrap(), goes.next().await.unwrap()];
    goes.retire();
    let new = [stays.next().await.unwrap(), goes.next().await.unwrap()];
    assert_eq!((new[0].number, &new[0].retiring, &new[0].new), (1, &vec![1], &vec![]));
    for [stays, goes] in [&new, &old] {
        goes.comm.send(0, 0, [goes.number]).await.unwrap();
        assert_eq!(
            stays.comm.recv::<rankwire::Buffer<u64>>(1, 0).await.unwrap().data[0],
            stays.number
        );
    }
    let lease = new[1].lease.clone();
    for finished in old.map(|generation| tokio::spawn(generation.finish())) {
        finished.await.unwrap().unwrap();
    }
    drop(new);
    leave(vec![stays, goes]).await;
    assert!(!lease.is_held());
}

#[tokio::test]
async fn a_message_that_is_lost_with_a_dropped_generation_fails_the_leave() {
    let service = Service::new(2, Transport::Auto);
    let [mut first, mut second] = [0, 1].map(|number| service.start(number, 2));
    let (receiver, sender) = (first.next().await.unwrap(), second.next().await.unwrap());
    sender.comm.send(0, 7, [1_u8]).await.unwrap();
    drop(receiver);
    let finished = tokio::spawn(sender.finish());
    first.next().await.unwrap();
    finished.await.unwrap().unwrap();
    let (first, second) = tokio::join!(first.leave(), second.leave());
    assert_says(&first.unwrap_err(), &["never received 1 message", "tag 7"]);
    second.unwrap();
}

#[tokio::test]
async fn newcomers_wait_while_old_generations_are_held() {
    let service = Service::new(5, Transport::Auto);
    let mut members = vec![service.start(0, 1)];
    let mut held = vec![members[0].next().await.unwrap()];
    for number in 1..4 {
        members.push(service.start(number, number + 1));
        held.push(members[0].next().await.unwrap());
    }
    let mut late = service.start(4, 5);
    // Not a wait for anything: nothing must happen meanwhile.
    assert!(tokio::time::timeout(Duration::from_millis(500), members[0].next()).await.is_err());
    drop(held);
    for member in &mut members[1..] {
        until(member, |generation| generation.number == 3).await;
    }
    assert_eq!(late.next().await.unwrap().members, [0, 1, 2, 3, 4]);
}

#[tokio::test]
async fn one_of_two_cannot_go_on_after_a_crash() {
    let service = Service::new(2, Transport::Quic);
    let [mut first, mut second] = [0, 1].map(|number| service.start(number, 2));
    let (lease, _) = (first.next().await.unwrap().lease, second.next().await.unwrap());
    drop(second);
    let error = first.next().await.unwrap_err();
    assert!(matches!(error, Error::LeftOut { .. }) && !lease.is_held(), "{error}");
    assert_says(&error, &["member 0 is no longer in the service"]);
}

#[tokio::test]
async fn a_member_that_cannot_join_says_why() {
    let service = Service::new(3, Transport::Auto);
    let error = async |config| Member::new(config).unwrap().next().await.unwrap_err();
    let alone = service.config(1, 3).join_timeout(Duration::from_millis(300));
    assert_says(&error(alone).await, &["a cold start needs every member", "member 2 (127."]);
    assert_says(&error(service.config(3, 3)).await, &["no member 3 in a list of 3"]);

    let mut members = [0, 1].map(|number| service.start(number, 2));
    meet(&mut members).await;
    let stranger = Config::member(2, &service.addresses, "another secret, as long");
    assert_says(&error(stranger).await, &["member 2 cannot join", "secret"]);
    leave(members.into()).await;
}

#[tokio::test]
async fn a_process_that_was_started_alone_has_one_generation() {
    let mut member = Member::new(Config::from_env().unwrap()).unwrap();
    let generation = member.next().await.unwrap();
    assert!(generation.members == [0] && generation.lease.is_held());
    member.leave().await.unwrap();
}
