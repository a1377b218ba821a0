//! Python's literals, as pandas writes lists into a table's cells. Jinja spells them alike, so its lexer reads them.

use minijinja::machinery::{Token, tokenize};

use crate::processor::{Value, parse_json};

/// The value of a list or a dict of plain values. Nothing is evaluated.
pub fn python_literal(text: &str) -> Option<Value<'static>> {
    // The lexer would keep this escape as it is spelled.
    if text.replace("\\\\", "").contains("\\U") {
        return None;
    }
    let mut json = String::with_capacity(text.len());
    for token in tokenize(text, true, super::syntax()) {
        match token.ok()?.0 {
            Token::Str(text) => json += &serde_json::to_string(text).ok()?,
            Token::String(text) => json += &serde_json::to_string(&text).ok()?,
            // The space keeps two numbers with no comma between them from becoming one.
            Token::Int(number) => json += &format!("{number} "),
            Token::Int128(number) => json += &format!("{number} "),
            Token::Float(number) => json += &format!("{number:?} "),
            Token::Ident("True") => json += "true",
            Token::Ident("False") => json += "false",
            Token::Ident("None" | "nan") => json += "null",
            Token::BracketOpen | Token::ParenOpen => json.push('['),
            Token::BracketClose | Token::ParenClose => json.push(']'),
            Token::BraceOpen => json.push('{'),
            Token::BraceClose => json.push('}'),
            Token::Comma => json.push(','),
            Token::Colon => json.push(':'),
            Token::Minus => json.push('-'),
            _ => return None,
        }
    }
    parse_json(&json).ok()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::processor::json_text;

    #[test]
    fn literals_are_read_and_nothing_else_is() {
        let read = python_literal(r#"[{'a': "it's\n\xa0", 'b': {'c': None}}, (True, -1.5), '天']"#).unwrap();
        assert_eq!(json_text(&read), "[{\"a\": \"it's\\n\u{A0}\", \"b\": {\"c\": null}}, [true, -1.5], \"天\"]");
        for text in ["['a' 'b']", "[1 2]", "[array(['a'])]", "[1 + 1]", "['a'", r"['\U0001f600']", "[1] }} x"] {
            assert_eq!(python_literal(text), None, "{text}");
        }
    }
}
