//! The images of one record, found and measured.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_PAD_INDIFFERENT};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::file::{Measured, measure_bytes, measure_file, read_whole};
use super::marks::{Counts, OWN_START, PLACEHOLDER};
use super::vision::{Expansion, Vision};
use super::{Size, fields};
use crate::processor::{Record, Reject, Value, field, object};
use crate::read::BYTES;
use crate::store::{is_in_bucket, path_from};

/// The field in which steps find each image's path, size and tokens.
pub const IMAGE_INFO: &str = "image_info";
const LONGEST_PATH: usize = 4096;
/// Of JPEG, PNG, GIF and WebP.
const BASE64_STARTS: [&str; 4] = ["/9j/", "iVBORw0KGgo", "R0lGOD", "UklGR"];

pub struct Image {
    /// Absolute, so that a trainer finds it from any folder.
    pub path: Option<String>,
    /// If it has no file, or its bytes are to be written.
    pub base64: Option<String>,
    pub size: Size,
    pub hash: u64,
    pub expansion: Expansion,
}

pub struct RecordImages {
    /// A step may yet drop the record, so a fault waits here.
    pub images: Result<Arc<[Image]>, Reject>,
    pub counts: Counts,
    pub passed_over: Vec<&'static str>,
}

/// How an input's images are read.
pub struct ImageReader {
    /// In place of the data file's folder.
    pub root: Option<PathBuf>,
    pub decodes: bool,
    pub keeps_bytes: bool,
    /// Dedup must tell any two apart.
    pub hashes_whole: bool,
}

enum Source<'v> {
    Path(&'v str),
    Base64(&'v str),
}

fn source<'v>(value: &'v Value) -> Result<Source<'v>, Reject> {
    let unknown = || {
        Reject::malformed(
            "image_unreadable",
            "an image is neither a path, nor a `data:` URL, nor the bytes of a picture",
        )
    };
    let Value::Str(text) = value else {
        let inner = [BYTES, "bytes", "data", "path", "url", "fileUri", "file_uri"]
            .iter()
            .find_map(|key| Some((*key, field(value, key)?)));
        return match inner.ok_or_else(unknown)? {
            (BYTES | "bytes" | "data", Value::Str(text)) if !text.starts_with("data:") => Ok(Source::Base64(text)),
            (_, inner) => source(inner),
        };
    };
    let is_scheme = |name: &str| name.bytes().all(|byte| byte.is_ascii_alphanumeric());
    match text.split_once(':') {
        Some(("data", rest)) => Ok(Source::Base64(rest.split_once(";base64,").ok_or_else(unknown)?.1)),
        Some(("file", path)) if path.starts_with("//") => Ok(Source::Path(&path[2..])),
        Some((scheme, rest)) if is_scheme(scheme) && rest.starts_with("//") => Err(Reject::malformed(
            "image_is_remote",
            format!("an image is at an address of {scheme}, and nothing is fetched"),
        )
        .help("download the images, and give their paths")),
        _ if text.len() > LONGEST_PATH
            || BASE64_STARTS.iter().any(|start| text.starts_with(start)) && !text.contains('.') =>
        {
            Ok(Source::Base64(text))
        }
        _ => Ok(Source::Path(text)),
    }
}

impl ImageReader {
    /// Takes the images out of a record, whose file lies in `folder`.
    pub fn take(&self, vision: &Vision, folder: &Path, record: &mut Record) -> RecordImages {
        let has = |record: &Record, start: &str| fields::any_text(&record.0, &|_, text| text.contains(start));
        let is_unclear = has(record, OWN_START);
        let found = fields::take(record);
        let had_marks = has(record, PLACEHOLDER) || has(record, OWN_START);
        let counts =
            Counts { listed: found.listed, all: found.sources.len(), expects_images: found.expects_images, had_marks };
        let images = fields::check_rest(record, &found).and_then(|()| {
            if is_unclear && found.expects_images {
                let problem = format!("its text has `{OWN_START}`, which would be taken for an image");
                return Err(Reject::malformed("image_count", problem));
            }
            found.sources.iter().map(|value| self.image(vision, folder, source(value)?)).collect()
        });
        RecordImages { images, counts, passed_over: found.passed_over }
    }

