//! Reduces a matrix in text form. Parsing is most of the work, so the ranks share the file by
//! bytes.
//!
//! A rank scans stretches of the file, which may begin and end within a row. Rank 0 gathers what
//! they found in the file's order, joins the rows that were cut, and checks the widths. Column
//! minima stay with their ranks until the end.

use std::convert::Infallible;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};

use rankwire::{Buffer, Comm, op};
use tracing::{Instrument, info_span};

use super::{Bytes, Error, RawExtremes, Wanted};
use crate::agree;
use crate::deal::{Block, Round, Source};
use crate::fault::Fault;
use crate::table::text::{Dialect, Layout, Pieces, Rows, Scan, Scanner, Shape, Tally, share_of};
use crate::table::{Number, Reporter, Stream};

/// Ends each label on its way to rank 0. UTF-8 never holds this byte.
const END_OF_LABEL: u8 = 0xff;

pub(super) async fn reduce(
    comm: &mut Comm,
    reporter: &Reporter,
    layout: &Layout,
    bytes: Bytes,
    wanted: Wanted,
) -> Result<Option<RawExtremes>, Error> {
    let mut mine = Partial::new(wanted);
    let mut all = Joined::new(layout);
    match bytes {
        Bytes::Shared(mut file, len) => {
            let scan =
                info_span!("scan").in_scope(|| scan_share(comm, &file, len, layout, &mut mine));
            let scan = reporter.agree(comm, scan).await??;
            if agree::lowest_rank(comm, scan.is_cut_short()).await?.is_none() {
                all.gather(comm, scan, &mut mine).await?;
            } else {
                // Only a reader that starts at the top knows where quotes and remarks end.
                let rewound = file.seek(SeekFrom::Start(layout.start)).map_err(Fault::from);
                reporter.agree(comm, rewound).await??;
                let stream =
                    (comm.rank() == 0).then(|| Box::new(file.take(len - layout.start)) as _);
                mine = Partial::new(wanted);
                scan_dealt(comm, stream, layout, &mut mine, &mut all)
                    .instrument(info_span!("scan"))
                    .await?;
            }
        }
        Bytes::Dealt(stream) => {
            scan_dealt(comm, stream, layout, &mut mine, &mut all)
                .instrument(info_span!("scan"))
                .await?;
        }
    }

    let combine = async {
        let tally = (comm.rank() == 0).then(|| all.tally.and_then(Tally::finish)).transpose();
        let shape = reporter.agree(comm, tally).await??;
        let columns = shape.as_ref().map(|shape| Buffer::from(vec![shape.columns]));
        let columns = comm.bcast(0, columns).await?[0];
        // A rank may have seen only some of the columns, or none.
        mine.col_min.resize(if wanted.columns() { columns } else { 0 }, Number::HIGHEST);
        let col_min = comm.reduce(0, mine.col_min, op::from_fn(Number::min)).await?;
        let Some((col_min, Shape { rows, notes, .. })) = col_min.zip(shape) else {
            return Ok(None);
        };
        reporter.note(notes);
        all.row_max.truncate(rows);
        let has_labels = layout.selection.as_ref().is_some_and(|it| it.labels.is_some());
        let labels = all.labels.split(|&byte| byte == END_OF_LABEL).take(rows);
        let found = RawExtremes {
            row_max: all.row_max,
            col_min: col_min.to_vec(),
            columns: columns as u64,
            row_names: has_labels
                .then(|| labels.map(|it| String::from_utf8_lossy(it).into()).collect()),
            col_names: layout.names(),
        };
        Ok(Some(found.pick(layout.selection.as_ref())))
    };
    combine.instrument(info_span!("combine")).await
}

/// Scans this rank's own range of a file.
fn scan_share(
    comm: &Comm,
    mut file: &File,
    len: u64,
    layout: &Layout,
    mine: &mut Partial,
) -> Result<Scan, Fault> {
    let (range, column) = share_of(file, len, layout, comm.rank(), comm.size())?;
    file.seek(SeekFrom::Start(range.start))?;
    let ends_table = range.end == len && !range.is_empty();
    let mut pieces = Pieces::new(file.take(range.end - range.start), layout.dialect, ends_table);
    let mut scanner = Scanner::new(layout, column);
    while let piece @ [_, ..] = pieces.next()?
        && scanner.feed(piece, mine)
    {}
    Ok(scanner.finish())
}

/// Scans a stream that rank 0 deals out, until its end or the first fault.
async fn scan_dealt(
    comm: &mut Comm,
    stream: Option<Stream>,
    layout: &Layout,
    mine: &mut Partial,
    all: &mut Joined<'_>,
) -> rankwire::Result<()> {
    let mut source = stream.map(|stream| PieceSource::new(stream, layout.dialect));
    loop {
        let Ok(mut round) = Round::start(comm, source.as_mut());
        if let Some(error) = source.as_mut().and_then(|source| source.error.take()) {
            all.tally = Err(error.into());
        }
        let block = round.block().await?;
        let mut scanner = Scanner::new(layout, block.positions[0]);
        scanner.feed(&block.text, mine);
        all.gather(comm, scanner.finish(), mine).await?;
        if !round.finish().await? {
            return Ok(());
        }
        if let Some(source) = &mut source {
            source.has_ended |= all.tally.is_err();
        }
    }
}

