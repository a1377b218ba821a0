use std::ops::Range;

use super::{Conversation, Reject};

/// A tokenizer's size and special ids.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Specials {
    /// One more than the largest id.
    pub size: u32,
    pub bos: Option<u32>,
    pub eos: Option<u32>,
    pub pad: Option<u32>,
    pub mask: Option<u32>,
    /// What the tokenizer puts before a text, such as a BOS or `[CLS]`.
    pub prefix: Vec<u32>,
    /// What it puts after, such as `[SEP]`.
    pub suffix: Vec<u32>,
    /// Every control token, in rising order.
    pub control: Vec<u32>,
}

/// Token look-up.
pub trait Vocabulary {
    fn specials(&self) -> &Specials;
    fn token_id(&self, token: &str) -> Option<u32>;
    fn token_text(&self, id: u32) -> Option<String>;
}

/// A conversation as the model sees it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Chat {
    pub text: String,
    /// The bytes of `text` that the model would write.
    pub trained: Vec<Range<usize>>,
    /// Ids, with [`TRAINED`](super::TRAINED) set on those that hold a trained byte. Empty after [`Host::render`].
    pub tokens: Vec<u32>,
    /// One for each token, for a [`Kind::Weights`](super::Kind) column. Empty if every trained token has the weight 1.
    pub weights: Vec<f32>,
    /// The template left out the reasoning of an earlier reply that is to be trained.
    pub lost_reasoning: bool,
}

/// What the engine lends to a processor while it works on one record.
pub trait Host: Vocabulary {
    /// Appends the ids of `text`, adding no special token. Control tokens spelled in it stay text.
    fn encode(&mut self, text: &str, out: &mut Vec<u32>) -> Result<(), Reject>;

    /// Applies the chat template. With `generation_prompt`, the text ends where the model is to answer.
    fn render(&mut self, conversation: &Conversation, generation_prompt: bool) -> Result<Chat, Reject>;

    /// [`Host::render`], and the tokens with their loss mask.
    fn encode_chat(&mut self, conversation: &Conversation, generation_prompt: bool) -> Result<Chat, Reject>;

    /// A number that depends on the recipe's seed and on which record this is. See [`random`](super::random).
    fn seed(&mut self) -> u64;

    /// Counts an event for the summary and the manifest.
    fn note(&mut self, event: &str);

    /// The ids of `text` between the tokenizer's own special tokens.
    fn encode_framed(&mut self, text: &str) -> Result<Vec<u32>, Reject> {
        let mut ids = self.specials().prefix.clone();
        self.encode(text, &mut ids)?;
        ids.extend(&self.specials().suffix);
        Ok(ids)
    }
}
