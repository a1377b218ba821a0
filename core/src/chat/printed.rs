//! Which of a record's further keys a template prints. The shapes cannot tell, so they leave those keys unread.

use super::render::{Rendered, Renderer};
use crate::example::Place;
use crate::processor::{Conversation, Value, as_text, field};

#[derive(Clone, Debug, PartialEq)]
pub struct PrintedKey {
    pub place: Place,
    pub key: String,
}

/// `rendered` is what `renderer` made of the conversation.
pub fn printed_keys(
    renderer: &Renderer,
    conversation: &Conversation,
    generation_prompt: bool,
    rendered: &Rendered,
) -> Vec<PrintedKey> {
    let mut judged: Vec<(Place, &str)> = Vec::new();
    let mut printed = Vec::new();
    let mut judge = |place, key, is_printed: &dyn Fn() -> bool| {
        if renderer.mentions(key) && !judged.contains(&(place, key)) {
            judged.push((place, key));
            if is_printed() {
                printed.push(PrintedKey { place, key: key.to_owned() });
            }
        }
    };
    for (name, _) in &conversation.template_args {
        judge(Place::TemplateArguments, name, &|| true);
    }
    for message in &conversation.messages {
        for (key, _) in message.extra.iter().filter(|_| rendered.looked_at_extras) {
            // A key is printed if the text is another without it.
            judge(Place::Message(message.role), key, &|| {
                let mut without = conversation.clone();
                for other in without.messages.iter_mut().filter(|other| other.role == message.role) {
                    other.extra.retain(|(other_key, _)| other_key != key);
                }
                !renderer.render(&without, generation_prompt).is_ok_and(|without| without.text == rendered.text)
            });
        }
        for call in &message.tool_calls {
            for holder in [Some(call), field(call, "function")] {
                let Some(Value::Object(entries)) = holder else { continue };
                for (key, value) in
                    entries.iter().filter(|(key, _)| !["type", "function", "name", "arguments"].contains(&&**key))
                {
                    judge(Place::Call, key, &|| as_text(value).is_some_and(|text| rendered.text.contains(&*text)));
                }
            }
        }
    }
    printed
}
