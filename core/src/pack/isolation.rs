//! Models in which packed samples see each other, although `position_ids` starts afresh for each.

use serde_json::Value;

/// Their attention takes no positions, or they carry a state from token to token.
#[rustfmt::skip]
const LEAKING: &[&str] = &[
    "bamba", "bloom", "falcon_h1", "falcon_mamba", "jamba", "lfm2", "lfm2_moe", "mamba", "mamba2", "mpt", "nemotron_h",
    "qwen3_5", "qwen3_5_moe", "qwen3_next", "recurrent_gemma", "rwkv", "xlstm", "zamba", "zamba2",
];
const RECURRENT_LAYERS: [&str; 4] = ["linear_attention", "conv", "mamba", "hybrid"];

/// What in a `config.json` shows that its model cannot keep packed samples apart.
pub fn leak(config: &Value) -> Option<String> {
    for config in [config, &config["text_config"]] {
        let kind = config["model_type"].as_str().unwrap_or_default();
        if LEAKING.contains(&kind.trim_end_matches("_text")) || config["alibi"] == true {
            return Some(format!("is a {kind}"));
        }
        let mut layers = config["layer_types"].as_array().into_iter().flatten().filter_map(Value::as_str);
        if let Some(layer) = layers.find(|layer| RECURRENT_LAYERS.contains(layer)) {
            return Some(format!("has {layer} layers"));
        }
    }
    None
}
