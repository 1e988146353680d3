//! Compression. Blocks of text are encoded independently, and so in parallel; a [`Joiner`] makes one file of them.

use std::io;
use std::mem::take;
use std::sync::Mutex;

use bytes::Bytes;
use flate2::{Compress, FlushCompress};
use logchute_common::batch::compress_block;
use logchute_common::sync::Locked;

use super::frame::Frame;
use super::settings::Compression;

/// The lowest level at which zlib-rs fits its Huffman codes to the data.
const GZIP_LEVEL: u32 = 2;
/// Deflate, no name, no time, Unix.
const GZIP_HEADER: &[u8] = &[0x1f, 0x8b, 8, 0, 0, 0, 0, 0, 0, 3];
const EMPTY_LAST_DEFLATE_BLOCK: &[u8] = &[3, 0];

static DEFLATERS: Mutex<Vec<Compress>> = Mutex::new(Vec::new());

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    Plain,
    /// One member per file.
    Gzip,
    /// A frame per block, so the channel's blocks need no second compression.
    ZstdFrames,
    /// One frame per file, since some Hadoop and Trino versions misread more.
    ZstdStream,
}

pub struct Block {
    bytes: Bytes,
    /// Of the text, for gzip's trailer.
    checksum: crc32fast::Hasher,
    text_bytes: usize,
}

impl Block {
    /// For bytes that need no encoding.
    pub fn ready(bytes: Bytes) -> Self {
        Self { bytes, checksum: crc32fast::Hasher::new(), text_bytes: 0 }
    }
}

impl Codec {
    /// `zstd` is the kind that suits the store's readers.
    pub fn new(compression: Compression, zstd: Self) -> Self {
        match compression {
            Compression::None => Self::Plain,
            Compression::Gzip => Self::Gzip,
            Compression::Zstd => zstd,
        }
    }

    pub fn extension(self) -> &'static str {
        match self {
            Self::Plain => "log",
            Self::Gzip => "log.gz",
            Self::ZstdFrames | Self::ZstdStream => "log.zst",
        }
    }

    pub fn encodes_blocks(self) -> bool {
        matches!(self, Self::Gzip | Self::ZstdFrames)
    }

    pub fn encode(self, text: Bytes) -> Block {
        match self {
            _ if text.is_empty() => Block::ready(text),
            Self::Plain | Self::ZstdStream => Block::ready(text),
            Self::ZstdFrames => Block::ready(compress_block(&text)),
            Self::Gzip => {
                let mut checksum = crc32fast::Hasher::new();
                checksum.update(&text);
                Block { bytes: deflate(&text), checksum, text_bytes: text.len() }
            }
        }
    }
}

/// Ends on a byte boundary without ending the stream, so that another such run can follow.
fn deflate(text: &[u8]) -> Bytes {
    let pooled = DEFLATERS.locked().pop();
    let mut deflater = pooled.unwrap_or_else(|| Compress::new(flate2::Compression::new(GZIP_LEVEL), false));
    let mut deflated = Vec::new();
    // The flush is complete once the deflater leaves room unused.
    while deflated.len() == deflated.capacity() {
        deflated.reserve(text.len() / 4 + 64);
        let rest = &text[deflater.total_in() as usize..];
        deflater.compress_vec(rest, &mut deflated, FlushCompress::Sync).expect("any bytes can be deflated");
    }
    deflater.reset();
    DEFLATERS.locked().push(deflater);
    deflated.shrink_to_fit();
    deflated.into()
}

/// The bytes of one file, until the store takes them.
pub struct Joiner {
    codec: Codec,
    output: Vec<Bytes>,
    output_bytes: usize,
    checksum: crc32fast::Hasher,
    text_bytes: usize,
    /// Used by [`Codec::ZstdStream`] alone.
    frame: Frame,
}

impl Joiner {
    pub fn new(codec: Codec) -> Self {
        let (output, checksum, frame) = Default::default();
        let mut joiner = Self { codec, output, output_bytes: 0, checksum, text_bytes: 0, frame };
        if codec == Codec::Gzip {
            joiner.emit(GZIP_HEADER.into());
        }
        joiner
    }

    /// Whether [`Joiner::push`] compresses.
    pub fn is_slow(&self) -> bool {
        self.codec == Codec::ZstdStream
    }

    pub fn push(&mut self, block: Block) -> io::Result<()> {
        let bytes =
            if self.codec == Codec::ZstdStream { self.frame.push(&block.bytes)? } else { block.bytes };
        self.checksum.combine(&block.checksum);
        self.text_bytes += block.text_bytes;
        self.emit(bytes);
        Ok(())
    }

    /// Returns the rest of the file.
    pub fn finish(mut self, last: Block) -> io::Result<Vec<Bytes>> {
        if self.codec == Codec::ZstdStream {
            let rest = take(&mut self.frame).finish(&last.bytes)?;
            self.emit(rest);
        } else {
            self.push(last)?;
        }
        if self.codec == Codec::Gzip {
            let (checksum, size) = (take(&mut self.checksum).finalize(), self.text_bytes as u32);
            self.emit(
                [EMPTY_LAST_DEFLATE_BLOCK, &checksum.to_le_bytes(), &size.to_le_bytes()].concat().into(),
            );
        }
        Ok(self.output)
    }

    pub fn output_bytes(&self) -> usize {
        self.output_bytes
    }

    pub fn take_output(&mut self) -> Vec<Bytes> {
        self.output_bytes = 0;
        take(&mut self.output)
    }

    pub fn memory_bytes(&self) -> usize {
        self.output_bytes + self.frame.memory_bytes()
    }

    fn emit(&mut self, bytes: Bytes) {
        self.output_bytes += bytes.len();
        self.output.extend(Some(bytes).filter(|bytes| !bytes.is_empty()));
    }
}

#[cfg(test)]
mod tests {
    use std::io::Read;

    use super::*;

    /// Text, noise that does not compress, and blocks of nothing.
    fn blocks() -> Vec<Bytes> {
        let mut random = fastrand::Rng::with_seed(1);
        let mut noise = vec![0; super::super::frame::ENCODER_BYTES];
        random.fill(&mut noise);
        let text = Bytes::from("GET /index.html 200\n".repeat(5000));
        vec![text.clone(), Bytes::new(), noise.into(), "x\n".into(), text, Bytes::new()]
    }

    fn file(codec: Codec, blocks: &[Bytes]) -> Vec<u8> {
        let (mut joiner, mut output) = (Joiner::new(codec), Vec::new());
        let (last, rest) = blocks.split_last().unwrap();
        for block in rest {
            joiner.push(codec.encode(block.clone())).unwrap();
            output.extend(joiner.take_output());
        }
        [output, joiner.finish(codec.encode(last.clone())).unwrap()].concat().concat()
    }

    #[test]
    fn a_reader_that_stops_after_one_member_or_frame_gets_everything() {
        let all = blocks();
        for blocks in (1..=all.len()).map(|count| &all[..count]) {
            let (mut gzip, mut zstd) = (Vec::new(), Vec::new());
            flate2::read::GzDecoder::new(&*file(Codec::Gzip, blocks)).read_to_end(&mut gzip).unwrap();
            let frame = file(Codec::ZstdStream, blocks);
            zstd::Decoder::new(&*frame).unwrap().single_frame().read_to_end(&mut zstd).unwrap();
            let frames = zstd::decode_all(&*file(Codec::ZstdFrames, blocks)).unwrap();
            assert!(
                [gzip, zstd, frames, file(Codec::Plain, blocks)].iter().all(|text| *text == blocks.concat())
            );
        }
    }
}
