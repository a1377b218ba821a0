use std::io;

use super::file::{ModelFile, require};

const CENTROIDS: usize = 256;
/// 8 GiB, once a quantized matrix is unpacked.
const MOST_NUMBERS: i128 = 1 << 31;
/// So many sums stay in registers while rows are added to them.
const LANES: usize = 16;

pub struct Matrix {
    numbers: Vec<f32>,
    width: usize,
}

/// Each row is cut into parts, and each part is stored as the number of its nearest centroid.
struct Quantizer {
    parts: usize,
    part_width: usize,
    last_part_width: usize,
    centroids: Vec<f32>,
}

impl Quantizer {
    fn read(file: &mut ModelFile, width: i64) -> io::Result<Self> {
        let [whole, parts, part_width, last_part_width] = file.numbers()?.map(i64::from);
        let adds_up = whole == width && (parts - 1) * part_width + last_part_width == width;
        require(adds_up && parts.min(part_width).min(last_part_width) > 0, "its quantizer is damaged")?;
        let [parts, part_width, last_part_width] = [parts, part_width, last_part_width].map(|size| size as usize);
        Ok(Self { parts, part_width, last_part_width, centroids: file.floats(width * CENTROIDS as i64)? })
    }

    fn centroid(&self, part: usize, code: u8) -> &[f32] {
        let width = if part + 1 == self.parts { self.last_part_width } else { self.part_width };
        &self.centroids[part * CENTROIDS * self.part_width + usize::from(code) * width..][..width]
    }
}

impl Matrix {
    /// A quantized one is unpacked, which trades memory for a much faster sum.
    pub fn read(file: &mut ModelFile, is_quantized: bool) -> io::Result<Self> {
        let has_norms = is_quantized && file.flag()?;
        let (rows, width) = (file.wide_number()?, file.wide_number()?);
        require(rows >= 0 && width > 0, "a matrix in it has no size")?;
        let size = i128::from(rows) * i128::from(width);
        if !is_quantized {
            return Ok(Self { numbers: file.floats(size)?, width: width as usize });
        }
        require(size <= MOST_NUMBERS, "unpacked, it would be over the limit of 8 GiB")?;
        let code_count = file.number()?;
        let (codes, quantizer) = (file.bytes(code_count)?, Quantizer::read(file, width)?);
        require(codes.len() == rows as usize * quantizer.parts, "its quantizer is damaged")?;
        let norms = if has_norms { Some((file.bytes(rows)?, Quantizer::read(file, 1)?)) } else { None };
        let mut numbers = Vec::with_capacity(size as usize);
        for (row, codes) in codes.chunks(quantizer.parts).enumerate() {
            let norm = norms.as_ref().map_or(1.0, |(codes, quantizer)| quantizer.centroid(0, codes[row])[0]);
            for (part, code) in codes.iter().enumerate() {
                numbers.extend(quantizer.centroid(part, *code).iter().map(|number| norm * number));
            }
        }
        Ok(Self { numbers, width: width as usize })
    }

    pub fn width(&self) -> usize {
        self.width
    }

    pub fn rows(&self) -> usize {
        self.numbers.len() / self.width
    }

    fn row(&self, row: usize) -> &[f32] {
        &self.numbers[row * self.width..][..self.width]
    }

    /// In the order given, since another order would round otherwise.
    pub fn add_rows(&self, rows: &[u32], sums: &mut [f32]) {
        let (blocks, rest) = sums.as_chunks_mut::<LANES>();
        for (block, sums) in blocks.iter_mut().enumerate() {
            let mut lanes = *sums;
            for row in rows {
                let numbers = &self.numbers[*row as usize * self.width + block * LANES..][..LANES];
                lanes.iter_mut().zip(numbers).for_each(|(sum, number)| *sum += number);
            }
            *sums = lanes;
        }
        let first = self.width - rest.len();
        for row in if rest.is_empty() { &[] } else { rows } {
            rest.iter_mut().zip(&self.row(*row as usize)[first..]).for_each(|(sum, number)| *sum += number);
        }
    }

    pub fn dot(&self, row: usize, vector: &[f32]) -> f32 {
        self.row(row).iter().zip(vector).map(|(a, b)| a * b).sum()
    }
}
