//! Reads a large Arrow record batch a few rows at a time.
//!
//! Each of a column's buffers is read, and unpacked, as a stream of its own. Rows come in order, so no stream goes back.
//!
//! ```text
//! a list of texts   validity | offsets | the items' validity | their offsets | their bytes
//! ```

use std::collections::{HashMap, VecDeque};
use std::io::{self, BufReader, Read};
use std::ops::Range;

use anyhow::{Context, Result, ensure};
use arrow_array::{Array, ArrayRef, RecordBatch, make_array};
use arrow_buffer::{BooleanBuffer, Buffer};
use arrow_data::{ArrayData, ByteView, MAX_INLINE_VIEW_LEN};
use arrow_ipc::CompressionType;
use arrow_schema::{DataType, Field, SchemaRef};

use crate::store::Mirror;

/// A smaller batch is left to the library.
const LARGE_BYTES: u64 = 16 << 20;
const SLICE_BYTES: u64 = 1 << 20;
const DAMAGED: &str = "the file is damaged";

/// Some bytes of a file that others read too.
#[derive(Clone)]
pub struct Stretch {
    file: Mirror,
    bytes: Range<u64>,
}

impl Stretch {
    pub fn whole(file: Mirror) -> Self {
        Self { bytes: 0..file.size(), file }
    }

    /// None if that does not lie inside.
    pub fn part(&self, offset: u64, length: u64) -> Option<Self> {
        let start = self.bytes.start.checked_add(offset)?;
        let end = start.checked_add(length).filter(|end| *end <= self.bytes.end)?;
        Some(Self { file: self.file.clone(), bytes: start..end })
    }
}

impl Read for Stretch {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.file.at(self.bytes.start).take(self.bytes.end - self.bytes.start).read(buffer)?;
        self.bytes.start += count as u64;
        Ok(count)
    }
}

/// One buffer of a batch, not yet opened.
#[derive(Clone)]
struct Stored {
    bytes: Stretch,
    codec: Option<CompressionType>,
    unpacked_length: u64,
}

impl Stored {
    fn new(mut bytes: Stretch, codec: Option<CompressionType>) -> Result<Self> {
        let mut length = [0xFF; 8];
        if codec.is_some() && !bytes.bytes.is_empty() {
            bytes.read_exact(&mut length)?;
        }
        // -1 stands before a buffer that was not worth packing.
        Ok(match u64::try_from(i64::from_le_bytes(length)) {
            Ok(unpacked_length) => Self { bytes, codec, unpacked_length },
            Err(_) => Self { unpacked_length: bytes.bytes.end - bytes.bytes.start, bytes, codec: None },
        })
    }

    fn open(self) -> Result<Stream> {
        let packed = BufReader::with_capacity(1 << 15, self.bytes);
        Ok(Stream(match self.codec {
            Some(CompressionType::ZSTD) => Box::new(zstd::Decoder::with_buffer(packed)?),
            Some(_) => Box::new(lz4_flex::frame::FrameDecoder::new(packed)),
            None => Box::new(packed),
        }))
    }
}

struct Stream(Box<dyn Read + Send>);

impl Stream {
    fn take(&mut self, length: usize) -> Result<Buffer> {
        // It grows with what is there, whatever a damaged length says.
        let mut bytes = Vec::with_capacity(length.min(4 * SLICE_BYTES as usize));
        ensure!(self.0.by_ref().take(length as u64).read_to_end(&mut bytes)? == length, DAMAGED);
        Ok(Buffer::from_vec(bytes))
    }
}

struct Bits {
    stream: Stream,
    /// What is left of the last byte that was read.
    spare: VecDeque<bool>,
}

impl Bits {
    fn take(&mut self, count: usize) -> Result<Buffer> {
        let bytes = self.stream.take(count.saturating_sub(self.spare.len()).div_ceil(8))?;
        self.spare.extend(bytes.iter().flat_map(|byte| (0..8).map(move |bit| byte >> bit & 1 == 1)));
        Ok(BooleanBuffer::from_iter(self.spare.drain(..count)).into_inner())
    }
}

struct Offsets {
    stream: Stream,
    width: usize,
    last: Option<u64>,
}

impl Offsets {
    /// Those of the next rows, counted from the first, and the items that they span.
    fn take(&mut self, rows: usize) -> Result<(Buffer, Range<u64>)> {
        if rows == 0 {
            return Ok((Buffer::from_vec(vec![0u8; self.width]), 0..0));
        }
        let bytes = self.stream.take((rows + usize::from(self.last.is_none())) * self.width)?;
        let read =
            bytes.chunks(self.width).map(|offset| offset.iter().rfold(0, |sum, byte| sum << 8 | u64::from(*byte)));
        let offsets: Vec<u64> = self.last.into_iter().chain(read).collect();
        ensure!(offsets.is_sorted(), DAMAGED);
        self.last = Some(offsets[rows]);
        let from_first =
            offsets.iter().flat_map(|offset| (offset - offsets[0]).to_le_bytes().into_iter().take(self.width));
        Ok((Buffer::from_vec(from_first.collect()), offsets[0]..offsets[rows]))
    }
}

