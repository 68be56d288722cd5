//! The exact sum, compared with big integers.

use fastrand::Rng;
use num_bigint::BigInt;
use rankwire::op::{ExactSum, Sum};
use rankwire::{Transport, even_part};

use crate::reference::ALGORITHMS;
use crate::{local, on_both_links};

const LEAST: f64 = 5e-324;

/// A float in units of the least. It is found by scaling, which shares nothing with the sum's use of bits.
fn units(mut number: f64) -> BigInt {
    let mut shift = 1074_i32;
    while number.fract() != 0.0 {
        (number, shift) = (number * 2_f64.powi(32), shift - 32);
    }
    while number.abs() > 1e30 {
        (number, shift) = (number / 2_f64.powi(32), shift + 32);
    }
    (BigInt::from(number as i128) << (shift + 32)) >> 32
}

/// Checks that no float is nearer to the exact sum, and that a tie has gone to the even one.
macro_rules! assert_nearest {
    ($float:ident, $got:expr, $exact:expr) => {
        // An infinity stands where the next power of two would.
        let place = |number: $float| match number.is_finite() {
            true => units(number.into()),
            false => BigInt::from(number.signum() as i8) << ($float::MAX_EXP + 1074),
        };
        let (got, error) = ($got, |number| (place(number) - &$exact).into_parts().1);
        for other in [got.next_down(), got.next_up()].into_iter().filter(|&other| other != got) {
            let order = error(got).cmp(&error(other));
            assert!(
                order.is_lt() || order.is_eq() && got.to_bits() % 2 == 0,
                "{got:e}, not {other:e}"
            );
        }
    };
}

fn check(terms: &[f64]) -> f64 {
    let exact: BigInt = terms.iter().map(|&term| units(term)).sum();
    let (mut whole, mut backwards) = (ExactSum::new(), ExactSum::new());
    whole.add_slice(terms);
    terms.iter().rev().for_each(|&term| backwards += term);
    let (left, right) = terms.split_at(terms.len() / 3);
    assert_eq!([backwards, left.iter().sum::<ExactSum>() + right.iter().sum()], [whole; 2]);
    assert_nearest!(f64, whole.to_f64(), exact);
    assert_nearest!(f32, whole.to_f32(), exact);
    whole.to_f64()
}

/// Terms with few or many digits, whose exponents lie in a window that is narrow or wide and anywhere in the range.
fn terms(rng: &mut Rng, len: usize) -> Vec<f64> {
    let middle = *rng.choice(&[0, 874, 897, 1023, 1150, 2046]).unwrap() as u64;
    let (spread, zeroes) =
        (*rng.choice(&[0, 3, 60, 2046]).unwrap(), *rng.choice(&[0, 29, 50]).unwrap());
    let (exponents, signs) =
        (middle.saturating_sub(spread)..=(middle + spread).min(2046), rng.u64(..2));
    let mut term = |_| {
        let fraction = rng.u64(..1 << 52) >> zeroes << zeroes;
        f64::from_bits(rng.u64(signs..2) << 63 | rng.u64(exponents.clone()) << 52 | fraction)
    };
    (0..len).map(&mut term).collect()
}

#[test]
fn a_sum_is_the_float_nearest_to_the_exact_one_also_when_most_of_it_cancels() {
    let mut rng = Rng::with_seed(1);
    for round in 0..1500 {
        let len = if round % 30 == 0 { [512, 700, 5000][round / 30 % 3] } else { rng.usize(..8) };
        let mut all = terms(&mut rng, len);
        let sum = check(&all);
        let cancelling = terms(&mut rng, len);
        all.extend(cancelling.iter().flat_map(|&term| [term, -term]));
        rng.shuffle(&mut all);
        assert_eq!(check(&all).to_bits(), sum.to_bits());
    }
}

