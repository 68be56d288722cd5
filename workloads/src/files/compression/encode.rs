//! Compressing an output in chunks, so that cores and ranks can work side by side.
//!
//! A file is a header, everybody's chunks in order, and a trailer. For zstd a chunk is a frame. For
//! gzip it is a run of deflate blocks that ends on a byte, so the file has a single member: some
//! readers stop after the first, and say nothing.

use std::io::{self, Write};

use flate2::{Compress, FlushCompress};

use super::Compression;
use crate::cores::Cores;

/// On sorted text, the usual level 6 takes over half as long again to save one byte in a hundred.
const GZIP_LEVEL: u32 = 5;
/// Ranks exchange lines in step, so each must compress a little in every round rather than much in
/// some. Small chunks cost no size, since each may refer to the text before it.
const GZIP_CHUNK: usize = 128 << 10;
/// How far back deflate can refer.
const WINDOW: usize = 32 << 10;
/// A frame starts afresh, so it must be larger.
const ZSTD_CHUNK: usize = 1 << 20;

/// Deflate, no name and no time, made on Unix.
const GZIP_HEADER: [u8; 10] = [0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 3];
/// An empty deflate block that is marked as the last.
const LAST_BLOCK: [u8; 2] = [3, 0];

/// What a trailer must know of the bytes before they were compressed.
#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Checksum {
    crc: u64,
    len: u64,
}

impl Checksum {
    /// The checksum of these bytes and then those of `next`.
    pub fn then(self, next: Self) -> Self {
        let hasher = |sum: Self| crc32fast::Hasher::new_with_initial_len(sum.crc as u32, sum.len);
        let mut both = hasher(self);
        both.combine(&hasher(next));
        Self { crc: both.finalize().into(), len: self.len + next.len }
    }
}

/// Compresses one stretch of a file.
pub struct Encoder {
    compression: Compression,
    /// The end of what has been compressed, and then what does not yet make a chunk for each core.
    text: Vec<u8>,
    /// How much of `text` has been compressed.
    done: usize,
    checksum: Checksum,
}

impl Encoder {
    pub fn new(compression: Compression) -> Self {
        Self { compression, text: Vec::new(), done: 0, checksum: Checksum::default() }
    }

    /// What comes before the first stretch.
    pub fn header(&self) -> &'static [u8] {
        match self.compression {
            Compression::Gzip => &GZIP_HEADER,
            Compression::Zstd => &[],
        }
    }

    /// Takes `text`, and gives the chunks that it completes.
    pub fn push(&mut self, mut text: &[u8], cores: &Cores) -> io::Result<Vec<Vec<u8>>> {
        let (batch, mut chunks) = (self.chunk_len() * cores.count(), Vec::new());
        while let Some(rest_of_batch) = text.split_off(..self.done + batch - self.text.len()) {
            self.text.extend_from_slice(rest_of_batch);
            chunks.extend(self.flush(cores)?);
        }
        self.text.extend_from_slice(text);
        Ok(chunks)
    }

    /// Gives the last chunks of the stretch.
    pub fn flush(&mut self, cores: &Cores) -> io::Result<Vec<Vec<u8>>> {
        let results = cores.map((self.done..self.text.len()).step_by(self.chunk_len()), |start| {
            let (before, rest) = self.text.split_at(start);
            let chunk = &rest[..rest.len().min(self.chunk_len())];
            compress(self.compression, &before[start.saturating_sub(WINDOW)..], chunk)
        });
        self.text.drain(..self.text.len().saturating_sub(WINDOW));
        self.done = self.text.len();
        let mut chunks = Vec::new();
        for result in results {
            let (chunk, checksum) = result?;
            self.checksum = self.checksum.then(checksum);
            chunks.push(chunk);
        }
        Ok(chunks)
    }

    /// Returns the checksum of the chunks that have been returned so far.
    pub fn checksum(&self) -> Checksum {
        self.checksum
    }

    /// What comes after the last stretch, given the checksum of all of them.
    pub fn trailer(&self, whole: Checksum) -> io::Result<Vec<u8>> {
        match self.compression {
            // The format keeps only the low 32 bits of the length.
            Compression::Gzip => {
                let [crc, len] = [whole.crc, whole.len].map(|word| (word as u32).to_le_bytes());
                Ok([&LAST_BLOCK[..], &crc, &len].concat())
            }
            // An empty file is not zstd, but an empty frame is.
            Compression::Zstd if whole.len == 0 => zstd_frame(&[]),
            Compression::Zstd => Ok(Vec::new()),
        }
    }

    fn chunk_len(&self) -> usize {
        match self.compression {
            Compression::Gzip => GZIP_CHUNK,
            Compression::Zstd => ZSTD_CHUNK,
        }
    }
}

