//! Reading and writing cells.

use std::io::{self, BufWriter, Write};

use npyz::WriterBuilder;
use rankwire::Comm;

use super::{Cells, Error};
use crate::fault::Fault;
use crate::table::npy::{Array, Kind};
use crate::table::text::{Layout, Pieces, Rows, Scanner, Shape, Tally};
use crate::table::{Body, Input, Number, Reporter, Selection, Stream};

/// Elements that are read or written at a time.
const BATCH: usize = 32 << 10;

impl Cells {
    /// Reads a table of one row or one column. Rank 0 gets the cells, to pass to
    /// [`scatter`](super::scatter), and the other ranks get `None`. If the path contains `{rank}`,
    /// every rank gets the cells of its own file instead.
    ///
    /// Every value must be a whole number that fits in an `i64`, though it may be stored as a
    /// float. If one rank cannot read its input, all ranks get the same error.
    pub async fn read(comm: &mut Comm, mut input: Input) -> Result<Option<Self>, Error> {
        let reads = input.choose_own(comm).await?? || comm.rank() == 0;
        let reporter = input.reporter.clone();
        let read = || {
            let _span = tracing::info_span!("read", name = reporter.name).entered();
            let (format, stream) = input.open()?;
            match format.body {
                Body::Npy(array) => read_npy(&array, format.version.is_some(), stream),
                Body::Text(layout) => read_text(&layout, stream, &reporter),
            }
        };
        let cells = reads.then(read).transpose();
        Ok(reporter.agree(comm, cells).await??)
    }

    /// Writes the cells as text, one value per line.
    pub fn write_text(&self, mut output: impl Write) -> io::Result<()> {
        let _span = tracing::info_span!("write").entered();
        let mut text = Vec::new();
        for batch in self.chunks(BATCH) {
            text.clear();
            for &cell in batch {
                text.extend_from_slice(itoa::Buffer::new().format(cell).as_bytes());
                text.push(b'\n');
            }
            output.write_all(&text)?;
        }
        output.flush()
    }

    /// Writes the cells as a one-dimensional `.npy` array of `int64`.
    pub fn write_npy(&self, output: impl Write) -> io::Result<()> {
        let _span = tracing::info_span!("write").entered();
        let mut output = BufWriter::with_capacity(BATCH * size_of::<i64>(), output);
        let options = npyz::WriteOptions::new().default_dtype().shape(&[self.len() as u64]);
        let mut array = options.writer(&mut output).begin_nd()?;
        array.extend(self.iter().copied())?;
        array.finish()?;
        output.flush()
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        error.to_string().into()
    }
}

fn not_a_vector(rows: u64, columns: u64) -> Fault {
    format!("it has {rows} rows and {columns} columns; the stencil takes one row or one column, which --columns can choose")
        .into()
}

fn read_npy(array: &Array, length_checked: bool, mut stream: Stream) -> Result<Cells, Fault> {
    let (rows, columns) = array.shape();
    let chosen = array.selection.as_ref().map_or(columns, |it| it.chosen.len() as u64);
    if rows > 1 && chosen > 1 {
        return Err(not_a_vector(rows, chosen));
    }
    if array.selection.is_some() || array.skip_missing {
        return read_some_of_npy(array, stream);
    }
    let (len, element) = (array.width as usize, array.element);
    let mut cells = Cells::zeroed(if length_checked { len } else { 0 })?;
    let mut bytes = Vec::new();
    for start in (0..len).step_by(BATCH) {
        cells.set_len(len.min(start + BATCH))?;
        let batch = &mut cells[start..];
        if element.kind == Kind::Signed && element.size == 8 && !element.swapped() {
            array.read(&mut stream, bytemuck::cast_slice_mut(batch))?;
            continue;
        }
        bytes.resize(batch.len() * element.size, 0);
        array.read(&mut stream, &mut bytes)?;
        for ((cell, stored), at) in batch.iter_mut().zip(bytes.chunks(element.size)).zip(start..) {
            let number = element.decode(stored);
            *cell = whole(number).ok_or_else(|| not_whole(at as u64, number))?;
        }
    }
    Array::expect_end(&mut stream)?;
    Ok(cells)
}

