//! Ranks laid out in a Cartesian grid.

use rankwire_runtime::payload::Carried;
use rankwire_runtime::{Call, error};

use crate::groups::{check_alike, digest, form, tell_all};
use crate::{Comm, IntoPayload, Request};

const AXES: [&str; 8] =
    ["axis 0", "axis 1", "axis 2", "axis 3", "axis 4", "axis 5", "axis 6", "axis 7"];

/// The members of a communicator, arranged in a Cartesian grid of `D` dimensions. [`Comm::grid`]
/// creates it.
///
/// `D` is at most 8. Ranks are in row-major order, so the last coordinate changes fastest.
///
/// ```
/// # rankwire::Local::new(6).run(async |mut world| {
/// let mut grid = world.grid([2, 3], [false, true]).await?;
/// let me = [world.rank() as u64];
/// let halo = grid.exchange(1, me, me).await?;
/// if grid.coords() == [1, 0] {
///     assert_eq!((halo.lower.unwrap()[0], halo.upper.unwrap()[0]), (5, 4));
///     assert_eq!(grid.row().world_ranks(), [3, 4, 5]);
/// }
/// # Ok(()) }).unwrap();
/// ```
#[derive(Debug)]
pub struct Grid<const D: usize> {
    shape: Shape<D>,
    comm: Comm,
    lines: Vec<Comm>,
}

/// The data that [`Grid::exchange`] received from the two neighbours along an axis. A field is
/// `None` if this rank is at that edge of the grid and the axis is not periodic.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Halo<P> {
    /// The data that the neighbour with the lower coordinate passed as `to_upper`.
    pub lower: Option<P>,
    /// The data that the neighbour with the higher coordinate passed as `to_lower`.
    pub upper: Option<P>,
}

#[derive(Clone, Copy, Debug)]
struct Shape<const D: usize> {
    dims: [usize; D],
    periodic: [bool; D],
}

impl<const D: usize> Shape<D> {
    fn stride(&self, axis: usize) -> usize {
        self.dims[axis + 1..].iter().product()
    }

    fn coordinate(&self, rank: usize, axis: usize) -> usize {
        rank / self.stride(axis) % self.dims[axis]
    }

    /// The rank that differs from `rank` only in having `coordinate` on `axis`.
    fn moved(&self, rank: usize, axis: usize, coordinate: usize) -> usize {
        rank - self.coordinate(rank, axis) * self.stride(axis) + coordinate * self.stride(axis)
    }

    fn neighbour(&self, rank: usize, axis: usize, steps: isize) -> Option<usize> {
        let (wanted, len) =
            (self.coordinate(rank, axis) as i128 + steps as i128, self.dims[axis] as i128);
        (self.periodic[axis] || (0..len).contains(&wanted))
            .then(|| self.moved(rank, axis, wanted.rem_euclid(len) as usize))
    }
}

impl Comm {
    /// Arranges the members in a grid with `dims[axis]` ranks along each axis. If `periodic[axis]`
    /// is true, that axis wraps around, so its two ends are neighbours.
    ///
    /// All members must pass the same arguments, and the product of `dims` must equal the
    /// communicator's size. [`Grid::balanced`] finds such dimensions.
    ///
    /// See [Collectives](Comm#collectives) for how the request fails and what dropping it does.
    #[track_caller]
    #[doc(alias = "MPI_Cart_create")]
    pub fn grid<const D: usize>(
        &mut self,
        dims: [usize; D],
        periodic: [bool; D],
    ) -> Request<Grid<D>> {
        const { assert!(0 < D && D <= AXES.len(), "a grid has 1 to 8 dimensions") };
        let (id, line_ids) = (self.inner.reserve(), [(); D].map(|()| self.inner.reserve()));
        self.start(Call::new("grid"), move |collective| async move {
            let (round, shape) = (&collective.round, Shape { dims, periodic });
            if dims.iter().try_fold(1_usize, |product, &len| product.checked_mul(len))
                != Some(round.size())
            {
                return Err(error::invalid(format!(
                    "a grid of {dims:?} does not hold {} ranks",
                    round.size()
                )));
            }
            let same = digest(
                dims.iter()
                    .zip(periodic)
                    .map(|(&len, periodic)| 2 * len as u64 + u64::from(periodic)),
            );
            let told = tell_all(
                &collective,
                [same, id.id()].into_iter().chain(line_ids.iter().map(|id| id.id())).collect(),
            )
            .await?;
            check_alike(&collective, &told, "shapes")?;
            let lines = line_ids.into_iter().enumerate().map(|(axis, id)| {
                let ranks =
                    (0..dims[axis]).map(|coordinate| shape.moved(round.rank(), axis, coordinate));
                form(round, AXES[axis], id, ranks.map(|rank| (rank, told[rank][2 + axis])))
            });
            Ok(Grid {
                shape,
                lines: lines.collect(),
                comm: form(round, "grid", id, told.iter().map(|told| told[1]).enumerate()),
            })
        })
    }
}

