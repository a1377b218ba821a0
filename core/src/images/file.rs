//! An image's size as a trainer decodes it, from its header, and whether its end is there.

use std::fs::File;
use std::io::{BufRead, BufReader, Cursor, Read, Seek, SeekFrom};
use std::path::Path;
use std::sync::LazyLock;

use anyhow::{Context, Result, bail, ensure};
use imagesize::ImageType;
use memchr::memmem;
use regex::bytes::Regex;
use xxhash_rust::xxh3::Xxh3Default;

use super::Size;
use crate::processor::catch_panic;
use crate::read::LARGEST_RECORD;

/// Pillow refuses to open more.
const MOST_PIXELS: usize = 178_956_970;
/// Room for the largest EXIF block and what follows it.
const HEAD_BYTES: u64 = 96 << 10;
const TAIL_BYTES: u64 = 32;

pub struct Measured {
    pub size: Size,
    /// Of all that was read.
    pub hash: u64,
}

fn open(path: &Path) -> Result<(File, u64)> {
    // Opening a pipe would wait for ever.
    let facts = path.metadata()?;
    ensure!(facts.is_file(), "it is not a regular file");
    ensure!(facts.len() <= LARGEST_RECORD as u64, "it is over the limit of {} MiB", LARGEST_RECORD >> 20);
    Ok((File::open(path)?, facts.len()))
}

pub fn read_whole(path: &Path) -> Result<Vec<u8>> {
    let (mut file, length) = open(path)?;
    stretch(&mut file, 0, length)
}

/// Reads only the start and the end of a sound file.
pub fn measure_file(path: &Path) -> Result<Measured> {
    let (file, length) = open(path)?;
    measure(BufReader::new(file), length, HEAD_BYTES)
}

pub fn measure_bytes(bytes: &[u8], decodes: bool) -> Result<Measured> {
    let measured = measure(Cursor::new(bytes), bytes.len() as u64, u64::MAX)?;
    if decodes {
        let mut reader = image::ImageReader::new(Cursor::new(bytes)).with_guessed_format()?;
        let mut limits = image::Limits::default();
        limits.max_alloc = Some(8 * MOST_PIXELS as u64);
        reader.limits(limits);
        catch_panic(|| reader.decode()).ok().context("it cannot be decoded")?.context("it cannot be decoded")?;
    }
    Ok(measured)
}

fn stretch(source: &mut (impl Read + Seek), start: u64, length: u64) -> Result<Vec<u8>> {
    let mut bytes = vec![0; length as usize];
    source.seek(SeekFrom::Start(start))?;
    source.read_exact(&mut bytes)?;
    Ok(bytes)
}

fn measure(mut source: impl BufRead + Seek, length: u64, head_bytes: u64) -> Result<Measured> {
    let head = stretch(&mut source, 0, length.min(head_bytes))?;
    let tail = stretch(&mut source, length.saturating_sub(TAIL_BYTES), length.min(TAIL_BYTES))?;
    let stated_length = |at: usize| head[at..].first_chunk().map_or(0, |bytes| u64::from(u32::from_le_bytes(*bytes)));
    let is_whole = match imagesize::image_type(&head) {
        // Cameras and editors put more after the end.
        Ok(ImageType::Jpeg) => tail.ends_with(JPEG_END) || has_jpeg_end(&stretch(&mut source, 0, length)?),
        Ok(ImageType::Png) => has_png_end(&tail) || has_png_end(&stretch(&mut source, 0, length)?),
        Ok(ImageType::Gif) => tail.iter().rfind(|byte| !b"\0\r\n".contains(byte)) == Some(&b';'),
        Ok(ImageType::Webp) => stated_length(4) + 8 <= length,
        Ok(ImageType::Bmp) => stated_length(2) <= length,
        _ => bail!("it is no JPEG, PNG, WebP, GIF or BMP"),
    };
    ensure!(is_whole, "it is cut short");

    source.rewind()?;
    let found = imagesize::reader_size(&mut source).ok().context("its header is damaged")?;
    // A BMP that runs from the top down has a negative height.
    let (mut width, mut height) = (found.width, (found.height as i32).unsigned_abs() as usize);
    if head.starts_with(b"GIF") {
        // Its first frame may reach beyond the size that it states.
        source.rewind()?;
        let mut frames = gif::DecodeOptions::new().read_info(&mut source)?;
        let frame = frames.next_frame_info()?.context("it has no frame")?;
        width = width.max(usize::from(frame.left) + usize::from(frame.width));
        height = height.max(usize::from(frame.top) + usize::from(frame.height));
    }
    ensure!(width > 0 && height > 0, "it has no pixels");
    ensure!(width.saturating_mul(height) <= MOST_PIXELS, "its {width}x{height} pixels are more than trainers open");
    source.rewind()?;
    let size =
        if is_on_its_side(&mut source, &head) { Size { width: height, height: width } } else { Size { width, height } };

    let mut hasher = Xxh3Default::new();
    for part in [&head[..], &tail, &length.to_le_bytes(), &size.width.to_le_bytes(), &size.height.to_le_bytes()] {
        hasher.update(part);
    }
    Ok(Measured { size, hash: hasher.digest() })
}

