//! The main text of a page, by dom_smoothie's port of Readability.

use std::cell::Cell;

use dom_query::{Document, NodeId, NodeRef};
use dom_smoothie::{Config, Readability, TextMode};
use html5ever::tendril::TendrilSink;
use html5ever::tree_builder::{Tracer, TreeBuilderOpts};
use html5ever::{ParseOpts, parse_document};
use recipe_core::prelude::*;
use schemars::JsonSchema;
use serde::Deserialize;

/// Parsing and scoring take time for each element times its depth. Browsers stop nesting at 512.
const DEEPEST: usize = 256;
const MOST_NODES: usize = 200_000;
const LARGEST_PAGE: usize = 16 << 20;
/// In characters. Of a shorter one, Readability takes the menus too; its own 500 is a whole article in Chinese.
const SHORTEST_ARTICLE: usize = 150;
/// The limits are checked after each such piece.
const PIECE_BYTES: usize = 1 << 10;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Options {
    /// The field that holds the HTML: `html` unless set
    from: Option<String>,
}

pub struct Extract {
    from: String,
}

impl Step for Extract {
    const NAME: &str = "extract";
    const ABOUT: &str = "Puts the main text of a page in `text`, in place of its `html`";
    const MAIN: Option<&str> = Some("from");
    type Options = Options;

    fn new(options: Options, _: &mut dyn Setup) -> Result<Self, BadOption> {
        Ok(Self { from: options.from.unwrap_or("html".into()) })
    }

    fn fields(&self) -> Vec<String> {
        vec![self.from.clone()]
    }

    fn apply(&self, candidate: &mut dyn Candidate) -> Result<(), Reject> {
        let Some(Value::Str(html)) = candidate.get(&self.from) else {
            let present: Vec<&str> = candidate.record().entries().iter().take(40).map(|(name, _)| &**name).collect();
            let problem =
                format!("`extract` finds no text in `{}`; the record's fields are: {}", self.from, present.join(", "));
            return Err(
                Reject::malformed("missing_field", problem).help("name the field with the HTML, as in `extract: text`")
            );
        };
        let text = main_text(html)?;
        if self.from != "text" {
            candidate.remove(&self.from);
        }
        candidate.set("text", Value::Str(text.into()));
        Ok(())
    }
}

fn too_large(what: String) -> Reject {
    Reject::dropped("extract.too_large").because(format!("the page is over the limit of {what}"))
}

/// Counts what the parser holds open. The tree would not show it all: a table puts stray elements before itself.
#[derive(Default)]
struct OpenElements(Cell<usize>);

impl Tracer for OpenElements {
    type Handle = NodeId;

    fn trace_handle(&self, _: &NodeId) {
        self.0.update(|count| count + 1);
    }
}

fn parse(mut html: &str) -> Result<Document, Reject> {
    if html.len() > LARGEST_PAGE {
        return Err(too_large(format!("{} MiB", LARGEST_PAGE >> 20)));
    }
    let tree_builder = TreeBuilderOpts { scripting_enabled: false, ..TreeBuilderOpts::default() };
    let mut parser = parse_document(Document::default(), ParseOpts { tree_builder, ..ParseOpts::default() });
    while !html.is_empty() {
        let end = (PIECE_BYTES..html.len()).find(|end| html.is_char_boundary(*end)).unwrap_or(html.len());
        parser.process(html[..end].into());
        html = &html[end..];
        let (builder, open) = (&parser.tokenizer.sink, OpenElements::default());
        builder.trace_handles(&open);
        if open.0.get() > DEEPEST {
            return Err(Reject::dropped("extract.too_deep").because(format!("its elements nest over {DEEPEST} deep")));
        }
        if builder.sink.tree.len() > MOST_NODES {
            return Err(too_large(format!("{MOST_NODES} nodes")));
        }
    }
    Ok(parser.finish())
}

/// The library would run these into their neighbours, and so make 106 of ten to the sixth.
fn keep_words_apart(page: &Document) {
    let text = |text: &str| page.tree.new_text(text);
    for formula in page.select("math:has(annotation)").iter() {
        let source = text(&format!(" {} ", formula.select("annotation").first().text()));
        formula.nodes()[0].replace_with(&source);
    }
    for raised in page.select("sup").nodes() {
        let follows_word = raised.prev_sibling().is_some_and(|before| {
            before.is_text() && before.text().ends_with(|last: char| last.is_ascii_alphanumeric())
        });
        let is_number = |child: NodeRef| {
            child.is_text() && child.text().starts_with(|first: char| first.is_ascii_digit() || "-−".contains(first))
        };
        if follows_word && raised.first_child().is_some_and(is_number) {
            raised.insert_before(&text("^"));
        }
    }
    for line in page.select("pre div").nodes() {
        line.rename("span");
        line.append_child(&text("\n"));
    }
    for block in page.select("dt, dd, figcaption, caption, summary, details, address, center, legend").nodes() {
        block.append_child(&page.tree.new_element("br"));
    }
}

fn main_text(html: &str) -> Result<String, Reject> {
    let config = Config {
        text_mode: TextMode::Formatted,
        disable_json_ld: true,
        keep_classes: true,
        char_threshold: SHORTEST_ARTICLE,
        ..Config::default()
    };
    let page = parse(html)?;
    page.select("nav, [role=navigation], svg, rt, rp").remove();
    keep_words_apart(&page);
    let article = Readability::with_document(page, None, Some(config)).and_then(|mut page| page.parse());
    let text = article.map(|article| article.text_content.trim().to_owned()).unwrap_or_default();
    if text.is_empty() { Err(Reject::dropped("extract.no_text")) } else { Ok(text) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbours_do_not_run_together() {
        let page = "<p>10<sup>6</sup> on the 2<sup>nd</sup>, <math><mi>x</mi><annotation>x^2</annotation></math></p>\
                    <dl><dt>Price</dt><dd>12</dd></dl><pre><code><div>one</div><div>two</div></code></pre>";
        let text = main_text(page).unwrap();
        assert_eq!(
            Vec::from_iter(text.split_whitespace()),
            ["10^6", "on", "the", "2nd,", "x^2", "Price", "12", "one", "two"]
        );
    }
}
