//! Heat spreads from one hot cell over a plate with cold edges. Each rank owns a tile.

use rankwire::{Grid, op::Sum};

const TILE: usize = 24;
const STEPS: i32 = 10;

fn main() -> std::process::ExitCode {
    rankwire::run(async |mut world| {
        let mut grid = world.grid(Grid::<2>::balanced(world.size()), [false, false]).await?;
        let [top, left] = grid.coords().map(|coordinate| coordinate * TILE);
        let [middle_y, middle_x] = grid.dims().map(|tiles| tiles * TILE / 2);
        let distance = |y: usize, x: usize| {
            (top + y).abs_diff(middle_y).pow(2) + (left + x).abs_diff(middle_x).pow(2)
        };
        let mut tile: [[f64; TILE]; TILE] =
            std::array::from_fn(|y| std::array::from_fn(|x| f64::from(distance(y, x) == 0)));

        for _ in 0..STEPS {
            // Both exchanges are in flight before either is awaited.
            let rows = grid.exchange(0, tile[0], tile[TILE - 1]);
            let columns = grid.exchange(1, tile.map(|row| row[0]), tile.map(|row| row[TILE - 1]));
            let (rows, columns) = (rows.await?, columns.await?);
            let edge = |halo: &Option<rankwire::Buffer<f64>>, at: usize| {
                halo.as_ref().map_or(0.0, |halo| halo[at])
            };
            let around = |y: usize, x: usize| {
                (if y > 0 { tile[y - 1][x] } else { edge(&rows.lower, x) })
                    + (if y + 1 < TILE { tile[y + 1][x] } else { edge(&rows.upper, x) })
                    + (if x > 0 { tile[y][x - 1] } else { edge(&columns.lower, y) })
                    + (if x + 1 < TILE { tile[y][x + 1] } else { edge(&columns.upper, y) })
            };
            tile = std::array::from_fn(|y| std::array::from_fn(|x| around(y, x) / 4.0));
        }

        // No heat has reached an edge, and its mean squared distance grows by 1 with each step.
        let cells = (0..TILE * TILE).map(|cell| (cell / TILE, cell % TILE));
        let spread: f64 = cells.map(|(y, x)| tile[y][x] * distance(y, x) as f64).sum();
        let totals = world.allreduce_one([tile.as_flattened().iter().sum(), spread], Sum).await?;
        assert_eq!(totals, [1.0, f64::from(STEPS)]);
        if world.rank() == 0 {
            println!("heat {} with spread {} on {:?} tiles", totals[0], totals[1], grid.dims());
        }
        Ok(())
    })
}
