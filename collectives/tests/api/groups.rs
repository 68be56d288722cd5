//! Sub-communicators and grids.

use rankwire::op::Sum;
use rankwire::{Any, Buffer, Error, Grid};

use crate::on_both_links;

#[test]
fn split_orders_by_key_and_keeps_the_order_of_ties() {
    on_both_links(7, async |mut world| {
        let rank = world.rank();
        let parity = world.split(rank % 2, 0).await?;
        assert_eq!(parity.world_ranks(), [&[0, 2, 4, 6][..], &[1, 3, 5]][rank % 2]);
        let reversed = world.split(usize::MAX, -(rank as i64 / 2)).await?;
        assert_eq!(reversed.world_ranks(), [6, 4, 5, 2, 3, 0, 1]);
        assert_eq!(parity.translate(parity.rank(), &reversed), Some(reversed.rank()));
        assert_eq!(
            (world.translate(1 - rank % 2, &parity), world.translate(7, &parity)),
            (None, None)
        );
        assert_eq!(world.split_by_host().await?.world_ranks(), world.world_ranks());
        Ok(())
    });
}

#[test]
fn roots_count_within_the_sub_communicator() {
    on_both_links(4, async |mut world| {
        let Some(mut pair) = world.subset(&[3, 1]).await? else { return Ok(()) };
        let mine = Buffer::from(vec![world.rank()]);
        assert_eq!(pair.bcast(0, Some(mine.clone())).await?, [3]);
        let error = pair.bcast(3, Some(mine)).await.unwrap_err();
        assert!(
            matches!(error, Error::Invalid { .. })
                && error
                    .to_string()
                    .contains("rank 3 is out of range for a communicator of size 2"),
            "{error}"
        );
        Ok(())
    });
}

#[test]
fn communicators_never_see_each_others_messages() {
    on_both_links(2, async |mut world| {
        let (twin, other) = (world.dup().await?, 1 - world.rank());
        world.send(other, 0, [1_u8]).await?;
        let barrier = world.barrier();
        twin.send(other, 0, [2_u8]).await?;
        assert_eq!(twin.recv::<Buffer<u8>>(Any, Any).await?.data, [2]);
        assert_eq!(world.recv::<Buffer<u8>>(Any, Any).await?.data, [1]);
        Ok(barrier.await?)
    });
}

#[test]
fn two_tasks_may_start_and_drop_their_communicators_in_opposite_orders() {
    on_both_links(2, async |mut world| {
        let mut pair = [(world.dup().await?, 1_u32), (world.dup().await?, 10)];
        pair.rotate_left(world.rank());
        let tasks = pair.map(|(mut comm, value)| {
            tokio::spawn(async move { (comm.allreduce_one(value, Sum).await, value) })
        });
        for task in tasks {
            let (sum, value) = task.await?;
            assert_eq!(sum?, 2 * value);
        }
        Ok(())
    });
}

#[test]
fn a_grid_knows_its_rows_columns_and_neighbours() {
    on_both_links(6, async |mut world| {
        let (rank, mut grid) = (world.rank(), world.grid([2, 3], [false, true]).await?);
        let [row, column] = grid.coords();
        assert_eq!(
            (row * 3 + column, grid.rank_at([row, column]), grid.rank_at([0, 3])),
            (rank, Some(rank), None)
        );
        assert_eq!(
            grid.row_mut().allgather([rank]).await?.concat(),
            [row * 3, row * 3 + 1, row * 3 + 2]
        );
        assert_eq!(grid.column().world_ranks(), [column, column + 3]);
        assert_eq!(grid.neighbour(1, -4), Some(row * 3 + (column + 2) % 3));
        let halo = grid.exchange(0, [rank], [rank]).await?;
        assert_eq!(
            [halo.lower, halo.upper].map(|edge| edge.map(|edge| edge[0])),
            [[None, Some(rank + 3)], [rank.checked_sub(3), None]][row]
        );
        assert!(matches!(world.grid([4, 2], [false; 2]).await, Err(Error::Invalid { .. })));
        Ok(())
    });
}

#[test]
fn halos_are_not_swapped_when_both_neighbours_are_one_rank() {
    for size in 1..=3 {
        on_both_links(size, async |mut world| {
            let (rank, mut ring) = (world.rank(), world.grid([size], [true]).await?);
            let halo = ring.exchange(0, [10 * rank], [10 * rank + 9]).await?;
            assert_eq!(
                [halo.lower.unwrap()[0], halo.upper.unwrap()[0]],
                [(rank + size - 1) % size * 10 + 9, (rank + 1) % size * 10]
            );
            Ok(())
        });
    }
}

#[test]
fn balanced_dimensions_are_as_equal_as_they_can_be() {
    assert_eq!(
        [1, 6, 7, 16, 72].map(Grid::<2>::balanced),
        [[1, 1], [3, 2], [7, 1], [4, 4], [9, 8]]
    );
    assert_eq!([8, 12, 30].map(Grid::<3>::balanced), [[2, 2, 2], [3, 2, 2], [5, 3, 2]]);
    assert_eq!(Grid::<3>::balanced(360), [10, 6, 6]);
    assert_eq!(Grid::<5>::balanced(98784), [14, 14, 9, 8, 7]);
}
