//! Words as Python's jieba gives them.

use std::sync::LazyLock;

use jieba_rs::Jieba;
use regex::Regex;

use super::classes::is_space;

static JIEBA: LazyLock<Jieba> = LazyLock::new(Jieba::new);
static NUMBER_OR_NAME: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"[a-zA-Z0-9]+(?:\.[0-9]+)?%?").expect("the pattern is valid"));

pub fn words(text: &str) -> Vec<&str> {
    let mut words = Vec::with_capacity(text.len() / 4);
    for word in JIEBA.cut(text, true).iter().map(|token| token.word).filter(|word| !word.starts_with(is_space)) {
        let has_marks = word.len() > 1 && word.is_ascii() && !word.bytes().all(|byte| byte.is_ascii_alphanumeric());
        if !has_marks || JIEBA.has_word(word) {
            words.push(word);
            continue;
        }
        // The Rust library keeps `2015-07-13` whole, where Python's takes it apart.
        let mut end = 0;
        for found in NUMBER_OR_NAME.find_iter(word) {
            words.extend([&word[end..found.start()], found.as_str()]);
            end = found.end();
        }
        words.push(&word[end..]);
    }
    words.retain(|word| !word.is_empty());
    words
}

#[cfg(test)]
mod tests {
    #[test]
    fn dates_come_apart_and_percentages_do_not() {
        assert_eq!(super::words("我们在2015-07上涨了3.5%。").join("|"), "我们|在|2015|-|07|上涨|了|3.5%|。");
    }
}
