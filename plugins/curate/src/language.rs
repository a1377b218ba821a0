//! Tells a text's language with no model file: Chinese, Japanese and Korean by their scripts, the rest by whatlang.

use recipe_core::prelude::*;
use schemars::JsonSchema;
use serde::Deserialize;
use whatlang::Lang;

use crate::rule::{Rule, check_share};
use crate::text::is_letter;

/// The two-letter code of each language that whatlang knows by three.
const CODES: &str = "\
    af:afr ak:aka am:amh ar:ara az:aze be:bel bg:bul bn:ben ca:cat cs:ces cy:cym da:dan de:deu el:ell en:eng eo:epo es:spa \
    et:est fa:pes fi:fin fr:fra gu:guj he:heb hi:hin hr:hrv hu:hun hy:hye id:ind it:ita ja:jpn jv:jav ka:kat km:khm kn:kan \
    ko:kor la:lat lt:lit lv:lav mk:mkd ml:mal mr:mar my:mya ne:nep nl:nld no:nob or:ori pa:pan pl:pol pt:por ro:ron ru:rus \
    si:sin sk:slk sl:slv sn:sna sr:srp sv:swe ta:tam te:tel th:tha tk:tuk tl:tgl tr:tur uk:ukr ur:urd uz:uzb vi:vie yi:yid \
    zh:cmn zu:zul";
/// Of a text without letters.
const UNKNOWN: &str = "und";

/// A long text is judged by so many stretches of so many bytes, spread over it.
const STRETCHES: usize = 8;
const STRETCH_BYTES: usize = 400;
/// A character of these scripts says about as much as this many letters.
const CJK_WEIGHT: usize = 3;
/// Against those, only so many letters of a Latin word count. A long name in a Chinese sentence is one word all the same.
const LETTERS_OF_WORD: usize = 4;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Options {
    /// Two-letter codes, such as zh and en. Without any, every language is kept
    #[serde(default)]
    keep: Vec<String>,
    /// From 0 to 1. Short and mixed texts score low
    min_score: Option<f64>,
}

pub struct Language {
    codes: Vec<(&'static str, Lang)>,
    keep: Vec<&'static str>,
    score: Rule,
}

fn codes() -> Vec<(&'static str, Lang)> {
    let pairs = CODES.split_whitespace().filter_map(|pair| pair.split_once(':'));
    pairs.filter_map(|(short, long)| Some((short, Lang::from_code(long)?))).collect()
}

impl Step for Language {
    const NAME: &str = "language";
    const ABOUT: &str = "Keeps some of 70 languages, and adds `language` and `language_score`";
    const MAIN: Option<&str> = Some("keep");
    type Options = Options;

    fn new(options: Options, setup: &mut dyn Setup) -> Result<Self, BadOption> {
        let (codes, mut keep) = (codes(), Vec::new());
        for (index, wanted) in options.keep.iter().enumerate() {
            let is_wanted = |code: &str| code.eq_ignore_ascii_case(wanted);
            let Some((code, _)) = codes.iter().find(|(code, lang)| is_wanted(code) || is_wanted(lang.code())) else {
                let known = codes.iter().map(|(code, _)| *code).collect::<Vec<_>>().join(", ");
                let help = format!("the choices are: {known}; for others, use `classify` with a fastText model");
                return Err(BadOption::new(
                    format!("keep[{index}]"),
                    format!("unknown language `{wanted}`\n  help: {help}"),
                ));
            };
            keep.push(*code);
        }
        check_share("min_score", options.min_score)?;
        let score = Rule::new(setup, "language.min_score".into(), options.min_score.or(Some(0.0)), 1.0);
        Ok(Self { codes, keep, score })
    }

    fn fields(&self) -> Vec<String> {
        Vec::new()
    }

