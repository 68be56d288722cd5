//! Numbers, vectors and the types of other crates.

use std::collections::BTreeMap;
use std::net::IpAddr;

use half::{bf16, f16};
use ndarray::{Array, Array0, Array2, Array3, ArrayD, ArrayRef2, Axis, Ix2, IxDyn, s};
use num_complex::{Complex, Complex64};
use rankwire::op::{Located, Max, Min, MinLoc, Op, Product, Sum};
use rankwire::{
    Algorithm, ArrayBuffer, Buffer, Comm, Element, Error, Raw, Result, Serialized, Transport, Value,
};
use serde::{Deserialize, Serialize};

use crate::{assert_says, local, on_both_links};

#[test]
fn a_number_goes_wherever_a_buffer_does() {
    on_both_links(3, async |mut world| {
        let rank = world.rank();
        for algorithm in [Algorithm::Auto, Algorithm::Binomial, Algorithm::Bruck, Algorithm::Ring] {
            world.set_algorithm(algorithm);
            assert_eq!(world.bcast(1, (rank == 1).then_some(2.5)).await?, 2.5);
            assert!(world.bcast(2, Some(rank == 2)).await?);
            assert_eq!(world.allgather(rank).await?, [0, 1, 2]);
            assert_eq!(world.gather(0, rank as u128).await?, (rank == 0).then(|| vec![0, 1, 2]));
            let letters = vec!['a', 'é', '𝄞'];
            assert_eq!(world.scatter(0, Some(letters.clone())).await?, letters[rank]);
            assert_eq!(world.alltoallv(vec![rank, rank + 3, rank + 6]).await?[1], 1 + 3 * rank);
        }
        world.send((rank + 1) % 3, 0, -(rank as i64)).await?;
        assert_eq!(world.recv::<i64>((rank + 2) % 3, 0).await?.data, [-2, 0, -1][rank]);
        Ok(())
    });
}

#[test]
fn a_number_is_a_buffer_of_one_and_of_no_other_length_or_type() {
    on_both_links(1, async |world| {
        world.send(0, 0, 7_u16).await?;
        assert_says(&world.recv::<i16>(0, 0).await.unwrap_err(), &["holds u16, not i16"]);
        assert_eq!(world.recv::<Buffer<u16>>(0, 0).await?.data, [7]);
        world.send(0, 0, [8_u16]).await?;
        assert_eq!(world.recv::<u16>(0, 0).await?.data, 8);
        for len in [0, 3] {
            (0..2).for_each(|_| drop(world.send(0, 0, vec![9_u16; len])));
            let error = world.recv::<u16>(0, 0).await.unwrap_err();
            assert!(matches!(error, Error::WrongType { .. }), "{error:?}");
            assert_says(&error, &["recv(from 0, tag 0)", &format!("holds {len} u16, not 1")]);
            assert_says(&world.recv::<[u16; 2]>(0, 0).await.unwrap_err(), &["u16, not 2"]);
        }
        Ok(())
    });
}

#[test]
fn a_vector_or_an_array_comes_back_as_what_it_was() {
    on_both_links(3, async |mut world| {
        for len in [0, 5, 100_000] {
            let numbers = Vec::from_iter(0..len);
            let got: Vec<u32> = match world.rank() {
                0 => world.bcast(0, Some(numbers.clone())).await?,
                _ => world.bcast(0, None).await?,
            };
            assert!(got == numbers);
        }
        assert_eq!(world.bcast(2, Some([world.rank(), 7])).await?, [2, 7]);
        let part: Vec<u8> = world.scatter(0, Some(vec![vec![], vec![1], vec![2, 2]])).await?;
        assert_eq!(part, vec![world.rank() as u8; world.rank()]);
        world.send(world.rank(), 0, &part).await?;
        assert_eq!(world.recv::<Vec<u8>>(world.rank(), 0).await?.data, part);
        Ok(())
    });
}

#[test]
fn a_broadcast_of_many_into_an_array_of_few_fails() {
    for algorithm in [Algorithm::Auto, Algorithm::Binomial] {
        let job = local(2, Transport::Auto).run(async |mut world| {
            world.set_algorithm(algorithm);
            match world.rank() {
                0 => drop(world.bcast(0, Some(vec![1_u8; 3])).await?),
                _ => _ = world.bcast::<[u8; 2]>(0, None).await?,
            }
            Ok(())
        });
        assert_says(&job.unwrap_err(), &["holds 3 u8, not 2"]);
    }
}