#[test]
fn ties_overflows_and_subnormals_round_as_one_addition_would() {
    let (max, half) = (f64::MAX, f64::EPSILON / 2.0);
    let cases: [(&[f64], f64); 11] = [
        (&[], 0.0),
        (&[1.0, half], 1.0),
        (&[1.0, half, LEAST], 1.0 + f64::EPSILON),
        (&[1.0, f64::EPSILON, half], 1.0 + 2.0 * f64::EPSILON),
        (&[0.1; 10], 1.0),
        (&[max, max, -max], max),
        (&[max, max, LEAST, -max, -max], LEAST),
        (&[max, 2_f64.powi(970)], f64::INFINITY),
        (&[max, 2_f64.powi(970), -LEAST], max),
        (&[f64::MIN_POSITIVE, -LEAST], f64::MIN_POSITIVE.next_down()),
        (&[max; 5000], f64::INFINITY),
    ];
    for (terms, sum) in cases {
        assert_eq!(check(terms), sum);
        assert_eq!(check(&Vec::from_iter(terms.iter().map(|term| -term))), -sum);
    }
    assert_eq!(check(&[-0.0, -0.0]).to_bits(), 0);
    let mut narrow = ExactSum::new();
    narrow.add_slice(&[1.0, f32::EPSILON / 2.0, 1e-30]);
    assert_eq!([narrow.to_f32(), narrow.to_f64() as f32], [1.0 + f32::EPSILON, 1.0]);
}

#[test]
fn a_sum_holds_more_of_the_greatest_floats_than_any_job_can_add() {
    let doubled = |term: f64| (0..77).fold([term].iter().sum(), |sum: ExactSum, _| sum + sum);
    assert_eq!(doubled(f64::MAX).to_f64(), f64::INFINITY);
    assert_eq!(doubled(f64::MIN).to_f64(), f64::NEG_INFINITY);
    assert_eq!(doubled(f64::MAX) + doubled(f64::MIN), ExactSum::new());
    assert_eq!(size_of::<ExactSum>(), 280);
}

#[test]
fn infinities_and_nans_decide_the_sum_wherever_they_stand() {
    let (up, down, nan) = (f64::INFINITY, f64::NEG_INFINITY, f64::NAN);
    let odd = f64::from_bits(u64::MAX);
    for (one, other, expected) in
        [(up, up, up), (down, 1.0, down), (up, down, nan), (odd, 1.0, nan), (up, odd, nan)]
    {
        for len in [0, 4096] {
            let terms = [vec![one; len + 1], vec![f64::MAX; len], vec![other]].concat();
            let (left, right) = terms.split_at(len + 1);
            for sum in [terms.iter().sum(), left.iter().sum::<ExactSum>() + right.iter().sum()] {
                assert_eq!(sum.to_f64().to_bits(), expected.to_bits());
                assert_eq!(sum.to_f32().to_string(), expected.to_string());
            }
        }
    }
}

#[test]
fn one_rank_and_a_hundred_get_the_same_bits() {
    let mut rng = Rng::with_seed(2);
    let terms = Vec::from_iter((0..20_000).map(|_| (rng.f64() - 0.5) * 10_f64.powi(rng.i32(0..9))));
    let expected = check(&terms);
    assert_ne!(expected, terms.iter().sum::<f64>());
    for size in [1, 2, 7, 100] {
        let job = local(size, Transport::Auto).run(async |mut world| {
            let mine: ExactSum = terms[even_part(terms.len(), world.rank(), size)].iter().sum();
            Ok(world.allreduce_one(mine, Sum).await?.to_f64())
        });
        assert_eq!(job.unwrap(), vec![expected; size]);
    }
}

#[test]
fn every_algorithm_reduces_arrays_of_sums_alike() {
    let sum = |rank: usize, at: usize| -> ExactSum {
        terms(&mut Rng::with_seed((at * 5 + rank) as u64), 3).iter().sum()
    };
    let total = |at| (0..5).fold(ExactSum::new(), |total, rank| total + sum(rank, at));
    let expected = Vec::from_iter((0..1000).map(total));
    on_both_links(5, async |mut world| {
        let mine = Vec::from_iter((0..1000).map(|at| sum(world.rank(), at)));
        for algorithm in ALGORITHMS {
            world.set_algorithm(algorithm);
            assert!(world.allreduce(&mine, Sum).await? == expected, "{algorithm}");
        }
        Ok(())
    });
}
