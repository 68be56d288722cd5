//! Reduces a binary array on a grid of ranks.
//!
//! Each rank reduces one block. The ranks of a grid row share the same lines, so they combine their
//! results for those on the row's communicator; those of a grid column do so for the places across
//! the lines. The first column and the first row then hold the results, and rank 0 gathers them.

use std::fs::File;
use std::os::unix::fs::FileExt;

use rankwire::op::Max;
use rankwire::{Buffer, Comm, Grid};
use tracing::{Instrument, info_span};

use super::blocks::{Blocks, Tile};
use super::keys::{self, Key, Maxima, Order};
use super::{Bytes, Error, RawExtremes, Wanted};
use crate::fault::Fault;
use crate::table::npy::{Array, Element, Kind};
use crate::table::{Number, Reporter, Selection, Stream};

const TILE: u32 = 0;

pub(super) async fn reduce(
    comm: &mut Comm,
    reporter: &Reporter,
    array: &Array,
    bytes: Bytes,
    wanted: Wanted,
) -> Result<Option<RawExtremes>, Error> {
    match array.element.size {
        1 => reduce_as::<i8>(comm, reporter, array, bytes, wanted).await,
        2 => reduce_as::<i16>(comm, reporter, array, bytes, wanted).await,
        4 => reduce_as::<i32>(comm, reporter, array, bytes, wanted).await,
        _ => reduce_as::<i64>(comm, reporter, array, bytes, wanted).await,
    }
}

async fn reduce_as<K: Key>(
    comm: &mut Comm,
    reporter: &Reporter,
    array: &Array,
    bytes: Bytes,
    wanted: Wanted,
) -> Result<Option<RawExtremes>, Error> {
    let mut block = Block::<K>::new(comm, array, wanted);
    let mut grid = comm.grid(block.blocks.dims, [false; 2]).await?;
    let span = info_span!("scan");
    let read = match bytes {
        Bytes::Shared(file, _) => span.in_scope(|| block.read(&file)),
        Bytes::Dealt(Some(stream)) => block.deal(grid.comm(), stream).instrument(span).await?,
        Bytes::Dealt(None) => Ok(block.receive(grid.comm()).instrument(span).await?),
    };
    reporter.agree(comm, read).await??;
    Ok(block.combine(&mut grid).instrument(info_span!("combine")).await?)
}

pub(super) async fn reduce_generated(
    comm: &mut Comm,
    rows: u64,
    columns: u64,
    wanted: Wanted,
) -> Result<Option<RawExtremes>, Error> {
    let results = u128::from(wanted.rows()) * u128::from(rows)
        + u128::from(wanted.columns()) * u128::from(columns);
    let possible = match rows.checked_mul(columns) {
        Some(0) => Err(Fault::no_numbers()),
        Some(elements) if elements < 1 << 60 && crate::host::could_hold(32 * results) => Ok(()),
        _ => Err("it is too large for this host's memory to hold the results".into()),
    };
    Reporter::new(format!("a matrix of {rows}x{columns}")).agree(comm, possible).await??;

    let element = Element { kind: Kind::Signed, size: 8, big_endian: cfg!(target_endian = "big") };
    let array = Array::new(element, rows, columns);
    let mut block = Block::<i64>::new(comm, &array, wanted);
    let mut grid = comm.grid(block.blocks.dims, [false; 2]).await?;
    info_span!("scan").in_scope(|| {
        let mut elements = Vec::new();
        for tile in block.blocks.tiles_of(block.rank) {
            let value = |at: u64| i64::from((at as u32).wrapping_mul(2_654_435_761));
            elements.clear();
            elements.extend(tile.elements.clone().map(value));
            block.add(&tile, &elements);
        }
    });
    Ok(block.combine(&mut grid).instrument(info_span!("combine")).await?)
}

/// One rank's block, and its results so far.
struct Block<K> {
    array: Array,
    blocks: Blocks,
    rank: usize,
    along: Maxima<K>,
    across: Maxima<K>,
    /// For each of the table's columns from this block's first on, whether it is chosen.
    chosen: Option<Vec<bool>>,
    /// The chosen elements of a tile.
    packed: Vec<K>,
}

impl<K: Key> Block<K> {
    fn new(comm: &Comm, array: &Array, wanted: Wanted) -> Self {
        let (element, skip_nan) = (array.element, array.skip_missing);
        let rows = Maxima::new(wanted.rows().then(|| Order::ascending(element, skip_nan)));
        let columns = Maxima::new(wanted.columns().then(|| Order::descending(element, skip_nan)));
        let (along, across) = if array.transposed { (columns, rows) } else { (rows, columns) };
        let (blocks, rank) = (Blocks::new(array, comm.size()), comm.rank());
        let columns = match array.transposed {
            true => blocks.range(0, rank / blocks.dims[1]),
            false => blocks.range(1, rank % blocks.dims[1]),
        };
        let chosen = array.selection.as_ref().map(Selection::mask);
        let chosen = chosen.map(|mut mask| mask.split_off(columns.start as usize));
        Self { array: array.clone(), blocks, rank, along, across, chosen, packed: Vec::new() }
    }