#[test]
fn a_buffer_splits_by_counts_and_by_whole_rows() {
    let buffer = Buffer::from_iter(0..10);
    let parts = buffer.split_counts([3, 0, 7]);
    assert_eq!(parts, [&buffer[..3], &[], &buffer[3..]]);
    assert_eq!(parts[2].as_ptr(), buffer[3..].as_ptr());
    assert_eq!(buffer.split_rows(2, 3), [&buffer[..2], &buffer[2..6], &buffer[6..]]);
    assert_eq!(buffer.split_rows(10, 2), [&[][..], &buffer]);
    let refusal = |split: fn(&Buffer<i32>) -> Vec<Buffer<i32>>| {
        let panic = std::panic::catch_unwind(|| split(&Buffer::from_iter(0..10))).unwrap_err();
        *panic.downcast::<String>().unwrap()
    };
    assert!(refusal(|it| it.split_counts([3, 6])).contains("add up to 9, but the buffer has 10"));
    assert!(refusal(|it| it.split_counts([11, usize::MAX])).contains("but the buffer has 10"));
    assert!(
        refusal(|it| it.split_rows(3, 2)).contains("10 elements cannot be split into rows of 3")
    );
    assert!(refusal(|it| it.split_rows(0, 2)).contains("rows of 0"));
}

#[test]
fn a_reduction_infers_its_element_and_takes_generic_data() {
    async fn total<T: Element>(
        world: &mut Comm,
        data: impl rankwire::IntoPayload<Payload = Buffer<T>>,
        op: impl Op<T>,
    ) -> Result<Buffer<T>> {
        world.allreduce(data, op).await
    }
    on_both_links(2, async |mut world| {
        assert_eq!(total(&mut world, [1_u8, 2], Sum).await?, [2, 4]);
        let sums: Buffer<u16> = world.allreduce(Vec::from_iter(1..3), Sum).await?;
        assert_eq!(world.allreduce(&sums, Max).await?, [2, 4]);
        assert_eq!(world.scan::<f32>([0.5], Max).await?, [0.5]);
        Ok(())
    });
}

#[test]
fn counts_that_are_wrong_or_differ_between_ranks_fail_a_reduce_scatter() {
    let error = |counts: [&[usize]; 2]| {
        let job = local(2, Transport::Auto).run(async |mut world| {
            Ok(world.reduce_scatterv([1_u8; 4], counts[world.rank()], Sum).await?)
        });
        job.unwrap_err()
    };
    assert_says(
        &error([&[4]; 2]),
        &["reduce_scatterv(sum, u8 x 4)", "1 counts were given for 2 ranks"],
    );
    assert_says(&error([&[1, 2]; 2]), &["add up to 3, but the array has 4"]);
    assert_says(&error([&[5, usize::MAX]; 2]), &["but the array has 4"]);
    assert_says(
        &error([&[1, 3], &[3, 1]]),
        &["rank 1 called reduce_scatterv(sum, u8 x 4) with different counts"],
    );
}

/// Checks the bits of a reduction between two ranks, whose operands are `of(rank, index)`.
async fn check<T: Element>(
    world: &mut Comm,
    of: impl Fn(usize, usize) -> T,
    op: impl Op<T> + Copy,
    expected: impl Fn(T, T) -> T,
) -> Result<()> {
    for len in [3, 1 << 16] {
        let mine = Vec::from_iter((0..len).map(|at| of(world.rank(), at)));
        for (at, got) in world.allreduce(mine, op).await?.iter().enumerate() {
            let expected = expected(of(0, at), of(1, at));
            assert_eq!(bytemuck::bytes_of(got), bytemuck::bytes_of(&expected), "at {at}");
        }
    }
    Ok(())
}

