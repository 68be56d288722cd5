//! Solves Poisson's equation on a square by the conjugate gradient method. Each rank owns a strip
//! of rows. `.ci/install` builds this file as a crate of its own, the way a user would.

use rankwire::op::{Max, Sum};
use rankwire::{BoxError, Buffer, Comm, Grid};

/// The side of the square, in cells.
const SIDE: usize = 96;
const TOLERANCE: f64 = 1e-12;

/// The five-point Laplacian of this rank's rows, with zeros beyond the square's edges.
async fn laplacian(strips: &mut Grid<1>, x: &[f64]) -> rankwire::Result<Vec<f64>> {
    let halo = strips.exchange(0, &x[..SIDE], &x[x.len() - SIDE..]).await?;
    let edge = |row: &Option<Buffer<f64>>, at: usize| row.as_ref().map_or(0.0, |row| row[at]);
    let cell = |at: usize| {
        let column = at % SIDE;
        let above = if at >= SIDE { x[at - SIDE] } else { edge(&halo.lower, column) };
        let below = x.get(at + SIDE).copied().unwrap_or_else(|| edge(&halo.upper, column));
        let left = if column > 0 { x[at - 1] } else { 0.0 };
        let right = if column + 1 < SIDE { x[at + 1] } else { 0.0 };
        4.0 * x[at] - above - below - left - right
    };
    Ok((0..x.len()).map(cell).collect())
}

async fn dot(world: &mut Comm, a: &[f64], b: &[f64]) -> rankwire::Result<f64> {
    world.allreduce_one(a.iter().zip(b).map(|(a, b)| a * b).sum(), Sum).await
}

/// Finds the `x` whose Laplacian is `b`.
async fn solve(world: &mut Comm, strips: &mut Grid<1>, b: &[f64]) -> Result<Vec<f64>, BoxError> {
    let (mut x, mut residual, mut direction) = (vec![0.0; b.len()], b.to_vec(), b.to_vec());
    let mut square = dot(world, b, b).await?;
    let goal = square * TOLERANCE * TOLERANCE;
    for _ in 0..SIDE * SIDE {
        // Every rank gets the same bits from a reduction, so all of them stop at the same step.
        if square <= goal {
            return Ok(x);
        }
        let image = laplacian(strips, &direction).await?;
        let step = square / dot(world, &direction, &image).await?;
        x.iter_mut().zip(&direction).for_each(|(x, direction)| *x += step * direction);
        residual.iter_mut().zip(&image).for_each(|(residual, image)| *residual -= step * image);
        let previous = std::mem::replace(&mut square, dot(world, &residual, &residual).await?);
        for (direction, residual) in direction.iter_mut().zip(&residual) {
            *direction = residual + square / previous * *direction;
        }
    }
    Err("the method did not converge".into())
}

/// Solves for a surface that is known, and gives the largest error in any cell.
async fn largest_error(world: &mut Comm) -> Result<f64, BoxError> {
    if world.size() > SIDE {
        return Err(format!("{SIDE} rows are too few for {} ranks", world.size()).into());
    }
    let [first, end] = [0, 1].map(|next| (world.rank() + next) * SIDE / world.size());
    let along = |at: usize| (at + 1) as f64 / (SIDE + 1) as f64;
    let cells = (first * SIDE..end * SIDE).map(|at| (along(at % SIDE), along(at / SIDE)));
    // This polynomial is zero on the edges, and the five points give its Laplacian exactly.
    let (wide, high) = (|u: f64| u * (1.0 - u), |v: f64| v * (1.0 - v * v));
    let area = along(0) * along(0);
    let b: Vec<_> =
        cells.clone().map(|(u, v)| area * (2.0 * high(v) + 6.0 * v * wide(u))).collect();

    let mut strips = world.grid([world.size()], [false]).await?;
    let x = solve(world, &mut strips, &b).await?;
    let errors = cells.zip(x).map(|((u, v), x)| (x - wide(u) * high(v)).abs());
    Ok(world.allreduce_one(errors.fold(0.0, f64::max), Max).await?)
}

fn main() -> std::process::ExitCode {
    rankwire::run(async |mut world| {
        let error = largest_error(&mut world).await?;
        if error > 1e-10 {
            return Err(format!("a cell is off by {error:e}").into());
        }
        if world.rank() == 0 {
            println!("{} ranks solved for {} cells", world.size(), SIDE * SIDE);
        }
        Ok(())
    })
}

#[cfg(test)]
mod tests {
    use rankwire::Local;

    #[test]
    fn even_and_uneven_strips_find_the_known_surface() {
        for size in [1, 2, 5] {
            let errors =
                Local::new(size).run(async |mut world| super::largest_error(&mut world).await);
            let errors = errors.unwrap();
            assert!(errors.iter().all(|&error| error == errors[0] && error < 1e-10), "{errors:?}");
        }
    }
}
