//! Images on a record's way: into the text of its chats, and from there into its rows.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::chat::Prepared;
use crate::config::Overflow;
use crate::images::marks::{self, Piece};
use crate::images::{Image, Vision, WrittenImage};
use crate::layout::Layout;
use crate::pack::Fit;
use crate::processor::{Cells, Chat, Conversation, Message, Reject, Role, Rows, TRAINED};
use crate::tokenizer::Tokenizer;

/// A chat that the processor has had encoded.
struct EncodedChat {
    tokens: Vec<u32>,
    /// The number of each of its images, and where that stands.
    images: Vec<(usize, Range<usize>)>,
    /// For trainers that render for themselves.
    messages: Vec<Value>,
    /// It shows no image, but goes on from a turn that did.
    has_lost_image: bool,
}

/// The current record's images. Processors know nothing of them, so the host notes which chat shows which.
#[derive(Default)]
pub struct Pictured {
    pub images: Arc<[Image]>,
    pub writes_messages: bool,
    /// What the user says before the first image.
    opening_questions: Vec<String>,
    chats: Vec<EncodedChat>,
}

fn as_typed_parts(message: &Message) -> Result<Value, Reject> {
    if message.has_calls() || !message.reasoning.is_empty() {
        return Err(not_in_messages("tool calls or reasoning"));
    }
    let part = |piece| match piece {
        Piece::Text(text) => json!({"type": "text", "text": text}),
        Piece::Image(_) => json!({"type": "image"}),
    };
    Ok(
        json!({"role": message.role_name(), "content": Value::from_iter(marks::pieces(&message.content).into_iter().map(part))}),
    )
}

fn not_in_messages(what: &str) -> Reject {
    Reject::malformed("omitted_by_target", format!("it has {what}, which messages with images are written without"))
}

fn repeated<T: Copy>(items: &[T], repeats: &[usize]) -> Vec<T> {
    let mut all = Vec::new();
    for (item, count) in items.iter().zip(repeats) {
        all.resize(all.len() + count, *item);
    }
    all
}

fn push(cells: &mut Cells, value: impl serde::Serialize) {
    serde_json::to_writer(&mut cells.bytes, &value).expect("memory takes any write");
    cells.end();
}

impl Pictured {
    pub fn see_whole(&mut self, conversation: &Conversation) {
        let opening = conversation.messages.iter().take_while(|message| !marks::has_marks(&message.content));
        let questions = opening.filter(|message| message.role == Role::User && !self.images.is_empty());
        self.opening_questions = questions.map(|question| question.content.to_string()).collect();
    }

    pub fn forget_chats(&mut self) {
        self.chats.clear();
    }

    fn image(&self, number: usize) -> Result<&Image, Reject> {
        let stray =
            || Reject::malformed("image_count", "its text has the noncharacter U+FDD1, which marks images here");
        self.images.get(number).ok_or_else(stray)
    }

    /// Puts each image's tokens in place of the placeholder that the template has printed for it.
    /// That is done in the text, since line breaks around an image may merge with their neighbours.
    pub fn expand(&self, vision: &Vision, conversation: &Conversation, prepared: &mut Prepared) -> Result<(), Reject> {
        let (shown, placeholder) = (marks::images_in(conversation), &vision.family.placeholder);
        if shown.is_empty() {
            return Ok(());
        }
        let is_spelled =
            |start: usize| prepared.spelled_at.iter().any(|at| (start..start + placeholder.len()).contains(at));
        let starts: Vec<usize> = prepared
            .text
            .match_indices(placeholder)
            .map(|(start, _)| start)
            .filter(|start| !is_spelled(*start))
            .collect();
        if starts.len() != shown.len() {
            let problem =
                format!("the chat template prints {} of {placeholder} for {} images", starts.len(), shown.len());
            return Err(Reject::malformed("omitted_by_template", problem)
                .help("use a template for images, which prints that for each part of the type `image`"));
        }
        for (start, number) in starts.into_iter().zip(shown).rev() {
            let text = &self.image(number)?.expansion.text;
            prepared.text.replace_range(start..start + placeholder.len(), text);
            let edges = prepared.spans.iter_mut().flat_map(|span| [&mut span.range.start, &mut span.range.end]);
            for later in edges.chain(&mut prepared.spelled_at).filter(|at| **at > start) {
                *later += text.len() - placeholder.len();
            }
        }
        Ok(())
    }