#[test]
fn every_half_precision_number_is_combined_with_one_rounding() {
    macro_rules! check {
        ($world:ident, $half:ty) => {
            let of = |rank, at| <$half>::from_bits((at * [1, 40503][rank] + rank) as u16);
            let rounded = |exact: fn(f64, f64) -> f64| {
                move |left: $half, right: $half| match exact(left.to_f64(), right.to_f64()) {
                    result if left.is_nan() || right.is_nan() || result.is_nan() => <$half>::NAN,
                    result => <$half>::from_f64_const(result),
                }
            };
            check(&mut $world, of, Sum, rounded(|left, right| left + right)).await?;
            check(&mut $world, of, Product, rounded(|left, right| left * right)).await?;
            check(&mut $world, of, Min, rounded(f64::min)).await?;
            check(&mut $world, of, Max, rounded(f64::max)).await?;
            let mine = Located::new(<$half>::from_f32(-($world.rank() as f32)), $world.rank());
            assert_eq!($world.allreduce_one(mine, MinLoc).await?.location(), 1);
            assert_eq!($world.allgather(<$half>::ONE).await?, [<$half>::ONE; 2]);
        };
    }
    on_both_links(2, async |mut world| {
        check!(world, f16);
        check!(world, bf16);
        world.send(world.rank(), 0, f16::ONE).await?;
        assert_says(&world.recv::<bf16>(world.rank(), 0).await.unwrap_err(), &["f16, not", "bf16"]);
        Ok(world.recv::<Raw>(world.rank(), 0).await.map(drop)?)
    });
}

#[test]
fn complex_numbers_are_added_and_multiplied() {
    on_both_links(2, async |mut world| {
        let of = |rank, at| Complex64::new(at as f64 / 7.0, rank as f64 - 0.3);
        check(&mut world, of, Sum, |left, right| left + right).await?;
        check(&mut world, of, Product, |left, right| left * right).await?;
        assert_eq!(world.allreduce_one(Complex::<f32>::I, Product).await?, -Complex::ONE);
        let odd = Complex64::new(f64::from_bits(u64::MAX), 1.0);
        assert_eq!(world.allreduce_one(odd, Sum).await?.re.to_bits(), f64::NAN.to_bits());
        assert_eq!(world.bcast(1, Some(of(world.rank(), 7))).await?, of(1, 7));
        Ok(())
    });
}

#[test]
fn an_array_keeps_its_shape_and_its_elements_whatever_its_layout() {
    on_both_links(2, async |world| {
        let (other, table) =
            (1 - world.rank(), Array2::from_shape_fn((70, 90), |(i, j)| (i * 100 + j) as f32));
        let row = table.row(3);
        let views = [
            table.view(),
            table.t(),
            table.slice(s![1..9;2, ..;-3]),
            table.slice(s![..0, ..]),
            row.broadcast((4, 90)).unwrap(),
        ];
        for view in views {
            let borrowed: &ArrayRef2<f32> = &view;
            world.send(other, 0, view).await?;
            world.send(other, 0, borrowed).await?;
            assert_eq!(world.recv::<Array2<f32>>(other, 0).await?.data, view);
            let shared = world.recv::<ArrayBuffer<f32, Ix2>>(other, 0).await?.data;
            assert!(shared.view() == view && shared.view().is_standard_layout());
        }
        let bytes =
            ArrayD::from_shape_fn(IxDyn(&[3, 1, 1, 1, 1, 1, 5]), |at| (at[0] + at[6]) as u8);
        world.send(other, 0, &bytes).await?;
        assert_eq!(world.recv::<ArrayD<u8>>(other, 0).await?.data, bytes);
        world.send(other, 0, ndarray::arr0(5_u128)).await?;
        assert_eq!(world.recv::<Array0<u128>>(other, 0).await?.data.into_scalar(), 5);
        Ok(())
    });
}

#[test]
fn arrays_go_through_collectives() {
    on_both_links(3, async |mut world| {
        let table = Array::from_shape_fn((8, 3), |(i, j)| Complex64::new(i as f64, j as f64));
        for algorithm in [Algorithm::Auto, Algorithm::Binomial, Algorithm::RecursiveDoubling] {
            world.set_algorithm(algorithm);
            assert_eq!(world.bcast(0, (world.rank() == 0).then(|| table.clone())).await?, table);
            let bands = table.axis_chunks_iter(Axis(0), 3).map(|band| band.to_owned()).collect();
            let mine = world.scatter(1, Some(bands)).await?;
            let bands = world.allgather(&mine).await?;
            let views = Vec::from_iter(bands.iter().map(ArrayBuffer::view));
            assert_eq!(ndarray::concatenate(Axis(0), &views)?, table);
        }
        Ok(())
    });
}

