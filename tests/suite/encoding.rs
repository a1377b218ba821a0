//! Holds the fast encoder to the library's plain one.

use std::path::Path;

use recipe_core::prelude::*;
use recipe_core::tokenizer::{Encoder, Reference, Spelled, Tokenizer, TokenizerFiles};

use crate::support::{Dice, Dir, Value, json, list, text};

const PARTS: [&str; 34] = [
    "\r\n",
    "\u{323}",
    "\u{7}",
    "\u{200D}",
    "天",
    "气",
    "不",
    "错",
    "天气",
    "真的",
    "的",
    "们",
    "丁",
    "丂",
    "，",
    "。",
    " ",
    "  ",
    "\n",
    "\n\n",
    "the",
    "tide",
    "a",
    "'s",
    "12",
    "é",
    "e\u{301}",
    "Привет",
    "こん",
    "🍂",
    "🌱",
    "<eos>",
    "<|im_end|>",
    "Ａ",
];

fn byte_level() -> Value {
    let mut dice = Dice(6);
    let dir = Dir::with((0..3_000).map(|_| json!({"text": dice.join(&PARTS, 12)})));
    dir.call("tokenizer train --input in.jsonl --output t --vocab-size 700").ok();
    dir.lines("t/tokenizer.json").remove(0)
}

/// Characters, with bytes to fall back on, and merges that also cross the space mark.
fn sentence_piece(added: &Value) -> Value {
    let mut dice = Dice(7);
    let mut tokens: Vec<String> = list(added).iter().map(|token| text(&token["content"]).to_owned()).collect();
    tokens.extend((0..=255).map(|byte| format!("<0x{byte:02X}>")));
    let mut pieces: Vec<String> = "▁天气不错真的们，theida\nПри".chars().map(String::from).collect();
    let mut merges = Vec::new();
    while merges.len() < 150 {
        let (left, right) = (dice.pick(&pieces), dice.pick(&pieces[..19]));
        if !pieces.contains(&format!("{left}{right}")) && left.chars().count() < 3 {
            pieces.push(format!("{left}{right}"));
            merges.push([left, right]);
        }
    }
    let vocab: Value = tokens.into_iter().chain(pieces).zip(0..).map(|(token, id)| (token, json!(id))).collect();
    json!({"type": "BPE", "vocab": vocab, "merges": merges, "byte_fallback": true, "fuse_unk": true, "unk_token": "<pad>"})
}

/// Each with whether its words may be cut.
fn tokenizers() -> Vec<(&'static str, (Tokenizer, Reference), bool)> {
    let base = byte_level();
    let changed = |change: &dyn Fn(&mut Value)| {
        let mut file = base.clone();
        change(&mut file);
        let dir = Dir::new();
        dir.write("tokenizer.json", file.to_string());
        let files = TokenizerFiles::read(dir.path("").to_str().unwrap(), None, Path::new("")).unwrap();
        (Tokenizer::new(&files, &[]).unwrap(), Reference::new(&files).unwrap())
    };
    let metaspace = |file: &mut Value, scheme: &str, split: bool| {
        file["model"] = sentence_piece(&base["added_tokens"]);
        file["pre_tokenizer"] =
            json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": split});
        file["decoder"] = Value::Null;
    };
    let flag = |file: &mut Value, name: &str| {
        file["added_tokens"].as_array_mut().unwrap().iter_mut().for_each(|token| token[name] = json!(true))
    };
    let unreachable = |file: &mut Value, ignore_merges: bool| {
        // Entries that no merge leads to: only a whole word may become one, and only with `ignore_merges`.
        file["model"]["ignore_merges"] = json!(ignore_merges);
        let merges = file["model"]["merges"].as_array_mut().unwrap();
        *merges = merges.iter().enumerate().filter(|(rank, _)| rank % 5 != 4).map(|(_, merge)| merge.clone()).collect();
    };
    let lacking_a_byte = |file: &mut Value| {
        // The library skips the byte, so in `天a气` its neighbours merge.
        let keeps = |token: &str| !token.contains('a') || token.starts_with('<');
        file["model"]["vocab"].as_object_mut().unwrap().retain(|token, _| keeps(token));
        file["model"]["merges"].as_array_mut().unwrap().retain(|merge| keeps(&merge.to_string()));
    };
    let legacy = |file: &mut Value| {
        metaspace(file, "never", false);
        flag(file, "normalized");
        file["pre_tokenizer"] = Value::Null;
        let replace = json!({"type": "Replace", "pattern": {"String": " "}, "content": "▁"});
        file["normalizer"] = json!({"type": "Sequence", "normalizers": [{"type": "Prepend", "prepend": "▁"}, replace]});
    };
    let without_fallback = |file: &mut Value| {
        metaspace(file, "always", true);
        file["model"]["byte_fallback"] = json!(false);
        file["pre_tokenizer"] =
            json!({"type": "Sequence", "pretokenizers": [{"type": "WhitespaceSplit"}, file["pre_tokenizer"]]});
    };
    vec![
        ("byte level", changed(&|_| {}), true),
        ("NFC", changed(&|file| file["normalizer"] = json!({"type": "NFC"})), true),
        (
            "strip",
            changed(&|file| file["normalizer"] = json!({"type": "Strip", "strip_left": true, "strip_right": true})),
            true,
        ),
        (
            "tokens that swallow space",
            changed(&|file| ["lstrip", "rstrip"].iter().for_each(|name| flag(file, name))),
            true,
        ),
        (
            "prefix space",
            changed(&|file| {
                file["pre_tokenizer"] =
                    json!({"type": "ByteLevel", "add_prefix_space": true, "trim_offsets": true, "use_regex": true})
            }),
            true,
        ),
        ("ignore_merges", changed(&|file| unreachable(file, true)), true),
        ("tokens that no merge makes", changed(&|file| unreachable(file, false)), true),
        (
            "BERT's normalizer",
            changed(
                &|file| file["normalizer"] = json!({"type": "BertNormalizer", "clean_text": true, "handle_chinese_chars": true, "strip_accents": true, "lowercase": true}),
            ),
            true,
        ),
        ("a byte with no token", changed(&lacking_a_byte), true),
        ("metaspace first", changed(&|file| metaspace(file, "first", false)), true),
        ("metaspace always", changed(&|file| metaspace(file, "always", true)), true),
        ("normalized control tokens", changed(&legacy), true),
        ("unknown characters", changed(&without_fallback), false),
    ]
}