    fn apply(&self, candidate: &mut dyn Candidate) -> Result<(), Reject> {
        let (lang, score) = identify(&sample(&candidate.text()));
        let code = self.codes.iter().find(|(_, known)| Some(*known) == lang).map_or(UNKNOWN, |(code, _)| code);
        if !self.keep.is_empty() && !self.keep.contains(&code) {
            return Err(
                Reject::dropped("language.keep").because(format!("it is in `{code}`, with a score of {score:.2}"))
            );
        }
        self.score.check(candidate, || score)?;
        candidate.set("language", Value::Str(code.into()));
        candidate.set("language_score", Value::Float(score));
        Ok(())
    }
}

fn sample(text: &str) -> String {
    if text.len() <= STRETCHES * STRETCH_BYTES {
        return text.to_owned();
    }
    let boundary = |at: usize| (0..=at).rfind(|at| text.is_char_boundary(*at)).unwrap_or(0);
    let starts = (0..STRETCHES).map(|stretch| text.len() / STRETCHES * stretch);
    starts.flat_map(|start| [&text[boundary(start)..boundary(start + STRETCH_BYTES)], " "]).collect()
}

/// whatlang goes by the script with the most characters, so a little English would outvote much Chinese.
fn identify(text: &str) -> (Option<Lang>, f64) {
    let (mut han, mut kana, mut hangul, mut letters) = (0, 0, 0, 0);
    let mut rest = String::with_capacity(text.len());
    let mut in_word = 0;
    for character in text.chars() {
        let character = match character {
            'Ａ'..='Ｚ' | 'ａ'..='ｚ' => char::from((character as u32 - 'Ａ' as u32) as u8 + b'A'),
            _ => character,
        };
        in_word = if character.is_ascii_alphabetic() { in_word + 1 } else { 0 };
        match character {
            '\u{3400}'..='\u{4DBF}' | '\u{4E00}'..='\u{9FFF}' | '\u{F900}'..='\u{FAFF}' | '\u{20000}'..='\u{323AF}' => {
                han += 1
            }
            '\u{3041}'..='\u{30FA}' | '\u{FF66}'..='\u{FF9D}' => kana += 1,
            '\u{AC00}'..='\u{D7AF}' => hangul += 1,
            // whatlang takes full-width marks for Korean.
            '\u{3000}'..='\u{33FF}' | '\u{FF00}'..='\u{FFEF}' => rest.push(' '),
            _ => {
                letters += usize::from(is_letter(character) && in_word <= LETTERS_OF_WORD);
                rest.push(character);
            }
        }
    }
    let cjk = han + kana + hangul;
    let cjk_share = (CJK_WEIGHT * cjk) as f64 / (CJK_WEIGHT * cjk + letters).max(1) as f64;
    let (lang, score) = match cjk_share >= 0.5 {
        true if 2 * hangul > cjk => (Some(Lang::Kor), cjk_share),
        true if 7 * kana > cjk => (Some(Lang::Jpn), cjk_share),
        true => (Some(Lang::Cmn), cjk_share),
        false => match whatlang::detect(&rest).filter(|_| letters > 0) {
            Some(found) => (Some(found.lang()), found.confidence() * (1.0 - cjk_share)),
            None => (None, 0.0),
        },
    };
    (lang, (score * 1e4).round() / 1e4)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_language_has_a_code() {
        let codes = codes();
        assert!(Lang::all().iter().all(|lang| codes.iter().any(|(_, known)| known == lang)));
        assert_eq!(codes.len(), 70);
    }

    #[test]
    fn english_terms_do_not_outvote_chinese() {
        assert_eq!(identify("用 PyTorch 的 DataLoader 读取数据，再交给 Trainer 训练模型。").0, Some(Lang::Cmn));
        let technical =
            "使用 Python 的 requests library 和 BeautifulSoup framework 来抓取网页，然后用 pandas DataFrame 保存结果。";
        assert_eq!(identify(technical).0, Some(Lang::Cmn));
        assert_eq!(identify("東京の天気は明日から崩れるでしょう。").0, Some(Lang::Jpn));
        assert_eq!(
            identify("The word 茶 came to English by way of the Dutch traders who shipped it.").0,
            Some(Lang::Eng)
        );
        assert_eq!(identify("12 + 30 = 42！"), (None, 0.0));
    }
}