/// As [`Grid::balanced`], for any number of axes.
pub fn balanced(size: usize, axes: usize) -> Vec<usize> {
    fn spread(dims: &[usize]) -> usize {
        dims[0] - dims[dims.len() - 1]
    }
    /// Of two grids with the same spread, the better one has the longer short axes.
    fn is_better(dims: &[usize], best: &[usize]) -> bool {
        spread(dims)
            .cmp(&spread(best))
            .then_with(|| best.iter().rev().cmp(dims.iter().rev()))
            .is_lt()
    }
    /// Tries each way to go on from `dims` with axes that multiply to `left`, and are no longer than the last.
    fn search(dims: &mut Vec<usize>, left: usize, divisors: &[usize], best: &mut Vec<usize>) {
        let free = best.len() - dims.len();
        if left == 1 || free == 0 {
            let whole = [&dims[..], &vec![1; free]].concat();
            if left == 1 && is_better(&whole, best) {
                *best = whole;
            }
            return;
        }
        let power = |len: usize| len.saturating_pow(free.min(64) as u32);
        let longest = dims.last().copied().unwrap_or(left);
        for &len in divisors.iter().take_while(|&&len| len <= longest) {
            // An axis that is shorter than this would make the grid worse than the best so far.
            let shortest = dims.first().unwrap_or(&len).saturating_sub(spread(best));
            if left.is_multiple_of(len) && (power(shortest)..=power(len)).contains(&left) {
                dims.push(len);
                search(dims, left / len, divisors, best);
                dims.pop();
            }
        }
    }
    let small = Vec::from_iter((1..=size.isqrt()).filter(|&divisor| size.is_multiple_of(divisor)));
    let mut divisors = Vec::from_iter(small.iter().flat_map(|&divisor| [divisor, size / divisor]));
    divisors.sort_unstable();
    divisors.dedup();
    let mut best = Vec::from_iter((0..axes).map(|axis| if axis == 0 { size } else { 1 }));
    if size > 1 && axes > 1 {
        search(&mut Vec::new(), size, &divisors, &mut best);
    }
    best
}

impl<const D: usize> Grid<D> {
    /// Returns dimensions whose product is `size` and that are as equal as possible, with the
    /// largest first.
    #[doc(alias = "MPI_Dims_create")]
    pub fn balanced(size: usize) -> [usize; D] {
        let dims = balanced(size, D);
        std::array::from_fn(|axis| dims[axis])
    }

    /// Returns the number of ranks along each axis.
    pub fn dims(&self) -> [usize; D] {
        self.shape.dims
    }

    /// Returns this rank's coordinates.
    #[doc(alias = "MPI_Cart_coords")]
    pub fn coords(&self) -> [usize; D] {
        std::array::from_fn(|axis| self.shape.coordinate(self.comm.rank(), axis))
    }

    /// Returns the rank at `coords`, or `None` if the coordinates are outside the grid.
    #[doc(alias = "MPI_Cart_rank")]
    pub fn rank_at(&self, coords: [usize; D]) -> Option<usize> {
        coords.iter().zip(self.shape.dims).try_fold(0, |rank, (&coordinate, len)| {
            (coordinate < len).then(|| rank * len + coordinate)
        })
    }