fn compress(
    compression: Compression,
    before: &[u8],
    text: &[u8],
) -> io::Result<(Vec<u8>, Checksum)> {
    let (chunk, crc) = match compression {
        Compression::Gzip => (deflate_blocks(before, text)?, crc32fast::hash(text)),
        Compression::Zstd => (zstd_frame(text)?, 0),
    };
    Ok((chunk, Checksum { crc: crc.into(), len: text.len() as u64 }))
}

fn deflate_blocks(before: &[u8], text: &[u8]) -> io::Result<Vec<u8>> {
    let mut deflate = Compress::new(flate2::Compression::new(GZIP_LEVEL), false);
    deflate.set_dictionary(before)?;
    let (mut blocks, start) = (Vec::new(), deflate.total_in());
    // The flush is complete once it leaves room unused.
    while blocks.len() == blocks.capacity() {
        blocks.reserve(text.len() / 2 + 64);
        let rest = &text[(deflate.total_in() - start) as usize..];
        deflate.compress_vec(rest, &mut blocks, FlushCompress::Sync)?;
    }
    Ok(blocks)
}

fn zstd_frame(text: &[u8]) -> io::Result<Vec<u8>> {
    let mut compressor = zstd::bulk::Compressor::new(zstd::DEFAULT_COMPRESSION_LEVEL)?;
    compressor.include_checksum(true)?;
    compressor.compress(text)
}

/// A writer that optionally compresses a whole file. The file is complete only after
/// [`finish`](Self::finish).
pub struct Compressed<W> {
    output: W,
    encoder: Option<Encoder>,
}

impl<W: Write> Compressed<W> {
    /// Creates the writer and writes the format's header. Without a `compression`, bytes pass
    /// through unchanged.
    pub fn new(mut output: W, compression: Option<Compression>) -> io::Result<Self> {
        let encoder = compression.map(Encoder::new);
        output.write_all(encoder.as_ref().map_or(&[], Encoder::header))?;
        Ok(Self { output, encoder })
    }

    /// Writes the buffered data and the format's trailer.
    pub fn finish(mut self) -> io::Result<()> {
        self.flush()?;
        if let Some(encoder) = self.encoder {
            self.output.write_all(&encoder.trailer(encoder.checksum())?)?;
        }
        self.output.flush()
    }
}

impl<W: Write> Write for Compressed<W> {
    fn write(&mut self, text: &[u8]) -> io::Result<usize> {
        let Some(encoder) = &mut self.encoder else { return self.output.write(text) };
        encoder
            .push(text, &Cores::ONE)?
            .iter()
            .try_for_each(|chunk| self.output.write_all(chunk))?;
        Ok(text.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        if let Some(encoder) = &mut self.encoder {
            encoder
                .flush(&Cores::ONE)?
                .iter()
                .try_for_each(|chunk| self.output.write_all(chunk))?;
        }
        self.output.flush()
    }
}

#[cfg(test)]
mod tests {
    use std::io::{Cursor, Read};

    use super::*;
    use crate::files::compression::decompressed;

    fn compressed(text: &[u8], compression: Compression) -> Vec<u8> {
        let mut file = Vec::new();
        let mut writer = Compressed::new(&mut file, Some(compression)).unwrap();
        text.chunks(700_001).for_each(|piece| writer.write_all(piece).unwrap());
        writer.finish().unwrap();
        file
    }

    fn read(file: &[u8]) -> io::Result<Vec<u8>> {
        let mut text = Vec::new();
        decompressed(Cursor::new(file.to_vec()))?.read_to_end(&mut text).map(|_| text)
    }

    #[test]
    fn bytes_that_do_not_shrink_come_back_at_any_length() {
        let mut noise = vec![0; 2 * ZSTD_CHUNK + 1];
        fastrand::Rng::with_seed(1).fill(&mut noise);
        for compression in [Compression::Gzip, Compression::Zstd] {
            for len in (0..300).chain([GZIP_CHUNK, ZSTD_CHUNK - 1, ZSTD_CHUNK, noise.len()]) {
                let file = compressed(&noise[..len], compression);
                assert!(!file.is_empty() && read(&file).unwrap() == noise[..len], "{len}");
            }
        }
    }

    #[test]
    fn members_are_all_read_and_a_cut_within_one_is_an_error() {
        for compression in [Compression::Gzip, Compression::Zstd] {
            let [first, second] = [b"one\n", b"two\n"].map(|text| compressed(text, compression));
            let both = [&first[..], &second].concat();
            assert_eq!(read(&both).unwrap(), b"one\ntwo\n");
            for cut in (4..both.len()).filter(|&cut| cut != first.len()) {
                let error = read(&both[..cut]).unwrap_err().to_string();
                assert_eq!(error, format!("its {compression} data is cut short"), "at {cut}");
            }
            let followed = read(&[&both[..], b"and some plain text\n"].concat()).unwrap_err();
            assert!(followed.to_string().contains("followed by other data"), "{followed}");
        }
    }
}
