//! Ranks laid out in a Cartesian grid.

use rankwire_runtime::payload::Carried;
use rankwire_runtime::{Call, error};

use crate::groups::{check_alike, digest, form, tell_all};
use crate::{Comm, IntoPayload, Request};

const AXES: [&str; 8] =
    ["axis 0", "axis 1", "axis 2", "axis 3", "axis 4", "axis 5", "axis 6", "axis 7"];

/// The members of a communicator in a grid of `D` dimensions, at most 8. Ranks are in row-major
/// order: the last coordinate changes fastest.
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

/// What the two neighbours along an axis sent. Beyond an open edge there is `None`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Halo<P> {
    /// From the neighbour with the lower coordinate: what it gave as `to_upper`.
    pub lower: Option<P>,
    /// From the neighbour with the higher coordinate: what it gave as `to_lower`.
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
    /// Lays the members out in a grid. `dims` must multiply to the size; [`Grid::balanced`] finds
    /// some that do. Along a `periodic` axis the two ends are neighbours.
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

impl<const D: usize> Grid<D> {
    /// Dimensions that multiply to `size` and are as equal as they can be, the largest first.
    #[doc(alias = "MPI_Dims_create")]
    pub fn balanced(size: usize) -> [usize; D] {
        fn best(size: usize, axes: usize) -> Vec<usize> {
            let firsts = (1..=size).filter(|&first| axes > 1 && size.is_multiple_of(first));
            let mut shapes =
                firsts.map(|first| [vec![first], best(size / first, axes - 1)].concat());
            shapes.find(|dims| dims[0] >= dims[1]).unwrap_or_else(|| vec![size; axes])
        }
        let dims = best(size, D);
        std::array::from_fn(|axis| dims[axis])
    }

    /// The number of ranks along each axis.
    pub fn dims(&self) -> [usize; D] {
        self.shape.dims
    }

    /// Where this rank is.
    #[doc(alias = "MPI_Cart_coords")]
    pub fn coords(&self) -> [usize; D] {
        std::array::from_fn(|axis| self.shape.coordinate(self.comm.rank(), axis))
    }

    /// The rank at `coords`, or `None` if that is outside the grid.
    #[doc(alias = "MPI_Cart_rank")]
    pub fn rank_at(&self, coords: [usize; D]) -> Option<usize> {
        coords.iter().zip(self.shape.dims).try_fold(0, |rank, (&coordinate, len)| {
            (coordinate < len).then(|| rank * len + coordinate)
        })
    }

    /// The rank `steps` along an axis from this one, or `None` beyond an open edge.
    ///
    /// # Panics
    /// If there is no such axis.
    #[doc(alias = "MPI_Cart_shift")]
    pub fn neighbour(&self, axis: usize, steps: isize) -> Option<usize> {
        self.shape.neighbour(self.comm.rank(), axis, steps)
    }

    /// The communicator of the whole grid.
    pub fn comm(&self) -> &Comm {
        &self.comm
    }

    /// The same, for collectives.
    pub fn comm_mut(&mut self) -> &mut Comm {
        &mut self.comm
    }

    /// The ranks that differ from this one only along `axis`, ranked by that coordinate.
    ///
    /// # Panics
    /// If there is no such axis.
    #[doc(alias = "MPI_Cart_sub")]
    pub fn line(&self, axis: usize) -> &Comm {
        &self.lines[axis]
    }

    /// The same, for collectives.
    pub fn line_mut(&mut self, axis: usize) -> &mut Comm {
        &mut self.lines[axis]
    }

    /// Trades edges with both neighbours along an axis. It is a collective of the whole grid, but
    /// a rank waits only for its neighbours. The two directions are never confused, even if both
    /// neighbours are one rank, or this one.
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
    /// The ranks in this rank's row, ranked by column.
    pub fn row(&self) -> &Comm {
        self.line(1)
    }

    /// The same, for collectives.
    pub fn row_mut(&mut self) -> &mut Comm {
        self.line_mut(1)
    }

    /// The ranks in this rank's column, ranked by row.
    pub fn column(&self) -> &Comm {
        self.line(0)
    }

    /// The same, for collectives.
    pub fn column_mut(&mut self) -> &mut Comm {
        self.line_mut(0)
    }
}