/// Reads the elements that are chosen and not skipped.
fn read_some_of_npy(array: &Array, mut stream: Stream) -> Result<Cells, Fault> {
    let (mask, size) = (array.selection.as_ref().map(Selection::mask), array.element.size);
    let (mut collector, mut bytes) = (Collector::new(array.selection.as_ref())?, Vec::new());
    let len = array.lines * array.width;
    for start in (0..len).step_by(BATCH) {
        bytes.resize((len - start).min(BATCH as u64) as usize * size, 0);
        array.read(&mut stream, &mut bytes)?;
        for (stored, at) in bytes.chunks(size).zip(start..) {
            let column =
                if array.transposed { at / array.width } else { at % array.width } as usize;
            let number = array.element.decode(stored);
            let is_skipped = array.skip_missing && number == Number::NAN;
            if !is_skipped && mask.as_ref().is_none_or(|mask| mask[column]) {
                collector.cell(column, whole(number).ok_or_else(|| not_whole(at, number))?);
            }
        }
        collector.flush()?;
    }
    Array::expect_end(&mut stream)?;
    collector.finish()
}

fn not_whole(at: u64, number: Number) -> Fault {
    format!("element {at} is {number}, which is not a whole number of 64 bits").into()
}

fn whole(number: Number) -> Option<i64> {
    let double = number.to_f64();
    number.as_integer().or((double.fract() == 0.0).then_some(double as i128))?.try_into().ok()
}

fn read_text(layout: &Layout, stream: Stream, reporter: &Reporter) -> Result<Cells, Fault> {
    let mut pieces = Pieces::new(stream, layout.dialect, true);
    let mut scanner = Scanner::new(layout, 0);
    let mut collector = Collector::new(layout.selection.as_ref())?;
    while let piece @ [_, ..] = pieces.next()?
        && scanner.feed(piece, &mut collector)
    {
        collector.flush()?;
    }
    let mut tally = Tally::new::<i64>(layout);
    tally.add(&scanner.finish())?;
    let Shape { rows, columns, notes } = tally.finish()?;
    let chosen = layout.selection.as_ref().map_or(columns, |it| it.chosen.len());
    if rows > 1 && chosen > 1 {
        return Err(not_a_vector(rows as u64, chosen as u64));
    }
    reporter.note(notes);
    collector.finish()
}

/// Collects the cells, which arrive in the file's order.
struct Collector<'a> {
    cells: Cells,
    batch: Vec<i64>,
    /// If several columns are selected, the table has one row. This holds the selection and that
    /// row.
    row: Option<(&'a Selection, Vec<Option<i64>>)>,
}

impl<'a> Collector<'a> {
    fn new(selection: Option<&'a Selection>) -> Result<Self, Fault> {
        let row = selection.filter(|it| it.chosen.len() > 1).map(|it| (it, vec![None; it.width]));
        Ok(Self { cells: Cells::zeroed(0)?, batch: Vec::new(), row })
    }

    fn flush(&mut self) -> Result<(), Fault> {
        self.cells.extend(&self.batch)?;
        self.batch.clear();
        Ok(())
    }

    fn finish(mut self) -> Result<Cells, Fault> {
        if let Some((selection, row)) = &self.row {
            self.batch.extend(selection.pick(row).into_iter().flatten());
        }
        self.flush()?;
        if self.cells.is_empty() { Err(Fault::no_numbers()) } else { Ok(self.cells) }
    }
}

impl Rows for Collector<'_> {
    type Cell = i64;

    #[inline]
    fn cell(&mut self, column: usize, cell: i64) {
        match &mut self.row {
            Some((_, row)) => row[column] = Some(cell),
            None => self.batch.push(cell),
        }
    }

    fn end_row(&mut self) {}
}
