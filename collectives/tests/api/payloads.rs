//! Buffers and archives.

use rankwire::{Buffer, Error, Raw, Transport, Value};
use rkyv::{Archive, Deserialize, Serialize};

use crate::{assert_says, local, on_both_links};

#[derive(Archive, Serialize, Deserialize, Debug, PartialEq)]
struct Book {
    pages: Vec<String>,
}

#[derive(Archive, Serialize)]
struct Ledger {
    pages: Vec<String>,
}

#[derive(Archive, Serialize)]
#[rkyv(serialize_bounds(__S: rkyv::ser::Writer + rkyv::ser::Allocator, __S::Error: rkyv::rancor::Source))]
#[rkyv(bytecheck(bounds(__C: rkyv::validation::ArchiveContext, __C::Error: rkyv::rancor::Source)))]
struct Nest(#[rkyv(omit_bounds)] Option<Box<Nest>>);

#[test]
fn slicing_shares_and_into_mut_copies_only_what_is_shared() {
    let numbers: Vec<u32> = (0..10).collect();
    let (address, buffer) = (numbers.as_ptr(), Buffer::from(numbers));
    let parts = buffer.split_even(4);
    assert_eq!(parts.iter().map(|part| part.len()).collect::<Vec<_>>(), [2, 3, 2, 3]);
    assert_eq!((parts[1].as_ptr(), &*buffer.slice(8..)), (address.wrapping_add(2), &[8, 9][..]));
    let mut copy = buffer.clone().into_mut();
    copy[0] = 99;
    assert_eq!(buffer[0], 0);
    drop(parts);
    assert_eq!(buffer.into_mut().as_ptr(), address);
}

#[test]
fn an_element_aligned_to_a_cache_line_arrives_aligned() {
    #[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
    #[repr(C, align(64))]
    struct Line([u64; 8]);
    on_both_links(2, async |mut world| {
        for len in [0, 1, 3, 1000] {
            let sum =
                rankwire::op::from_fn(|left: Line, right: Line| Line([left.0[7] + right.0[7]; 8]));
            assert_eq!(
                world
                    .allreduce(vec![Line([2; 8]); len], sum)
                    .await?
                    .iter()
                    .map(|line| line.0[0])
                    .sum::<u64>(),
                4 * len as u64
            );
        }
        Ok(())
    });
}

#[test]
fn a_large_value_needs_no_size_and_a_wrong_type_leaves_it_in_place() {
    on_both_links(2, async |mut world| {
        let book = Book { pages: vec!["word ".repeat(2000); 1000] };
        let early = (world.rank() == 1).then(|| world.recv::<Value<Book>>(0, 1));
        world.barrier().await?;
        let Some(early) = early else {
            let value = world.value(&book)?;
            world.send(1, 1, &value).await?;
            return Ok(world.send(1, 2, value).await?);
        };
        assert_eq!(early.await?.data.pages[999].len(), 10_000);
        let Err(error @ Error::WrongType { .. }) = world.recv::<Value<Ledger>>(0, 2).await else {
            panic!("a book passed for a ledger")
        };
        assert_says(
            &error,
            &["from rank 0", "tag 2", "Value<api::payloads::Book>", "Value<api::payloads::Ledger>"],
        );
        assert!(world.recv::<Value<Book>>(0, 2).await?.data.deserialize()? == book);
        Ok(())
    });
}

#[test]
fn a_double_is_not_received_as_a_long() {
    on_both_links(2, async |world| {
        let posted_first = world.recv::<Buffer<i64>>(1 - world.rank(), 0);
        world.send(1 - world.rank(), 0, [1.0_f64]).await?;
        assert_says(&posted_first.await.unwrap_err(), &["holds f64, not i64"]);
        assert!(world.recv::<Raw>(1 - world.rank(), 0).await?.data.is::<Buffer<f64>>());
        Ok(())
    });
}

#[test]
fn a_usize_keeps_all_its_bits() {
    on_both_links(2, async |mut world| {
        let sent = (5_000_000_000_usize, isize::MIN, vec![usize::MAX]);
        assert_eq!(world.bcast(0, Some(world.value(&sent)?)).await?.deserialize()?, sent);
        Ok(())
    });
}

#[test]
fn a_value_may_exceed_two_gibibytes() {
    let mut bytes = vec![0_u8; (1 << 31) + 5];
    bytes[1 << 31] = 7;
    let job = local(1, Transport::Auto).run(async |world| Ok(world.value(&bytes)?[1 << 31]));
    assert_eq!(job.unwrap(), [7]);
}

#[test]
fn a_new_buffer_holds_zeroes_whatever_was_there() {
    on_both_links(2, async |world| {
        for len in [3, 1000, 5000, 1 << 20] {
            drop(world.buffer_from_fn(len, |_| u32::MAX));
            assert!(world.buffer::<u32>(len - 1).iter().all(|&element| element == 0));
        }
        Ok(())
    });
}

#[test]
fn an_archive_that_nests_too_deep_is_refused() {
    let job = local(1, Transport::Auto).limits(|limits| limits.max_depth = 20);
    let received = job.run(async |world| {
        let mut results = Vec::new();
        for depth in [10, 30] {
            world
                .send(
                    0,
                    0,
                    world.value(
                        &(0..depth).fold(Nest(None), |inner, _| Nest(Some(Box::new(inner)))),
                    )?,
                )
                .await?;
            results.push(world.recv::<Value<Nest>>(0, 0).await.map(drop));
        }
        Ok(results)
    });
    let [Ok(()), Err(error)] = &received.unwrap()[0][..] else {
        panic!("only the deep one should fail")
    };
    assert_says(error, &["deeper than the limit of 20"]);
}

#[test]
fn a_tiny_archive_stays_where_it_was_validated() {
    on_both_links(1, async |world| {
        let value = world.value(&7_u32)?;
        let before = std::ptr::from_ref(&*value);
        assert_eq!(std::ptr::from_ref(&**Box::new(value)), before);
        Ok(())
    });
}

#[test]
fn a_raw_message_keeps_its_type_s_name_through_relays() {
    on_both_links(4, async |mut world| {
        world.send(world.rank(), 0, [1.5_f32]).await?;
        let raw = world.recv::<Raw>(world.rank(), 0).await?.data;
        world.set_algorithm(rankwire::Algorithm::Binomial);
        let raw = world.bcast(0, (world.rank() == 0).then_some(raw)).await?;
        assert_says(&raw.cast::<Buffer<u32>>().unwrap_err(), &["holds f32, not u32"]);
        Ok(())
    });
}