const JPEG_END: &[u8] = b"\xFF\xD9";

/// Where the picture itself starts in a JPEG, if these bytes of it reach that far.
fn start_of_scan(bytes: &[u8]) -> Option<usize> {
    let mut at = bytes.starts_with(b"\xFF\xD8").then_some(2)?;
    loop {
        at += match *bytes.get(at..at + 4)? {
            [0xFF, 0xDA, ..] => return Some(at),
            [0xFF, 0xFF, ..] | [0..=0xFE, ..] => 1,
            [_, _, high, low] => 2 + usize::from(u16::from_be_bytes([high, low])),
            _ => return None,
        };
    }
}

/// A thumbnail has an end of its own.
fn has_jpeg_end(bytes: &[u8]) -> bool {
    start_of_scan(bytes).is_some_and(|start| memmem::find(&bytes[start..], JPEG_END).is_some())
}

fn has_png_end(bytes: &[u8]) -> bool {
    memmem::rfind(bytes, b"\0\0\0\0IEND").is_some()
}

/// ImageMagick keeps a PNG's EXIF in a chunk of text: three lines of heading, and then hexadecimal digits.
fn exif_in_text_chunk(head: &[u8]) -> Option<Vec<u8>> {
    const NAME: &[u8] = b"Raw profile type exif\0";
    let at = head.starts_with(b"\x89PNG").then(|| memmem::find(head, NAME))??;
    let (body, mut text) = (&head[at + NAME.len()..], Vec::new());
    if head[..at].ends_with(b"zTXt") {
        // The orientation stands near the start, so a chunk that reaches past the head serves too.
        let _ = flate2::read::ZlibDecoder::new(body.get(1..)?).take(HEAD_BYTES).read_to_end(&mut text);
    } else {
        text.extend(body);
    }
    let lines = text.splitn(4, |byte| *byte == b'\n').nth(3)?.iter().filter(|byte| **byte != b'\n');
    let digits: Vec<u8> = lines.map_while(|digit| char::from(*digit).to_digit(16)).map(|digit| digit as u8).collect();
    let bytes: Vec<u8> = digits.as_chunks().0.iter().map(|[high, low]| high << 4 | low).collect();
    Some(bytes.strip_prefix(b"Exif\0\0").unwrap_or(&bytes).to_vec())
}

/// Trainers turn an image as its EXIF says or, failing that, its XMP.
fn is_on_its_side(source: &mut (impl BufRead + Seek), head: &[u8]) -> bool {
    static IN_XMP: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"tiff:Orientation(?:="|>)([0-9])"#).expect("the pattern is valid"));
    let mut reader = exif::Reader::new();
    reader.continue_on_error(true);
    // In a JPEG that has no EXIF, the library would search to the end.
    let read = match start_of_scan(head) {
        Some(start) => reader.read_from_container(&mut Cursor::new(&head[..start])),
        None => reader.read_from_container(source),
    };
    let read = read.or_else(|error| exif_in_text_chunk(head).map_or(Err(error), |raw| reader.read_raw(raw)));
    let tags = read.or_else(|error| error.distill_partial_result(drop)).ok();
    let in_exif = tags.and_then(|tags| tags.get_field(exif::Tag::Orientation, exif::In::PRIMARY)?.value.get_uint(0));
    let in_xmp = || IN_XMP.captures(head).map(|found| u32::from(found[1][0] - b'0'));
    matches!(in_exif.or_else(in_xmp), Some(5..=8))
}