enum Values {
    Null,
    Bits(Bits),
    Fixed {
        stream: Stream,
        width: usize,
        dictionary: Option<ArrayData>,
    },
    Bytes {
        offsets: Offsets,
        items: Box<Column>,
    },
    /// Polars' texts, which point into buffers of a few megabytes. Those of the last slice are held.
    Views {
        views: Stream,
        stored: Vec<Stored>,
        held: HashMap<usize, Buffer>,
    },
    List {
        offsets: Offsets,
        items: Box<Column>,
    },
    FixedList {
        length: usize,
        items: Box<Column>,
    },
    Struct(Vec<Column>),
}

struct Column {
    data_type: DataType,
    validity: Option<Bits>,
    values: Values,
    /// The rows that have been taken.
    taken: u64,
}

/// What a batch's description lists, in the order of the columns.
struct Layout<'l> {
    has_nulls: VecDeque<bool>,
    buffers: VecDeque<Stored>,
    view_buffers: VecDeque<usize>,
    dictionaries: &'l HashMap<i64, ArrayRef>,
}

impl Layout<'_> {
    fn stream(&mut self) -> Result<Stream> {
        self.buffers.pop_front().context(DAMAGED)?.open()
    }

    fn bits(&mut self) -> Result<Bits> {
        Ok(Bits { stream: self.stream()?, spare: VecDeque::new() })
    }

    fn offsets(&mut self, data_type: &DataType) -> Result<Offsets> {
        let is_large = matches!(data_type, DataType::LargeUtf8 | DataType::LargeBinary | DataType::LargeList(_));
        Ok(Offsets { stream: self.stream()?, width: if is_large { 8 } else { 4 }, last: None })
    }

    fn fixed(&mut self, width: usize, dictionary: Option<ArrayData>) -> Result<Values> {
        Ok(Values::Fixed { stream: self.stream()?, width, dictionary })
    }

    fn column(&mut self, field: &Field) -> Result<Column> {
        let (data_type, has_nulls) = (field.data_type(), self.has_nulls.pop_front().context(DAMAGED)?);
        let validity = if *data_type == DataType::Null { None } else { has_nulls.then_some(self.bits()?) };
        let values = match data_type {
            DataType::Null => Values::Null,
            DataType::Boolean => Values::Bits(self.bits()?),
            DataType::Utf8 | DataType::LargeUtf8 | DataType::Binary | DataType::LargeBinary => {
                let (offsets, values) = (self.offsets(data_type)?, self.fixed(1, None)?);
                Values::Bytes {
                    offsets,
                    items: Column { data_type: DataType::UInt8, validity: None, values, taken: 0 }.into(),
                }
            }
            DataType::Utf8View | DataType::BinaryView => {
                let (views, count) = (self.stream()?, self.view_buffers.pop_front());
                let count = count.filter(|count| *count <= self.buffers.len()).context(DAMAGED)?;
                Values::Views { views, stored: self.buffers.drain(..count).collect(), held: HashMap::new() }
            }
            DataType::List(item) | DataType::LargeList(item) | DataType::Map(item, _) => {
                Values::List { offsets: self.offsets(data_type)?, items: self.column(item)?.into() }
            }
            DataType::FixedSizeList(item, length) => {
                Values::FixedList { length: *length as usize, items: self.column(item)?.into() }
            }
            DataType::Struct(fields) => {
                Values::Struct(fields.iter().map(|field| self.column(field)).collect::<Result<_>>()?)
            }
            DataType::Dictionary(key, values) => {
                #[expect(deprecated, reason = "the library's own reader finds its dictionaries by this id")]
                let dictionary = field.dict_id().and_then(|id| self.dictionaries.get(&id));
                let dictionary = dictionary.map_or_else(|| ArrayData::new_empty(values), Array::to_data);
                self.fixed(key.primitive_width().context(DAMAGED)?, Some(dictionary))?
            }
            DataType::FixedSizeBinary(width) => self.fixed(*width as usize, None)?,
            other => self.fixed(other.primitive_width().context(DAMAGED)?, None)?,
        };
        Ok(Column { data_type: data_type.clone(), validity, values, taken: 0 })
    }
}

/// The rows of these types need not lie in order.
fn is_out_of_order(data_type: &DataType) -> bool {
    match data_type {
        DataType::Union(..) | DataType::RunEndEncoded(..) | DataType::ListView(_) | DataType::LargeListView(_) => true,
        DataType::List(item)
        | DataType::LargeList(item)
        | DataType::Map(item, _)
        | DataType::FixedSizeList(item, _) => is_out_of_order(item.data_type()),
        DataType::Struct(fields) => fields.iter().any(|field| is_out_of_order(field.data_type())),
        _ => false,
    }
}

