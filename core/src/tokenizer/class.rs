//! What transformers changes in a `tokenizer.json`, by the class and the keys of `tokenizer_config.json`.

use serde_json::{Value, json};

use super::files::TokenizerFiles;

/// For these kinds of model, transformers takes the file as it is, whatever class the settings name.
#[rustfmt::skip]
const FOLLOW_THE_FILE: &[&str] = &[
    "arctic", "ernie4_5", "ernie4_5_moe", "flex_olmo", "fuyu", "glm", "glm4", "glm4_moe", "gpt_bigcode", "granite", "granitemoe",
    "granitemoehybrid", "internlm2", "internlm3", "jamba", "llava", "llava_next", "minicpm3", "minicpmv", "minimax_m2", "ministral",
    "ministral3", "mistral", "mistral3", "mixtral", "modernbert", "nemotron", "olmo2", "olmo3", "persimmon", "phi3", "phi3_v",
    "phimoe", "pixtral", "smolvlm", "stablelm", "vipllava",
];

fn class(files: &TokenizerFiles) -> Option<&str> {
    let model_type = files.model["model_type"].as_str().unwrap_or_default();
    let named = files.config["tokenizer_class"].as_str().or(files.model["tokenizer_class"].as_str());
    match named.map(|name| name.trim_end_matches("Fast").trim_end_matches("Tokenizer")) {
        _ if FOLLOW_THE_FILE.contains(&model_type) => None,
        None => {
            ["Llama", "GPT2", "Qwen2", "Bert", "Roberta"].into_iter().find(|name| name.eq_ignore_ascii_case(model_type))
        }
        named => named,
    }
}

/// The BOS that a class has where its files name none.
pub fn default_bos(files: &TokenizerFiles) -> Option<&'static str> {
    (class(files) == Some("GPT2") && files.config.get("bos_token").is_none()).then_some("<|endoftext|>")
}

/// Sets a key of every stage of one type, also inside a sequence.
fn set(stage: &mut Value, kind: &str, key: &str, value: &Value) {
    if stage["type"] == kind {
        stage[key] = value.clone();
    }
    for inner in stage.get_mut("pretokenizers").and_then(Value::as_array_mut).into_iter().flatten() {
        set(inner, kind, key, value);
    }
}

/// Changes `file`, which is all of a `tokenizer.json` but its model. Returns a notice where the file is followed instead.
pub fn adjust(file: &mut Value, files: &TokenizerFiles) -> Option<String> {
    for token in file.get_mut("added_tokens").and_then(Value::as_array_mut).into_iter().flatten() {
        let Some(listed) = files.config["added_tokens_decoder"].get(token["id"].to_string()) else { continue };
        for flag in ["single_word", "lstrip", "rstrip", "normalized", "special"] {
            if listed["content"] == token["content"] && listed[flag].is_boolean() {
                token[flag] = listed[flag].clone();
            }
        }
    }
    let (config, class) = (&files.config, class(files)?);
    let prefix_space = config["add_prefix_space"].as_bool();
    let is_byte_level =
        [&file["pre_tokenizer"], &file["decoder"]].iter().any(|stage| stage.to_string().contains("ByteLevel"));
    match class {
        "Llama" if !is_byte_level => {
            let scheme = match (prefix_space, config["legacy"] == true) {
                (Some(false), _) => "never",
                (_, true) => "always",
                (_, false) => "first",
            };
            file["normalizer"] = Value::Null;
            file["pre_tokenizer"] =
                json!({"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": false});
        }
        "GPT2" | "Roberta" | "Bart" | "GPTNeoX" | "CodeGen" | "Qwen2" => {
            set(&mut file["pre_tokenizer"], "ByteLevel", "add_prefix_space", &prefix_space.unwrap_or(false).into());
            if class != "Qwen2" && file["pre_tokenizer"]["type"] != "ByteLevel" {
                return Some(format!(
                    "the ids follow tokenizer.json, as the model's training did. AutoTokenizer may cut words by the rule of its \
                     {class}Tokenizer instead; PreTrainedTokenizerFast follows the file"
                ));
            }
        }
        // With no space to add, nothing is left for its Metaspace stage to do.
        "XLMRoberta" if prefix_space == Some(false) => file["pre_tokenizer"] = json!({"type": "WhitespaceSplit"}),
        "Bert" | "DistilBert" | "Electra" => {
            for (setting, key) in [
                ("do_lower_case", "lowercase"),
                ("strip_accents", "strip_accents"),
                ("tokenize_chinese_chars", "handle_chinese_chars"),
            ] {
                if config[setting].is_boolean() {
                    set(&mut file["normalizer"], "BertNormalizer", key, &config[setting]);
                }
            }
        }
        _ => {}
    }
    None
}