    /// Returns the rank that is `steps` positions from this rank along `axis`. Returns `None` if
    /// that position is past the edge of an axis that is not periodic.
    ///
    /// # Panics
    /// Panics if the grid has no such axis.
    #[doc(alias = "MPI_Cart_shift")]
    pub fn neighbour(&self, axis: usize, steps: isize) -> Option<usize> {
        self.shape.neighbour(self.comm.rank(), axis, steps)
    }

    /// Returns the communicator of the whole grid.
    pub fn comm(&self) -> &Comm {
        &self.comm
    }

    /// Returns the communicator of the whole grid mutably, as collectives require.
    pub fn comm_mut(&mut self) -> &mut Comm {
        &mut self.comm
    }

    /// Returns the communicator of the ranks whose coordinates differ from this rank's only on
    /// `axis`. Each member's rank in it is its coordinate on that axis.
    ///
    /// # Panics
    /// Panics if the grid has no such axis.
    #[doc(alias = "MPI_Cart_sub")]
    pub fn line(&self, axis: usize) -> &Comm {
        &self.lines[axis]
    }

    /// Returns the communicator of [`line`](Self::line) mutably, as collectives require.
    ///
    /// # Panics
    /// Panics if the grid has no such axis.
    pub fn line_mut(&mut self, axis: usize) -> &mut Comm {
        &mut self.lines[axis]
    }

    /// Exchanges halos along `axis`: sends `to_lower` and `to_upper` to the two neighbours, and
    /// returns what they sent to this rank.
    ///
    /// This is a collective of the whole grid, but each rank waits only for its neighbours. The two
    /// directions stay distinct even if both neighbours are the same rank, or are this rank itself.
    ///
    /// The request fails if the grid has no such axis. See [Collectives](Comm#collectives) for its
    /// other failures and for what dropping it does.
    #[track_caller]
    #[doc(alias = "MPI_Neighbor_alltoall", alias = "MPI_Sendrecv")]
    pub fn exchange<A: IntoPayload>(
        &mut self,
        axis: usize,
        to_lower: A,
        to_upper: impl IntoPayload<Payload = A::Payload>,
    ) -> Request<Halo<A::Payload>> {
        let edges =
            [self.comm.payload(to_lower).into_parcel(), self.comm.payload(to_upper).into_parcel()];
        let neighbours = (axis < D).then(|| [-1, 1].map(|steps| self.neighbour(axis, steps)));
        let call = Call {
            operator: AXES.get(axis).unwrap_or(&""),
            kind: A::Payload::kind(),
            ..Call::new("exchange")
        };
        self.comm.start(call, move |collective| async move {
            let round = &collective.round;
            let [lower, upper] = neighbours.ok_or_else(|| {
                error::invalid(format!("a grid of {D} dimensions has no axis {axis}"))
            })?;
            for (neighbour, edge) in [lower, upper].into_iter().zip(edges) {
                neighbour.map_or(Ok(()), |neighbour| round.send(neighbour, edge))?;
            }
            // Everyone sends downwards first, so the first message from a rank is from above.
            let [from_upper, from_lower] =
                [upper, lower].map(|neighbour| neighbour.map(|neighbour| round.recv(neighbour)));
            let mut halo = Halo { lower: None, upper: None };
            for (side, receive) in [(&mut halo.upper, from_upper), (&mut halo.lower, from_lower)] {
                if let Some(receive) = receive {
                    *side = Some(round.open(receive.await?)?);
                }
            }
            Ok(halo)
        })
    }
}

impl Grid<2> {
    /// Returns the communicator of this rank's row. Each member's rank in it is its column.
    pub fn row(&self) -> &Comm {
        self.line(1)
    }

    /// Returns the communicator of this rank's row mutably, as collectives require.
    pub fn row_mut(&mut self) -> &mut Comm {
        self.line_mut(1)
    }

    /// Returns the communicator of this rank's column. Each member's rank in it is its row.
    pub fn column(&self) -> &Comm {
        self.line(0)
    }

    /// Returns the communicator of this rank's column mutably, as collectives require.
    pub fn column_mut(&mut self) -> &mut Comm {
        self.line_mut(0)
    }
}