impl Column {
    /// A batch that was written from the middle of an array may have items before its first.
    fn take_range(&mut self, rows: Range<u64>) -> Result<ArrayData> {
        while self.taken < rows.start {
            self.take((rows.start - self.taken).min(1_024) as usize)?;
        }
        self.take((rows.end - rows.start) as usize)
    }

    fn take(&mut self, rows: usize) -> Result<ArrayData> {
        self.taken += rows as u64;
        let validity = self.validity.as_mut().map(|bits| bits.take(rows)).transpose()?;
        let data = ArrayData::builder(self.data_type.clone()).len(rows).null_bit_buffer(validity).align_buffers(true);
        let data = match &mut self.values {
            Values::Null => data,
            Values::Bits(bits) => data.add_buffer(bits.take(rows)?),
            Values::Fixed { stream, width, dictionary } => {
                data.add_buffer(stream.take(rows * *width)?).child_data(dictionary.iter().cloned().collect())
            }
            Values::Bytes { offsets, items } => {
                let (offsets, bytes) = offsets.take(rows)?;
                data.add_buffer(offsets).add_buffer(items.take_range(bytes)?.buffers()[0].clone())
            }
            Values::Views { views, stored, held } => {
                let (views, mut needed) = (views.take(rows * 16)?, HashMap::new());
                for view in views.as_chunks().0.iter().map(|view| ByteView::from(u128::from_le_bytes(*view))) {
                    let number = view.buffer_index as usize;
                    if view.length > MAX_INLINE_VIEW_LEN && !needed.contains_key(&number) {
                        let buffer = stored.get(number).context(DAMAGED)?;
                        let read = || buffer.clone().open()?.take(buffer.unpacked_length as usize);
                        needed.insert(number, held.remove(&number).map_or_else(read, Ok)?);
                    }
                }
                *held = needed;
                let empty = Buffer::default();
                data.add_buffer(views)
                    .add_buffers((0..stored.len()).map(|number| held.get(&number).unwrap_or(&empty).clone()))
            }
            Values::List { offsets, items } => {
                let (offsets, range) = offsets.take(rows)?;
                data.add_buffer(offsets).add_child_data(items.take_range(range)?)
            }
            Values::FixedList { length, items } => data.add_child_data(items.take(rows * *length)?),
            Values::Struct(members) => {
                data.child_data(members.iter_mut().map(|member| member.take(rows)).collect::<Result<_>>()?)
            }
        };
        Ok(data.build()?)
    }
}

pub struct Slices {
    schema: SchemaRef,
    columns: Vec<Column>,
    rows_left: usize,
    rows_each: usize,
}

impl Slices {
    /// None for a batch that is to be read whole.
    pub fn of_large(
        batch: &arrow_ipc::RecordBatch,
        body: &Stretch,
        schema: &SchemaRef,
        dictionaries: &HashMap<i64, ArrayRef>,
    ) -> Result<Option<Self>> {
        let codec = batch.compression().map(|compression| compression.codec());
        let mut buffers = VecDeque::new();
        for buffer in batch.buffers().into_iter().flatten() {
            buffers.push_back(Stored::new(
                body.part(buffer.offset() as u64, buffer.length() as u64).context(DAMAGED)?,
                codec,
            )?);
        }
        let bytes = buffers.iter().fold(0u64, |sum, buffer| sum.saturating_add(buffer.unpacked_length));
        if bytes < LARGE_BYTES || schema.fields().iter().any(|field| is_out_of_order(field.data_type())) {
            return Ok(None);
        }
        let has_nulls = batch.nodes().into_iter().flatten().map(|node| node.null_count() > 0).collect();
        let view_buffers = batch.variadicBufferCounts().into_iter().flatten().map(|count| count as usize).collect();
        let mut layout = Layout { has_nulls, buffers, view_buffers, dictionaries };
        let columns = schema.fields().iter().map(|field| layout.column(field)).collect::<Result<_>>()?;
        let rows_left = usize::try_from(batch.length()).context(DAMAGED)?;
        Ok(Some(Self {
            schema: schema.clone(),
            columns,
            rows_left,
            rows_each: rows_left.div_ceil((bytes / SLICE_BYTES) as usize),
        }))
    }

    pub fn next(&mut self) -> Result<Option<RecordBatch>> {
        let rows = self.rows_each.min(self.rows_left);
        if rows == 0 {
            return Ok(None);
        }
        self.rows_left -= rows;
        let columns = self.columns.iter_mut().map(|column| column.take(rows).map(make_array)).collect::<Result<_>>()?;
        Ok(Some(RecordBatch::try_new(self.schema.clone(), columns)?))
    }
}
