//! Gemma 3: a fixed count between two tokens, set off by blank lines.

use anyhow::{Result, ensure};

use super::{Family, Settings, number};

pub fn family(settings: &Settings) -> Result<Family> {
    ensure!(settings.image["do_pan_and_scan"] != true, "there is no rule for `do_pan_and_scan`");
    let token = settings.token("image_token", "<image_soft_token>");
    let (opens, closes) =
        (settings.token("boi_token", "<start_of_image>"), settings.token("eoi_token", "<end_of_image>"));
    let count = number(&settings.processor["image_seq_length"]).unwrap_or(256);
    let text = format!("\n\n{opens}{}{closes}\n\n", token.repeat(count));
    let family = Family::new(&token, move |_| Ok(text.clone()));
    Ok(Family { placeholder: opens.clone(), opens, closes, type_ids: Some("token_type_ids"), ..family })
}