    /// Brings each run of image tokens to its length, and notes the chat.
    pub fn complete(&mut self, vision: &Vision, conversation: &Conversation, chat: &mut Chat) -> Result<(), Reject> {
        let (shown, mut runs, mut counts) = (marks::images_in(conversation), Vec::<usize>::new(), Vec::new());
        for number in &shown {
            let expansion = &self.image(*number)?.expansion;
            runs.extend(&expansion.runs);
            counts.push(expansion.image_tokens());
        }
        let mut lengths = runs.iter().copied();
        let repeats: Vec<usize> = chat
            .tokens
            .iter()
            .map(|token| if token & !TRAINED == vision.image_id { lengths.next().unwrap_or(1) } else { 1 })
            .collect();
        (chat.tokens, chat.weights) = (repeated(&chat.tokens, &repeats), repeated(&chat.weights, &repeats));
        let tokens = &chat.tokens;
        let places = vision.places(tokens, &counts).ok_or_else(|| {
            Reject::malformed("image_count", format!("its text has {}, which is for images", vision.family.image_token))
        })?;
        let mut messages = Vec::new();
        if self.writes_messages {
            if !conversation.tools.is_empty() || !conversation.template_args.is_empty() || conversation.continues_reply
            {
                return Err(not_in_messages("tools, template variables or a begun reply"));
            }
            messages = conversation.messages.iter().map(as_typed_parts).collect::<Result<_, _>>()?;
        }
        let question = conversation.messages.iter().rfind(|message| message.role == Role::User);
        let is_opening =
            |question: &Message| self.opening_questions.iter().any(|early| question.content.ends_with(early));
        let has_lost_image = shown.is_empty() && !self.images.is_empty() && !question.is_some_and(is_opening);
        self.chats.push(EncodedChat {
            has_lost_image,
            tokens: tokens.to_vec(),
            images: shown.into_iter().zip(places).collect(),
            messages,
        });
        Ok(())
    }

    /// As [`Fit::apply`], and fills the engine's columns from the one numbered `first`: the images, and then any messages.
    pub fn fit(
        &self,
        (fit, tokenizer): (&Fit, Option<&Tokenizer>),
        made: &Rows,
        (out, first): (&mut Rows, usize),
        mut note: impl FnMut(&str),
    ) -> Result<(), Reject> {
        let mut chats = self.chats.iter();
        Fit::each_row(made, out, &mut note, |row, out, note| {
            // A processor may encode chats that it then does not use, but it keeps their order.
            let mut own = Vec::new();
            for tokens in made.sequences(row) {
                let is_same = |chat: &&EncodedChat| {
                    chat.tokens.len() == tokens.len()
                        && chat.tokens.iter().zip(tokens).all(|(a, b)| (a ^ b) & !TRAINED == 0)
                };
                own.extend(chats.find(is_same));
            }
            if own.is_empty() && (!self.images.is_empty() || self.writes_messages) {
                return Err(Reject::failed(
                    "the processor has changed the tokens of a chat, so its images have no place",
                ));
            }
            if own.iter().any(|chat| chat.has_lost_image) {
                return Err(Reject::dropped("parted_from_image").because("the turn with its image is left out"));
            }
            let images = own.first().map_or(&[][..], |chat| &chat.images);
            let cut_through =
                images.iter().find(|(_, place)| place.start < fit.max_length && place.end > fit.max_length);
            let cut = cut_through.filter(|_| fit.overflow == Overflow::Truncate).map(|(_, place)| place.start);
            let (fit, before) = (Fit { max_length: cut.unwrap_or(fit.max_length), ..*fit }, out.len());

            let mut alone = Rows::of_kinds(made.columns.iter().map(|cells| cells.kind));
            alone.copy_row(made, row);
            for (_, place) in images.iter().filter(|_| fit.layout == Layout::Causal) {
                alone.columns[0].words[place.clone()].iter_mut().for_each(|token| *token &= !TRAINED);
            }
            fit.row(&alone, 0, out, tokenizer, note)?;
            let kept = images.iter().filter(|(_, place)| place.end <= fit.max_length);
            let written = Vec::from_iter(kept.map(|(number, place)| self.written(*number, place)));
            for _ in before..out.len() {
                push(&mut out.columns[first], &written);
                for (index, messages) in message_cells(fit.layout, &own).into_iter().enumerate() {
                    push(&mut out.columns[first + 1 + index], messages);
                }
            }
            Ok(())
        })
    }

    fn written(&self, number: usize, place: &Range<usize>) -> WrittenImage<'_> {
        let Image { path, base64, size, .. } = &self.images[number];
        let (path, base64) = (path.as_deref().map(Cow::from), base64.as_deref());
        WrittenImage { path, base64, width: size.width, height: size.height, tokens: place.clone() }
    }
}

/// A prompt, or a prompt and its two answers.
fn message_cells<'c>(layout: Layout, chats: &[&'c EncodedChat]) -> Vec<&'c [Value]> {
    match (layout, chats) {
        (Layout::Prompt, [prompt]) => vec![&prompt.messages],
        (Layout::Preference, [chosen, rejected]) => {
            let shared = chosen.messages.iter().zip(&rejected.messages).take_while(|(a, b)| a == b).count();
            vec![&chosen.messages[..shared], &chosen.messages[shared..], &rejected.messages[shared..]]
        }
        _ => Vec::new(),
    }
}
