//! Looks at an input's first records, to tell whether most of their text would go unread.

use anyhow::{Result, bail};

use crate::example::{Ledger, Shape};
use crate::manifest::Counts;
use crate::processor::Record;
use crate::processor::names::among;
use crate::read::{Source, each_batch};
use crate::resolve::Job;
use crate::shapes::{null_line, unread_prose};
use crate::stream::unread_values;

const RECORDS_SURVEYED: u64 = 200;

/// Characters of prose.
#[derive(Default)]
pub struct TextUse {
    pub read: u64,
    /// By the path of its key.
    pub unread: Counts,
    /// Some prompt is put together from text fields.
    pub has_questions: bool,
}

impl TextUse {
    /// The path with the most unread text, if more is unread than read.
    pub fn mostly_unread(&self) -> Option<&str> {
        let (largest, _) = self.unread.iter().max_by_key(|(_, characters)| **characters)?;
        (self.unread.values().sum::<u64>() > self.read).then_some(largest)
    }
}

impl Job {
    /// With `only_questions`, only records whose prompt is put together from text fields count.
    pub(super) fn text_use(
        &self,
        input: usize,
        sources: impl Iterator<Item = Result<Source>>,
        only_questions: bool,
    ) -> TextUse {
        let (pipeline, mut found) = (&self.inputs[input], TextUse::default());
        let limit = self.recipe.input[input].limit.unwrap_or(u64::MAX).min(RECORDS_SURVEYED);
        // Whatever cannot be read is the run's to report, in its own order.
        let _ = each_batch(sources, limit, |_, batch| {
            for item in batch.items() {
                let Ok(mapped) = item.value.and_then(|value| pipeline.mapping.apply(Record(value))) else { continue };
                let mut ledger = Ledger::default();
                let Ok(example) = pipeline.recognise(&mapped.record, &mut ledger) else { continue };
                if only_questions && !ledger.is_question {
                    continue;
                }
                found.has_questions |= ledger.is_question;
                found.read += example.texts().iter().map(|text| text.chars().count() as u64).sum::<u64>();
                for unread in unread_values(pipeline, &mapped.record, &mut ledger) {
                    let characters = unread_prose(&unread, &example) as u64;
                    if characters > 0 && !among(&pipeline.condition_fields, &unread.path) {
                        *found.unread.entry(unread.path).or_default() += characters;
                    }
                }
            }
            Ok(())
        });
        found
    }

    /// A question without its passage trains a model to make answers up, and no single record shows that.
    pub(crate) fn check_text_is_read(&self, input: usize, sources: impl Iterator<Item = Result<Source>>) -> Result<()> {
        if self.inputs[input].takes != Shape::Conversation {
            return Ok(());
        }
        let text = self.text_use(input, sources, true);
        let Some(path) = text.mostly_unread() else { return Ok(()) };
        let unread: u64 = text.unread.values().sum();
        bail!(
            "{}: {}% of the text of its first records would go unread, most of it in `{path}`\n  \
             help: if it belongs in the prompt or the reply, build that under `fields:`, where `context` takes a passage; \
             if not, write {}",
            self.recipe.input[input].path,
            100 * unread / (unread + text.read),
            null_line(path)
        )
    }
}
