//! What applying a template comes to.

use super::printed::PrintedKey;
use super::weights::WeightedSpan;
use crate::processor::Reject;

pub struct Prepared {
    pub text: String,
    /// The text of the replies that are trained, in rising order.
    pub spans: Vec<WeightedSpan>,
    pub lost_reasoning: bool,
    /// An offset inside each control token that the record spelled.
    pub spelled_at: Vec<usize>,
    pub printed: Vec<PrintedKey>,
}

/// The reason of a [`Reject`] that is about the template, whatever the record.
pub const TEMPLATE_UNUSABLE: &str = "template_unusable";

pub fn refusal(problem: &str) -> Reject {
    Reject {
        reason: TEMPLATE_UNUSABLE.into(),
        ..Reject::failed(format!("the chat template cannot be used: {problem}"))
    }
}