#[test]
fn ids_equal_the_librarys() {
    for (name, (tokenizer, reference), cuts) in tokenizers() {
        assert_eq!(tokenizer.cuts_words(), cuts, "{name}");
        let (mut encoder, mut dice) = (Encoder::new(&tokenizer), Dice(8));
        for round in 0..2_500 {
            let text = dice.join(&PARTS, if round % 100 == 0 { 900 } else { 16 });
            let edges: Vec<usize> =
                (0..=text.len()).filter(|at| text.is_char_boundary(*at) && dice.below(9) == 0).collect();
            let trained: Vec<_> = edges.as_chunks::<2>().0.iter().map(|pair| pair[0]..pair[1]).collect();
            for (spelled, as_text) in [(Spelled::Parsed, false), (Spelled::Text, true)] {
                let mut ids = Vec::new();
                encoder.encode(&text, spelled, &trained, &mut ids).unwrap();
                let ids: Vec<u32> = ids.iter().map(|id| id & !TRAINED).collect();
                assert_eq!(ids, reference.encode(&text, as_text).unwrap(), "{name}: {text:?}");
            }
        }
    }
}

#[test]
fn a_token_is_trained_exactly_if_it_holds_a_trained_byte() {
    let (_, (tokenizer, _), _) = tokenizers().remove(0);
    let (mut encoder, mut dice) = (Encoder::new(&tokenizer), Dice(9));
    let holds_part_of_a_character = |id: u32| {
        std::str::from_utf8(&tokenizer.display_bytes(id)).is_err_and(|_| tokenizer.display_bytes(id).len() > 1)
    };
    assert!((0..tokenizer.specials().size).any(holds_part_of_a_character));
    for _ in 0..3_000 {
        let text = dice.join(&PARTS, 16);
        let edges: Vec<usize> =
            (0..=text.len()).filter(|at| text.is_char_boundary(*at) && dice.below(5) == 0).collect();
        let (trained, mut tokens, mut start) =
            (edges.as_chunks::<2>().0.iter().map(|pair| pair[0]..pair[1]).collect::<Vec<_>>(), Vec::new(), 0);
        encoder.encode(&text, Spelled::Parsed, &trained, &mut tokens).unwrap();
        for token in tokens {
            let end = start + tokenizer.display_bytes(token).len();
            assert_eq!(
                token & TRAINED != 0,
                trained.iter().any(|span| span.start < end && start < span.end),
                "{text:?} {trained:?} at {start}"
            );
            start = end;
        }
        assert_eq!(start, text.len());
    }
}

#[test]
fn the_memo_stays_right_while_threads_outgrow_it() {
    let (_, (tokenizer, reference), _) = &tokenizers()[0];
    std::thread::scope(|scope| {
        for seed in 0..3 {
            let mut dice = Dice(seed % 2);
            scope.spawn(move || {
                let text: String = (0..400_000)
                    .map(|place| if place % 5 == 0 { ' ' } else { char::from(b'a' + dice.below(26) as u8) })
                    .collect();
                let (mut encoder, mut ids) = (Encoder::new(tokenizer), Vec::new());
                encoder.encode(&text, Spelled::Text, &[], &mut ids).unwrap();
                assert!(ids == reference.encode(&text, true).unwrap());
            });
        }
    });
}

#[test]
fn a_long_text_that_threads_share_has_the_ids_and_mask_of_its_parts() {
    let mut dice = Dice(10);
    let text: String =
        std::iter::repeat_with(|| dice.join(&PARTS, 50)).take(14_000).collect::<String>().replace('<', "");
    assert!(text.len() > 1 << 20);
    let edges: Vec<usize> = (0..text.len()).step_by(40_009).filter(|at| text.is_char_boundary(*at)).collect();
    let trained: Vec<_> = edges.as_chunks::<2>().0.iter().map(|pair| pair[0]..pair[1]).collect();
    for (name, (tokenizer, reference), _) in tokenizers() {
        let mut tokens = Vec::new();
        Encoder::new(&tokenizer).encode(&text, Spelled::Text, &trained, &mut tokens).unwrap();
        assert!(tokens.iter().map(|token| token & !TRAINED).eq(reference.encode(&text, true).unwrap()), "{name}");
        let mut start = 0;
        for token in tokens.into_iter().filter(|_| name == "byte level") {
            let end = start + tokenizer.display_bytes(token).len();
            assert_eq!(token & TRAINED != 0, trained.iter().any(|span| span.start < end && start < span.end));
            start = end;
        }
    }
}
