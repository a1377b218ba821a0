//! Compares the names of fields, and tells from its words what an unknown one is about.

/// Whether two field names are one, as `System Prompt` and `system_prompt` are.
pub fn same_name(a: &str, b: &str) -> bool {
    let plain = |byte: u8| if matches!(byte, b' ' | b'-') { b'_' } else { byte.to_ascii_lowercase() };
    a.len() == b.len() && a.bytes().zip(b.bytes()).all(|(a, b)| plain(a) == plain(b))
}

pub fn among(names: &[impl AsRef<str>], name: &str) -> bool {
    names.iter().any(|known| same_name(known.as_ref(), name))
}

/// Names that likely mean `wanted`. They are too loose to be read unasked, so they serve in advice and guesses.
#[rustfmt::skip]
pub fn synonyms(wanted: &str) -> &'static [&'static str] {
    match wanted {
        "prompt" => &[
            "q", "ask", "user", "human", "request", "user_input", "user_message", "user_prompt", "user_query",
            "input_text", "question_text", "instructions", "问", "问题", "提问", "指令", "输入", "题目", "用户",
        ],
        "response" => &[
            "a", "r", "ans", "reply", "assistant", "bot", "gpt", "output_text", "answer_text", "final_answer", "answerKey",
            "assistant_response", "model_response", "generated_solution", "答", "回答", "答案", "回复", "输出", "助手",
        ],
        "text" => &[
            "body", "contents", "document", "doc", "article", "markdown", "code", "story", "raw_content", "full_text",
            "main_text", "page_content", "sentence", "paragraph", "正文", "内容", "文本",
        ],
        "chosen" => &["preferred", "accepted", "winner", "better", "good", "good_answer", "good_response", "positive"],
        "rejected" => &["dispreferred", "loser", "worse", "bad", "bad_answer", "bad_response", "negative"],
        _ => &[],
    }
}

/// What one word of a name points to.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Topic {
    /// Tells records apart: an id, a time, an address.
    Identifier,
    /// Describes a record: its source, its language, a count.
    Description,
    Loss,
    Weight,
    Mask,
    /// Leaves something out, and may mean the loss.
    Exclusion,
    Negation,
    /// Picks some of the turns.
    Selection,
    Reasoning,
    Tools,
    Reply,
    Score,
}

fn topic(word: &str) -> Option<Topic> {
    let mut lower = [0; 16];
    let lower = lower.get_mut(..word.len())?;
    lower.copy_from_slice(word.as_bytes());
    lower.make_ascii_lowercase();
    Some(match std::str::from_utf8(lower).ok()? {
        "id" | "ids" | "idx" | "index" | "uid" | "uuid" | "guid" | "hash" | "sha" | "md5" | "signature" | "url"
        | "urls" | "uri" | "link" | "time" | "timestamp" | "date" | "datetime" | "at" | "created" | "updated"
        | "编号" | "时间" | "日期" => Topic::Identifier,
        "source" | "origin" | "dataset" | "subset" | "split" | "category" | "categories" | "topic" | "subject"
        | "domain" | "type" | "kind" | "tag" | "tags" | "lang" | "language" | "license" | "licence" | "author"
        | "model" | "name" | "version" | "status" | "path" | "file" | "filename" | "count" | "num" | "length"
        | "len" | "size" | "tokens" | "step" | "epoch" | "effort" | "mode" | "level" | "format" | "kwargs"
        | "moderation" | "meta" | "metadata" | "agent" | "来源" | "类别" => Topic::Description,
        "loss" | "train" | "trained" | "trainable" | "training" | "learn" | "learnable" | "supervise"
        | "supervised" | "supervision" | "grad" | "gradient" | "gradients" | "backprop" | "finetune" | "sft" => {
            Topic::Loss
        }
        "weight" | "weights" | "weighting" => Topic::Weight,
        "mask" | "masks" => Topic::Mask,
        "masked" | "ignore" | "ignored" | "skip" | "exclude" | "excluded" | "disable" | "disabled" | "frozen"
        | "untrained" | "untrainable" => Topic::Exclusion,
        "last" | "only" | "first" => Topic::Selection,
        "no" | "not" | "non" | "dont" | "never" | "without" => Topic::Negation,
        "cot" | "reasoning" | "thinking" | "think" | "thought" | "thoughts" | "rationale" | "scratchpad" => {
            Topic::Reasoning
        }
        "tool" | "tools" | "function" | "functions" | "apis" | "call" | "calls" | "toolset" => Topic::Tools,
        "reply" | "replies" | "response" | "responses" | "answer" | "answers" | "completion" | "completions"
        | "output" | "outputs" | "generation" | "generations" | "refusal" | "chosen" | "回答" | "回复" => {
            Topic::Reply
        }
        "score" | "scores" | "reward" | "rewards" | "rating" | "ratings" | "rank" | "ranks" | "ranking" | "label"
        | "labels" | "preference" | "winner" | "better" | "best" => Topic::Score,
        _ => return None,
    })
}

