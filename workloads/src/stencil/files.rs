//! Reading and writing cells.

use std::io::{self, BufWriter, Write};

use npyz::WriterBuilder;
use rankwire::Comm;

use super::{Cells, Error};
use crate::table::npy::{Array, Kind};
use crate::table::text::{Layout, Pieces, Rows, Scanner, Tally};
use crate::table::{Body, Fault, Input, Number, Reporter, Stream};

/// Elements that are read or written at a time.
const BATCH: usize = 32 << 10;

impl Cells {
    /// Reads a table of one row or one column. Rank 0 gets it, to [`scatter`](super::scatter), and
    /// the others `None`. With `{rank}` in the path, every rank gets its own part instead.
    ///
    /// Every value must be a whole number that fits in an `i64`, though it may be stored as a float.
    /// If one rank cannot read, all get the same error.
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
        Ok(reporter.together(comm, cells).await??)
    }

    /// Writes one value per line.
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

    /// Writes a one-dimensional `.npy` array of `int64`.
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
    format!("it has {rows} rows and {columns} columns; the stencil takes one row or one column")
        .into()
}

fn read_npy(array: &Array, length_checked: bool, mut stream: Stream) -> Result<Cells, Fault> {
    match (array.lines, array.transposed) {
        (1, _) => {}
        (_, false) => return Err(not_a_vector(array.lines, array.width)),
        (_, true) => return Err(not_a_vector(array.width, array.lines)),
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
            *cell = whole(number).ok_or_else(|| {
                format!("element {at} is {number}, which is not a whole number of 64 bits")
            })?;
        }
    }
    Array::expect_end(&mut stream)?;
    Ok(cells)
}

fn whole(number: Number) -> Option<i64> {
    let double = number.to_f64();
    number.as_integer().or((double.fract() == 0.0).then_some(double as i128))?.try_into().ok()
}

fn read_text(layout: &Layout, stream: Stream, reporter: &Reporter) -> Result<Cells, Fault> {
    let mut pieces = Pieces::new(stream, layout.dialect, true);
    let mut scanner = Scanner::new(layout.dialect, 0);
    let (mut cells, mut values) = (Cells::zeroed(0)?, Vec::new());
    while let piece @ [_, ..] = pieces.next()?
        && scanner.feed(piece, &mut values)
    {
        cells.extend(&values)?;
        values.clear();
    }
    let mut tally = Tally::new::<i64>(layout);
    tally.add(&scanner.finish())?;
    let (width, notes) = tally.finish()?;
    if width != 1 && width != cells.len() {
        return Err(not_a_vector((cells.len() / width) as u64, width as u64));
    }
    reporter.note(notes);
    Ok(cells)
}

impl Rows for Vec<i64> {
    type Cell = i64;

    fn cell(&mut self, _: usize, cell: i64) {
        self.push(cell);
    }

    fn end_row(&mut self) {}
}
