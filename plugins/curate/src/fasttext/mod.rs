//! Predicts with a supervised fastText model (Joulin et al., 2016), to the same numbers as the C++ library.
//!
//! A text is the mean of the rows of its words, their pieces and their n-grams. The output layer scores that mean.

mod dictionary;
mod file;
mod matrix;
mod output;

use std::io;
use std::path::Path;

use dictionary::{Dictionary, Features};
use file::{ModelFile, require};
use matrix::Matrix;
use output::Output;

pub const LABEL_PREFIX: &str = "__label__";

const MAGIC: i32 = 793_712_314;
const SUPERVISED: i32 = 3;

pub struct Model {
    dictionary: Dictionary,
    input: Matrix,
    output: Output,
}

impl Model {
    pub fn load(path: &Path) -> io::Result<Self> {
        let file = &mut ModelFile::open(path)?;
        require(file.number().is_ok_and(|magic| magic == MAGIC), "it is no fastText model")?;
        let version = file.number()?;
        require((11..=12).contains(&version), "its format has an unknown version")?;
        let [width, _, _, _, _, word_ngrams, loss, kind, buckets, shortest, longest, _, _, _] = file.numbers()?;
        require(kind == SUPERVISED, "it holds word vectors, and no labels")?;
        // Classifiers of the older version had no pieces, whatever their settings say.
        let features = Features::new(word_ngrams, buckets, shortest, if version == 11 { 0 } else { longest })?;
        let dictionary = Dictionary::read(file, features)?;
        let is_quantized = file.flag()?;
        let input = Matrix::read(file, is_quantized)?;
        let has_quantized_output = file.flag()? && is_quantized;
        let weights = Matrix::read(file, has_quantized_output)?;
        let fit = [input.width(), weights.width()] == [width as usize; 2]
            && input.rows() >= dictionary.rows()
            && weights.rows() == dictionary.labels.len();
        require(fit, "its parts do not fit together")?;
        let output = Output::new(weights, loss, &dictionary.label_counts)?;
        Ok(Self { dictionary, input, output })
    }

    /// Without their prefix.
    pub fn labels(&self) -> &[String] {
        &self.dictionary.labels
    }

    /// One for each label. Line breaks count as spaces.
    pub fn scores(&self, text: &str) -> Vec<f32> {
        let (mut mean, mut count) = (vec![0.0; self.input.width()], 0);
        self.dictionary.each_batch_of_rows(text, &mut |rows| {
            self.input.add_rows(rows, &mut mean);
            count += rows.len();
        });
        let factor = (1.0 / count.max(1) as f64) as f32;
        mean.iter_mut().for_each(|sum| *sum *= factor);
        self.output.scores(&mean)
    }
}