/// Cuts a stream between cells. A block's one position is the column at which it begins.
///
/// A failed read ends the stream like any other end, so that no rank is left waiting.
struct PieceSource {
    pieces: Pieces<Stream>,
    dialect: Dialect,
    column: u64,
    has_ended: bool,
    error: Option<io::Error>,
}

impl PieceSource {
    fn new(stream: Stream, dialect: Dialect) -> Self {
        let pieces = Pieces::new(stream, dialect, true);
        Self { pieces, dialect, column: 0, has_ended: false, error: None }
    }
}

impl Source for PieceSource {
    type Position = u64;
    type Error = Infallible;

    fn next(&mut self, comm: &Comm) -> Result<Block<u64>, Infallible> {
        let piece = match (!self.has_ended).then(|| self.pieces.next()) {
            Some(Ok(piece)) => piece,
            Some(Err(error)) => {
                self.error = Some(error);
                &[]
            }
            None => &[],
        };
        let mut text = comm.buffer_for_overwrite(piece.len());
        text.copy_from_slice(piece);
        let positions = vec![self.column].into();
        self.column = self.dialect.column_after(self.column, piece);
        self.has_ended = piece.is_empty();
        Ok(Block { text: text.freeze(), positions })
    }

    fn has_ended(&self) -> bool {
        self.has_ended
    }
}

/// What one rank has found.
struct Partial {
    wanted: Wanted,
    /// The maxima of the rows that ended in the current stretch.
    row_max: Vec<Number>,
    labels: Vec<u8>,
    /// The maximum so far of the row that has not ended.
    open_row: Number,
    col_min: Vec<Number>,
}

impl Partial {
    fn new(wanted: Wanted) -> Self {
        Self {
            wanted,
            row_max: Vec::new(),
            labels: Vec::new(),
            open_row: Number::LOWEST,
            col_min: Vec::new(),
        }
    }
}

impl Rows for Partial {
    type Cell = Number;

    #[inline(always)]
    fn cell(&mut self, column: usize, cell: Number) {
        self.open_row = self.open_row.max(cell);
        if let Some(minimum) = self.col_min.get_mut(column) {
            *minimum = (*minimum).min(cell);
        } else if self.wanted.columns() {
            self.col_min.resize(column, Number::HIGHEST);
            self.col_min.push(cell);
        }
    }

    fn label(&mut self, label: &str) {
        if self.wanted.rows() {
            self.labels.extend_from_slice(label.as_bytes());
            self.labels.push(END_OF_LABEL);
        }
    }

    #[inline]
    fn end_row(&mut self) {
        let maximum = std::mem::replace(&mut self.open_row, Number::LOWEST);
        if self.wanted.rows() {
            self.row_max.push(maximum);
        }
    }
}

/// What rank 0 knows of the file so far.
struct Joined<'a> {
    tally: Result<Tally<'a>, Fault>,
    row_max: Vec<Number>,
    labels: Vec<u8>,
    open_row: Number,
}

impl<'a> Joined<'a> {
    fn new(layout: &'a Layout) -> Self {
        Self {
            tally: Ok(Tally::new::<Number>(layout)),
            row_max: Vec::new(),
            labels: Vec::new(),
            open_row: Number::LOWEST,
        }
    }

    /// Appends the stretch that each rank has just scanned.
    async fn gather(
        &mut self,
        comm: &mut Comm,
        scan: Scan,
        mine: &mut Partial,
    ) -> rankwire::Result<()> {
        // The open row travels as the last one.
        let mut rows = std::mem::take(&mut mine.row_max);
        rows.push(std::mem::replace(&mut mine.open_row, Number::LOWEST));
        let scan = comm.value(&(scan, std::mem::take(&mut mine.labels)))?;
        let (scans, rows) = (comm.gather(0, scan), comm.gather(0, rows));
        let (Some(scans), Some(rows)) = (scans.await?, rows.await?) else { return Ok(()) };

        for (scan, rows) in scans.iter().zip(rows) {
            let (scan, labels) = scan.deserialize()?;
            self.labels.extend(labels);
            if let Ok(tally) = &mut self.tally
                && let Err(fault) = tally.add(&scan)
            {
                self.tally = Err(fault);
            }
            self.row_max.push(self.open_row.max(rows[0]));
            self.row_max.extend_from_slice(&rows[1..]);
            self.open_row = self.row_max.pop().expect("one was just pushed");
        }
        Ok(())
    }
}
