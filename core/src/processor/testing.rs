//! Unit-tests a processor without the engine or a real tokenizer.
//!
//! ```
//! use recipe_core::prelude::*;
//!
//! let mut host = TestHost::new(&["<sep>"]);
//! let mut ids = vec![host.token_id("<sep>").unwrap()];
//! host.encode("hi", &mut ids).unwrap();
//! assert_eq!(host.decode(&ids), "<sep>hi");
//! ```

use super::{Chat, Conversation, Factory, Host, Processor, Record, Reject, Rows, Specials, TRAINED, Vocabulary};

const BYTES: u32 = 256;
const EOS: &str = "<eos>";

/// A host whose tokens are bytes, then `<eos>`, then the given special tokens. A turn reads `role: content<eos>`.
pub struct TestHost {
    specials: Specials,
    names: Vec<String>,
    pub seed: u64,
    pub notes: Vec<String>,
}

impl TestHost {
    pub fn new(special_tokens: &[&str]) -> Self {
        let names: Vec<String> = [EOS].iter().chain(special_tokens).map(|name| name.to_string()).collect();
        let size = BYTES + names.len() as u32;
        let specials = Specials { size, eos: Some(BYTES), control: (BYTES..size).collect(), ..Specials::default() };
        Self { specials, names, seed: 0, notes: Vec::new() }
    }

    /// Makes the processor from `options` and gives it `record`; both are JSON.
    pub fn run<P: Processor>(&mut self, options: &str, record: &str) -> Result<Rows, Reject> {
        let options = serde_json::from_str(options).map_err(|error| Reject::failed(error.to_string()))?;
        let processor = (Factory::of::<P>().create)(&options, self).map_err(Reject::failed)?;
        let mut rows = Rows::new(&processor.columns());
        processor.process(&Record::parse(record)?, self, &mut rows)?;
        Ok(rows)
    }

    pub fn decode(&self, ids: &[u32]) -> String {
        let spell = |id: &u32| match (id & !TRAINED).checked_sub(BYTES) {
            Some(special) => self.names[special as usize].clone().into_bytes(),
            None => vec![*id as u8],
        };
        String::from_utf8_lossy(&ids.iter().flat_map(spell).collect::<Vec<u8>>()).into_owned()
    }
}

impl Vocabulary for TestHost {
    fn specials(&self) -> &Specials {
        &self.specials
    }

    fn token_id(&self, token: &str) -> Option<u32> {
        self.names.iter().position(|name| name == token).map(|index| BYTES + index as u32)
    }

    fn token_text(&self, id: u32) -> Option<String> {
        (id < self.specials.size).then(|| self.decode(&[id]))
    }
}

impl Host for TestHost {
    fn encode(&mut self, text: &str, out: &mut Vec<u32>) -> Result<(), Reject> {
        out.extend(text.bytes().map(u32::from));
        Ok(())
    }

    fn render(&mut self, conversation: &Conversation, generation_prompt: bool) -> Result<Chat, Reject> {
        Ok(Chat { tokens: Vec::new(), ..self.encode_chat(conversation, generation_prompt)? })
    }

    fn encode_chat(&mut self, conversation: &Conversation, generation_prompt: bool) -> Result<Chat, Reject> {
        let mut chat = Chat::default();
        for message in &conversation.messages {
            if message.is_trained() && message.is_weighted() {
                return Err(Reject::failed("the test host takes loss switches on whole messages only"));
            }
            let header = format!("{}: ", message.role_name());
            self.encode(&header, &mut chat.tokens)?;
            let start = chat.text.len() + header.len();
            chat.text.extend([header.as_str(), &message.content, EOS]);
            let flag = if message.is_trained() { TRAINED } else { 0 };
            chat.tokens.extend(message.content.bytes().map(u32::from).chain([BYTES]).map(|id| id | flag));
            chat.trained.extend(message.is_trained().then_some(start..chat.text.len()));
        }
        if generation_prompt {
            self.encode("assistant: ", &mut chat.tokens)?;
            chat.text += "assistant: ";
        }
        Ok(chat)
    }

    fn seed(&mut self) -> u64 {
        self.seed
    }

    fn note(&mut self, event: &str) {
        self.notes.push(event.to_owned());
    }
}