    fn image(&self, vision: &Vision, folder: &Path, source: Source) -> Result<Image, Reject> {
        let (path, read) = match source {
            Source::Base64(text) => (None, self.of_base64(text)),
            Source::Path(name) => {
                let path = path_from(self.root.as_deref().unwrap_or(folder), name);
                if is_in_bucket(&path) {
                    let problem =
                        format!("the image {} is in a bucket, where a trainer cannot open it", path.display());
                    return Err(Reject::malformed("image_unreadable", problem)
                        .help("copy the images to a disk and set the input's `image_root`, or keep their bytes in the records"));
                }
                let path = std::path::absolute(&path).unwrap_or(path);
                (Some(path.to_string_lossy().into_owned()), self.of_file(&path))
            }
        };
        let name = path.as_deref().unwrap_or("inside the record");
        let (Measured { size, hash }, base64) = read.map_err(|error| match error.downcast_ref::<std::io::Error>() {
            Some(io) if io.kind() == std::io::ErrorKind::NotFound => {
                Reject::malformed("image_missing", format!("there is no image {name}"))
                    .help("paths count from the data file's folder, or from the input's `image_root`")
            }
            _ => Reject::malformed("image_unreadable", format!("cannot use the image {name}: {error:#}")),
        })?;
        let expansion = vision.expand(size).map_err(|problem| {
            let Size { width, height } = size;
            Reject::malformed(
                "image_shape",
                format!("the model cannot take the {width}x{height} image {name}: {problem}"),
            )
        })?;
        Ok(Image { path, base64, size, hash, expansion })
    }

    fn of_base64(&self, text: &str) -> Result<(Measured, Option<String>)> {
        let text: String = text.split_ascii_whitespace().collect();
        let bytes = STANDARD_PAD_INDIFFERENT.decode(&text).context("it is no base64")?;
        Ok((measure_bytes(&bytes, self.decodes)?, Some(text)))
    }

    fn of_file(&self, path: &Path) -> Result<(Measured, Option<String>)> {
        path.to_str().context("its path is not UTF-8")?;
        if !(self.decodes || self.keeps_bytes || self.hashes_whole) {
            return Ok((measure_file(path)?, None));
        }
        let bytes = read_whole(path)?;
        Ok((measure_bytes(&bytes, self.decodes)?, self.keeps_bytes.then(|| STANDARD.encode(&bytes))))
    }
}

impl RecordImages {
    fn all(&self) -> &[Image] {
        self.images.as_deref().unwrap_or_default()
    }

    /// Of what the images show, wherever they lie. None if there are none.
    pub fn content_hash(&self) -> Option<u64> {
        self.all().iter().map(|image| image.hash).reduce(crate::processor::random)
    }

    /// Its part of the run's fingerprint, which is the sum of these. It is 0 for a record without images.
    pub fn fingerprint(&self) -> u64 {
        let of_image = |image: &Image| xxh3_64_with_seed(image.path.as_deref().unwrap_or("").as_bytes(), image.hash);
        match &self.images {
            Ok(images) => images.iter().map(of_image).fold(0, u64::wrapping_add),
            Err(reject) => xxh3_64(reject.message.as_bytes()),
        }
    }

    pub fn info(&self) -> Value<'static> {
        let describe = |image: &Image| {
            let numbers = [
                ("width", image.size.width),
                ("height", image.size.height),
                ("tokens", image.expansion.image_tokens()),
            ];
            let path = ("path", image.path.clone().map_or(Value::Null, |path| Value::Str(path.into())));
            object(numbers.map(|(name, number)| (name, Value::Int(number as i64))).into_iter().chain([path]))
        };
        Value::Array(Arc::new(self.all().iter().map(describe).collect()))
    }
}
