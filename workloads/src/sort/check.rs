//! Finds the first line that is out of order, holding only two lines at a time.
//!
//! Each rank compares the neighbours in its range, and rank 0 those on both sides of each cut.

use std::fmt;
use std::io::{self, BufRead, BufReader, Read};

use rankwire::Comm;

use super::budget::Budget;
use super::encode::{Origin, RecordReader};
use super::format::{Format, LONGEST_LINE, check_line_length};
use super::sources::Sources;
use super::stats::{Meter, Phase};
use crate::fault::{Fault, IoContext};

/// The first line that is out of order. It is displayed in the form that GNU sort reports.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Disorder {
    /// The name of the input that contains the line.
    pub input: String,
    /// The line's number in that input, counted from 1. A CSV row counts as one line.
    pub number: u64,
    /// The line, without its terminator.
    pub line: Vec<u8>,
}

impl fmt::Display for Disorder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let line = String::from_utf8_lossy(&self.line);
        write!(f, "{}:{}: disorder: {line}", self.input, self.number)
    }
}

/// A rank's records, as far as they are in order.
#[derive(Default, rkyv::Archive, rkyv::Serialize, rkyv::Deserialize)]
struct Stretch {
    input: String,
    part: u64,
    /// This is 1 if a header precedes the records, and otherwise 0.
    skipped: u64,
    count: u64,
    first: Vec<u8>,
    last: Vec<u8>,
    /// The record after the last, if that is out of order.
    offender: Option<Vec<u8>>,
}

/// Rank 0 gets the answer. There must be only one input.
pub async fn check(
    comm: &mut Comm,
    mut sources: Sources,
    format: &Format,
    budget: &Budget,
    meter: &mut Meter,
) -> Result<Option<Disorder>, Fault> {
    let (mut reader, mut mine) = (RecordReader::new(format, &budget.cores), Stretch::default());
    let mut take = |source: &mut dyn Read, origin: &Origin, _: &mut Meter| {
        let mut records = BufReader::with_capacity(256 << 10, reader.open(source, origin));
        (mine.input, mine.part) = (origin.name.clone(), origin.position.part);
        mine.scan(&mut records, format).to(origin.action())?;
        mine.skipped = records.get_ref().has_skipped_header().into();
        Ok(())
    };
    sources.keep_streams();
    sources.read(comm, format.ends, &mut take, budget, meter).await?;
    let all = comm.gather(0, comm.value(&mine)?);
    let Some(all) = meter.wait(Phase::Read, all).await? else { return Ok(None) };

    let (mut last, mut part, mut passed) = (None::<Vec<u8>>, 0, 0);
    for stretch in all.iter() {
        let stretch: Stretch = stretch.deserialize()?;
        if stretch.count + stretch.skipped == 0 {
            continue;
        }
        if std::mem::replace(&mut part, stretch.part) != part {
            passed = 0;
        }
        passed += stretch.skipped;
        if stretch.count == 0 {
            continue;
        }
        let offender = match last {
            Some(last) if !in_order(&last, &stretch.first, format) => Some((0, stretch.first)),
            _ => stretch.offender.map(|record| (stretch.count, record)),
        };
        if let Some((before, record)) = offender {
            let mut line = Vec::new();
            format.encoder.decode(&record, &mut line);
            line.pop();
            return Ok(Some(Disorder { input: stretch.input, number: passed + before + 1, line }));
        }
        (last, passed) = (Some(stretch.last), passed + stretch.count);
    }
    Ok(None)
}

impl Stretch {
    fn scan(&mut self, records: &mut impl BufRead, format: &Format) -> io::Result<()> {
        // A line that is encoded has been measured already.
        let limit = if format.is_verbatim() { LONGEST_LINE as u64 + 1 } else { u64::MAX };
        let mut record = Vec::new();
        while records.take(limit).read_until(b'\n', &mut record)? > 0 {
            if record.pop_if(|byte| *byte == b'\n').is_none() {
                check_line_length(record.len(), format.ends)?;
            }
            if self.count == 0 {
                self.first.clone_from(&record);
            } else if !in_order(&self.last, &record, format) {
                self.offender = Some(record);
                break;
            }
            std::mem::swap(&mut self.last, &mut record);
            record.clear();
            self.count += 1;
        }
        Ok(())
    }
}

fn in_order(record: &[u8], next: &[u8], format: &Format) -> bool {
    let repeats = || format.encoder.keys_of(record) == format.encoder.keys_of(next);
    format.order.compare(record, next).is_le() && !(format.unique && repeats())
}
