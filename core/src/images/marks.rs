//! How an image's place is kept in a message's text.
//!
//! Steps see plain marks: `<image>` as the record spells it, `<image#>` for a part that takes the next listed image, and
//! `<image#2>` for one that names its own. [`settle`] makes each a number between two [`MARK`]s, which no text has.

use std::sync::LazyLock;

use regex::Regex;

use crate::example::Example;
use crate::processor::{Conversation, Reject, Role};

/// A noncharacter, which Unicode keeps for a program's own use.
const MARK: char = '\u{FDD1}';
pub(super) const PLACEHOLDER: &str = "<image>";
pub(super) const NEXT_LISTED: &str = "<image#>";
/// Text that has this would be taken for a mark.
pub(super) const OWN_START: &str = "<image#";

pub(super) const MOST_IMAGES: usize = 1_000;

pub(super) fn check_count(images: usize) -> Result<(), Reject> {
    if images > MOST_IMAGES {
        return Err(Reject::malformed("too_large", format!("it is over the limit of {MOST_IMAGES} images")));
    }
    Ok(())
}

pub(super) fn numbered(image: usize) -> String {
    format!("{OWN_START}{image}>")
}

/// Elsewhere in a record of text alone, it may be a word about SVG.
pub(super) fn is_at_edge(text: &str) -> bool {
    text.starts_with(PLACEHOLDER) || text.ends_with(PLACEHOLDER)
}

pub enum Piece<'t> {
    Text(&'t str),
    Image(usize),
}

pub fn has_marks(text: &str) -> bool {
    text.contains(MARK)
}

/// Of a text that is settled. Text without images is one piece, even if it is empty.
pub fn pieces(text: &str) -> Vec<Piece<'_>> {
    let (mut pieces, mut rest) = (Vec::new(), text);
    while let Some((before, after)) = rest.split_once(MARK)
        && let Some((number, after)) = after.split_once(MARK)
        && let Ok(image) = number.parse()
    {
        pieces.extend((!before.is_empty()).then_some(Piece::Text(before)));
        pieces.push(Piece::Image(image));
        rest = after;
    }
    if !rest.is_empty() || pieces.is_empty() {
        pieces.push(Piece::Text(rest));
    }
    pieces
}

/// The images that a conversation shows, in order.
pub fn images_in(conversation: &Conversation) -> Vec<usize> {
    let all = conversation.messages.iter().flat_map(|message| pieces(&message.content));
    all.filter_map(|piece| if let Piece::Image(image) = piece { Some(image) } else { None }).collect()
}

/// How many images a record has.
#[derive(Clone, Copy)]
pub struct Counts {
    pub listed: usize,
    pub all: usize,
    pub expects_images: bool,
    /// Before any step, which may have taken them for tags.
    pub had_marks: bool,
}

fn mismatch(placeholders: usize, images: usize) -> Reject {
    Reject::malformed("image_count", format!("its placeholders number {placeholders}, and its images {images}")).help(
        "each of the record's `images` needs one `<image>` or image part in a user's turn, which no step may change; \
               `fields: {images: NAME}` reads another field",
    )
}

/// Returns whether images had no placeholders, and so were put first.
pub fn settle(example: &mut Example, counts: Counts) -> Result<bool, Reject> {
    match example {
        Example::Conversation(conversation) => settle_in(conversation, counts),
        Example::Prompt(prompt) => settle_in(&mut prompt.conversation, counts),
        Example::Pair(pair) => Ok(settle_in(&mut pair.chosen, counts)? | settle_in(&mut pair.rejected, counts)?),
        Example::Document(_) | Example::Other(_) => Ok(false),
    }
}

fn settle_in(conversation: &mut Conversation, counts: Counts) -> Result<bool, Reject> {
    // The line break between a placeholder and the text is LLaVA's layout. Each template has its own.
    static PLAIN: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"\n<image>\z|<image>\n?|<image#([0-9]{0,6})>").expect("the pattern is valid"));
    let can_show = |role| matches!(role, Role::User | Role::Tool);
    if !counts.expects_images {
        let mut texts = conversation.messages.iter().filter(|message| can_show(message.role));
        let has_lost_image = texts.any(|message| is_at_edge(&message.content));
        return if has_lost_image { Err(mismatch(1, 0)) } else { Ok(false) };
    }
    let mut next_listed = 0..;
    for message in &mut conversation.messages {
        if !can_show(message.role) {
            if message.content.contains(OWN_START) {
                let problem = format!("a message of the role {} holds an image", message.role_name());
                return Err(Reject::malformed("image_out_of_place", problem).help("only a user or a tool can show one"));
            }
            continue;
        }
        let settled = PLAIN.replace_all(&message.content, |found: &regex::Captures| {
            let own = found.get(1).and_then(|number| number.as_str().parse().ok());
            format!("{MARK}{}{MARK}", own.or_else(|| next_listed.next()).unwrap_or(usize::MAX))
        });
        message.content = settled.into_owned().into();
    }
    let puts_first = counts.listed > 0 && !counts.had_marks;
    let question = conversation.messages.iter_mut().find(|message| message.role == Role::User);
    if let Some(question) = question.filter(|_| puts_first) {
        let marks: String = (0..counts.listed).map(|image| format!("{MARK}{image}{MARK}")).collect();
        question.content = (marks + &question.content).into();
    } else if next_listed.start > 0 && next_listed.start != counts.listed {
        return Err(mismatch(next_listed.start, counts.listed));
    }
    let mut shown = images_in(conversation);
    check_count(shown.len())?;
    shown.sort_unstable();
    shown.dedup();
    if !shown.iter().copied().eq(0..counts.all) {
        return Err(mismatch(shown.len(), counts.all));
    }
    Ok(puts_first)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::processor::Message;

    fn settled(question: &str, listed: usize, all: usize) -> Result<String, String> {
        let mut conversation =
            Conversation { messages: vec![Message::new(Role::User, question)], ..Default::default() };
        settle_in(
            &mut conversation,
            Counts { listed, all, expects_images: true, had_marks: question.contains("<image") },
        )
        .map_err(|reject| reject.reason)?;
        Ok(conversation.messages[0].content.replace(MARK, "|"))
    }

    #[test]
    fn placeholders_take_listed_images_in_order() {
        assert_eq!(settled("<image>\nA or <image#2>\nB?\n<image>", 2, 3).unwrap(), "|0|A or |2|\nB?|1|");
        assert_eq!(settled("Which?", 2, 2).unwrap(), "|0||1|Which?");
        for (question, listed, all) in [("<image>", 2, 2), ("<image><image>", 1, 1), ("<image>", 0, 0), ("Gone", 0, 1)]
        {
            assert_eq!(settled(question, listed, all).unwrap_err(), "image_count");
        }
    }
}