#[test]
fn an_array_is_not_received_with_other_axes_or_elements() {
    on_both_links(1, async |world| {
        world.send(0, 0, Array2::<f64>::eye(2)).await?;
        let errors = [
            (world.recv::<Array3<f64>>(0, 0).await.unwrap_err(), "Array3<f64>"),
            (world.recv::<ArrayD<f64>>(0, 0).await.unwrap_err(), "ArrayD<f64>"),
            (world.recv::<Array2<u64>>(0, 0).await.unwrap_err(), "Array2<u64>"),
            (world.recv::<Vec<f64>>(0, 0).await.unwrap_err(), "f64"),
        ];
        for (error, asked) in errors {
            assert_says(&error, &[&format!("holds Array2<f64>, not {asked}")]);
        }
        Ok(world.recv::<Array2<f64>>(0, 0).await.map(drop)?)
    });
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Peer {
    Address(IpAddr),
    Numbered { number: u64 },
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Record {
    #[serde(skip_serializing_if = "Option::is_none")]
    remark: Option<String>,
    peers: Vec<Peer>,
    #[serde(flatten)]
    rest: BTreeMap<String, serde_json::Value>,
}

#[test]
fn a_serde_type_arrives_as_it_was_whatever_its_attributes() {
    let record = Record {
        remark: None,
        peers: vec![Peer::Address([10, 0, 0, 1].into()), Peer::Numbered { number: u64::MAX }],
        rest: [("deep".into(), serde_json::json!([null, {"long": "x".repeat(50_000)}]))].into(),
    };
    let sent = (record, i128::MIN, BTreeMap::from([((1_u8, 'é'), f64::INFINITY)]));
    on_both_links(3, async |mut world| {
        let mine = (world.rank() == 0).then(|| world.serialize(&sent)).transpose()?;
        assert_eq!(world.bcast(0, mine).await?.deserialize()?, sent);
        let names = world.allgather(world.serialize(&world.rank().to_string())?).await?;
        assert_eq!(names[2].deserialize()?, "2");
        Ok(())
    });
}

#[test]
fn serde_enums_keep_their_variants_and_count_towards_the_depth() {
    #[derive(Debug, PartialEq, serde::Serialize, serde::Deserialize)]
    #[serde(untagged)]
    enum Either {
        Marker(std::marker::PhantomData<u8>),
        List(Vec<u32>),
    }
    #[derive(Debug, PartialEq, serde::Serialize, serde::Deserialize)]
    enum Expression {
        Leaf,
        Negation(Box<Expression>),
    }
    let job = local(1, Transport::Auto).limits(|limits| limits.max_depth = 3);
    job.run(async |world| {
        let both = [Either::Marker(std::marker::PhantomData), Either::List(vec![])];
        assert_eq!(world.serialize(&both)?.deserialize()?, both);
        for (levels, fits) in [(3, true), (4, false)] {
            let value = (0..levels).fold(Expression::Leaf, |it, _| Expression::Negation(it.into()));
            world.send(0, 0, world.serialize(&value)?).await?;
            let received = world.recv::<Serialized<Expression>>(0, 0).await?.data.deserialize();
            assert_eq!(received.ok(), fits.then_some(value));
        }
        Ok(())
    })
    .unwrap();
}

#[test]
fn a_serde_value_that_has_another_type_would_change_or_nests_too_deep_is_refused() {
    let job = local(1, Transport::Auto).limits(|limits| limits.max_depth = 3);
    job.run(async |world| {
        world.send(0, 0, world.serialize(&1_u32)?).await?;
        let error = world.recv::<Serialized<u64>>(0, 0).await.unwrap_err();
        assert_says(&error, &["holds Serialized<u32>, not Serialized<u64>"]);
        assert_says(&world.recv::<Value<u32>>(0, 0).await.unwrap_err(), &["not Value<u32>"]);
        assert_eq!(world.recv::<Serialized<u32>>(0, 0).await?.data.deserialize()?, 1);

        assert_eq!(world.serialize(&Some(vec![None::<u8>]))?.deserialize()?, Some(vec![None]));
        let changed = [
            world.serialize(&vec![(1, Some(None::<u8>))]).unwrap_err(),
            world.serialize(&Ok::<_, ()>(Some(serde_json::Value::Null))).unwrap_err(),
        ];
        changed.iter().for_each(|error| assert_says(error, &["would arrive as None"]));

        for (value, fits) in
            [(serde_json::json!([[[]]]), true), (serde_json::json!([[[[]]]]), false)]
        {
            world.send(0, 0, world.serialize(&value)?).await?;
            match world.recv::<Serialized<serde_json::Value>>(0, 0).await?.data.deserialize() {
                Ok(got) => assert!(fits && got == value),
                Err(error) => assert!(!fits && error.to_string().contains("limit of 3"), "{error}"),
            }
        }
        Ok(())
    })
    .unwrap();
}