    /// Rows take only the chosen columns. Minima are found for all, and picked at the end.
    fn add(&mut self, tile: &Tile, elements: &[K]) {
        let Some(chosen) = &self.chosen else {
            self.along.along(tile, elements);
            return self.across.across(tile, elements);
        };
        let lines = elements.chunks_exact(tile.width);
        self.packed.clear();
        if self.array.transposed {
            let lines = lines.zip(&chosen[tile.line..]).filter(|(_, chosen)| **chosen);
            self.packed.extend(lines.flat_map(|(line, _)| line));
            self.along.along(tile, elements);
            self.across.across(tile, &self.packed);
        } else {
            let chosen = &chosen[tile.column..][..tile.width];
            let places: Vec<usize> = (0..tile.width).filter(|&at| chosen[at]).collect();
            self.packed.extend(lines.flat_map(|line| places.iter().map(|&at| line[at])));
            if !places.is_empty() {
                self.along.along(&Tile { width: places.len(), ..tile.clone() }, &self.packed);
            }
            self.across.across(tile, elements);
        }
    }

    fn to_native(&self, elements: &mut [K]) {
        if self.array.element.kind == Kind::Boolean {
            keys::to_zero_or_one(elements);
        } else if self.array.element.swapped() {
            keys::swap_bytes(elements);
        }
    }

    /// Reduces the block from a file that this rank can read.
    fn read(&mut self, file: &File) -> Result<(), Fault> {
        let mut elements = Vec::new();
        for tile in self.blocks.tiles_of(self.rank) {
            elements.resize(tile.len(), K::MIN);
            let offset = self.array.start + tile.elements.start * size_of::<K>() as u64;
            file.read_exact_at(bytemuck::cast_slice_mut(&mut elements), offset)?;
            self.to_native(&mut elements);
            self.add(&tile, &elements);
        }
        Ok(())
    }

    /// Sends every tile of a stream to its rank, and then an empty one to all.
    async fn deal(
        &mut self,
        comm: &Comm,
        mut stream: Stream,
    ) -> rankwire::Result<Result<(), Fault>> {
        let mut read = Ok(());
        for tile in self.blocks.tiles() {
            let mut elements = comm.buffer_for_overwrite::<K>(tile.len());
            read = self.array.read(&mut stream, bytemuck::cast_slice_mut(&mut elements));
            if read.is_err() {
                break;
            }
            self.to_native(&mut elements);
            match tile.rank {
                0 => self.add(&tile, &elements),
                rank => comm.send(rank, TILE, elements).await?,
            }
        }
        for rank in 1..comm.size() {
            comm.send(rank, TILE, Vec::<K>::new()).await?;
        }
        Ok(read.and_then(|()| Array::expect_end(&mut stream)))
    }

    /// Reduces the tiles that rank 0 deals to this rank.
    async fn receive(&mut self, comm: &Comm) -> rankwire::Result<()> {
        let mut tiles = self.blocks.tiles_of(self.rank);
        loop {
            let elements = comm.recv::<Buffer<K>>(0, TILE).await?.data;
            match tiles.next() {
                Some(tile) if !elements.is_empty() => self.add(&tile, &elements),
                _ => return Ok(()),
            }
        }
    }

    async fn combine(self, grid: &mut Grid<2>) -> rankwire::Result<Option<RawExtremes>> {
        let mut results = [Vec::new(), Vec::new()];
        for (axis, maxima) in [self.along, self.across].into_iter().enumerate() {
            let Some(order) = maxima.order else { continue };
            let range = self.blocks.range(axis, grid.coords()[axis]);
            let keys = maxima.finish((range.end - range.start) as usize);

            let sharing = if axis == 0 { grid.row_mut() } else { grid.column_mut() };
            let Some(keys) = sharing.reduce(0, keys, Max).await? else { continue };
            let leading = if axis == 0 { grid.column_mut() } else { grid.row_mut() };
            for part in leading.gather(0, keys).await?.into_iter().flatten() {
                results[axis].extend(part.iter().map(|&key| order.number(key)));
            }
        }
        let [along, across]: [Vec<Number>; 2] = results;
        let (row_max, mut col_min) =
            if self.array.transposed { (across, along) } else { (along, across) };
        if self.array.skip_missing {
            // Another band of rows may yet have a value for the column.
            let empty = col_min.iter_mut().filter(|minimum| **minimum == Number::NAN);
            empty.for_each(|minimum| *minimum = Number::HIGHEST);
        }
        let columns = self.array.shape().1;
        let found = RawExtremes { row_max, col_min, columns, row_names: None, col_names: None };
        Ok((self.rank == 0).then(|| found.pick(self.array.selection.as_ref())))
    }
}
