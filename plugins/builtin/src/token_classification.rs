use recipe_core::prelude::*;
use recipe_core::shapes::{TAGS, WORDS};
use schemars::JsonSchema;
use serde::Deserialize;

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TokenClassification {
    /// The tag names in the order of their ids; needed if the tags are not numbers
    labels: Vec<String>,
}

impl TokenClassification {
    fn label(&self, tag: &Value) -> Result<i32, Reject> {
        let tag = as_text(tag).unwrap_or_default();
        let by_name = self.labels.iter().position(|name| *name == tag).map(|id| id as i32);
        let is_known =
            |id: &i32| *id == IGNORED || (*id >= 0 && (self.labels.is_empty() || (*id as usize) < self.labels.len()));
        by_name.or_else(|| tag.parse().ok().filter(is_known)).ok_or_else(|| {
            Reject::malformed("unknown_tag", format!("the tag {tag:?} has no id"))
                .help("list every tag in order, as in `token_classification: {labels: [O, B-PER, I-PER]}`")
        })
    }
}

fn misaligned(labels: usize, count: usize, what: &str) -> Reject {
    Reject::malformed("misaligned_labels", format!("there are {labels} labels for {count} {what}"))
}

impl Processor for TokenClassification {
    const NAME: &str = "token_classification";
    const ABOUT: &str = "Tagging: `words` and `tags`, with the first piece of each word labelled";
    type Options = Self;

    fn new(options: Self, _: &dyn Vocabulary) -> Result<Self, String> {
        Ok(options)
    }

    fn columns(&self) -> Vec<Column> {
        vec![Column::new("input_ids", Kind::Framed), Column::new("labels", Kind::Labels)]
    }

    fn fields(&self) -> Vec<String> {
        WORDS.iter().chain(TAGS).copied().chain(["text"]).chain(shapes::switch_names()).map(String::from).collect()
    }

    fn process(&self, record: &Record, host: &mut dyn Host, out: &mut Rows) -> Result<(), Reject> {
        shapes::check_is_trained_whole(record)?;
        let Some((_, Value::Array(tags))) = record.first_of(TAGS) else { return Err(record.lacks(&["words", "tags"])) };
        let tags = tags.iter().map(|tag| self.label(tag)).collect::<Result<Vec<i32>, _>>()?;
        let mut ids = host.specials().prefix.clone();
        let mut labels = vec![IGNORED; ids.len()];
        if let Some((_, Value::Array(words))) = record.first_of(WORDS) {
            if words.len() != tags.len() {
                return Err(misaligned(tags.len(), words.len(), "words"));
            }
            // Byte-level vocabularies spell a word with the space before it.
            let space = if host.token_id("Ġ").is_some() { " " } else { "" };
            for (word, tag) in words.iter().zip(tags) {
                let word = as_text(word).ok_or(Reject::malformed("wrong_type", "a word is not text"))?;
                host.encode(&format!("{space}{word}"), &mut ids)?;
                if ids.len() == labels.len() {
                    host.note("word_without_tokens");
                }
                labels.push(tag);
                labels.resize(ids.len(), IGNORED);
            }
        } else {
            host.encode(&record.text("text")?, &mut ids)?;
            let (inner, whole) = (ids.len() - labels.len(), ids.len() + host.specials().suffix.len());
            match tags.len() {
                count if count == whole => labels = tags,
                count if count == inner => labels.extend(tags),
                count => return Err(misaligned(count, inner, "tokens")),
            }
        }
        ids.extend(&host.specials().suffix);
        labels.resize(ids.len(), IGNORED);
        out.push(&[Cell::Tokens(&ids), Cell::Labels(&labels)]);
        Ok(())
    }
}