/// The words of a name in snake case, camel case or plain writing.
fn words(mut name: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        name = name.trim_start_matches(|character: char| !character.is_alphanumeric());
        let mut previous = ' ';
        let mut end = name.len();
        for (at, character) in name.char_indices() {
            // `CoT` is one word.
            let is_hump = previous.is_lowercase() && character.is_uppercase() && &name[..at] != "Co";
            if is_hump || !character.is_alphanumeric() {
                end = at;
                break;
            }
            previous = character;
        }
        let (word, rest) = name.split_at(end);
        name = rest;
        (!word.is_empty()).then_some(word)
    })
}

/// The topics of a name's words.
#[derive(Clone, Copy, Default)]
pub struct Topics {
    all: u16,
    /// The last word says what the value is: `reasoning_effort` is no reasoning.
    last: Option<Topic>,
}

impl Topics {
    pub fn of(name: &str) -> Self {
        let mut topics = Self::default();
        for word in words(name) {
            topics.last = topic(word);
            topics.all |= topics.last.map_or(0, |topic| 1 << topic as u16);
        }
        // Chinese names have no gaps between their words.
        if !name.is_ascii() {
            let chinese = [
                ("训练", Topic::Loss),
                ("损失", Topic::Loss),
                ("权重", Topic::Weight),
                ("掩码", Topic::Mask),
                ("忽略", Topic::Exclusion),
                ("不", Topic::Negation),
                ("思考", Topic::Reasoning),
                ("思维", Topic::Reasoning),
                ("推理", Topic::Reasoning),
                ("工具", Topic::Tools),
            ];
            for (word, topic) in chinese {
                topics.all |= u16::from(name.contains(word)) << topic as u16;
            }
        }
        topics
    }

    pub fn has(self, topic: Topic) -> bool {
        self.all & 1 << topic as u16 != 0
    }

    pub fn is_identifier(self) -> bool {
        self.last == Some(Topic::Identifier)
    }

    /// Whether the value is about the record, and not part of what it says.
    pub fn is_metadata(self) -> bool {
        matches!(self.last, Some(Topic::Identifier | Topic::Description))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_cut_into_words_however_they_are_written() {
        assert_eq!(words("Complex_CoT").collect::<Vec<_>>(), ["Complex", "CoT"]);
        assert_eq!(words("doNotTrain on-this").collect::<Vec<_>>(), ["do", "Not", "Train", "on", "this"]);
    }

    #[test]
    fn the_last_word_tells_metadata() {
        assert!(Topics::of("reasoning_effort").is_metadata() && Topics::of("createdAt").is_identifier());
        assert!(!Topics::of("model_reasoning").is_metadata() && Topics::of("是否训练").has(Topic::Loss));
        assert!(!Topics::of("restrain").has(Topic::Loss));
    }
}
