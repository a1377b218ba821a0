//! The sources that a plugin needs, so that `recipe new plugin` can write them beside it.

macro_rules! sources {
    ($($path:literal),+ $(,)?) => {
        &[$((concat!("src/", $path), include_str!($path))),+]
    };
}

const LIGHT_HALF: &[(&str, &str)] = sources![
    "abi/guest.rs",
    "abi/lend.rs",
    "abi/mod.rs",
    "abi/step_guest.rs",
    "abi/step_tables.rs",
    "example/ledger.rs",
    "example/mod.rs",
    "example/rewrite.rs",
    "prelude.rs",
    "processor/conversation.rs",
    "processor/host.rs",
    "processor/kept.rs",
    "processor/mod.rs",
    "processor/names.rs",
    "processor/record.rs",
    "processor/reject.rs",
    "processor/rows.rs",
    "processor/testing.rs",
    "shapes/content.rs",
    "shapes/fields.rs",
    "shapes/members.rs",
    "shapes/messages.rs",
    "shapes/mod.rs",
    "shapes/objections.rs",
    "shapes/other.rs",
    "shapes/pairs.rs",
    "shapes/prompts.rs",
    "shapes/question.rs",
    "shapes/stray_switches.rs",
    "shapes/switches.rs",
    "shapes/tools.rs",
    "shapes/transcript.rs",
    "step/candidate.rs",
    "step/editor.rs",
    "step/mod.rs",
    "step/setup.rs",
    "step/subject.rs",
    "step/testing.rs",
];

const CARGO_TOML: &str = concat!(
    "[package]\nname = \"recipe-core\"\nversion = \"",
    env!("CARGO_PKG_VERSION"),
    "\"\nedition = \"2024\"\nlicense = \"",
    env!("CARGO_PKG_LICENSE"),
    r#""

[dependencies]
inventory = "0.3"
jiter = "0.21"
schemars = "1"
serde = { version = "1", features = ["derive"] }
serde_json = { version = "1", features = ["preserve_order"] }
serde_path_to_error = "0.1"
"#
);

/// This crate without its engine, as paths and contents, with the C header.
pub fn light_crate() -> impl Iterator<Item = (&'static str, &'static str)> {
    let (root, _) = include_str!("lib.rs").split_once("\n#[cfg(feature").expect("the engine's modules come last");
    let own =
        [("Cargo.toml", CARGO_TOML), ("src/lib.rs", root), ("include/recipe.h", include_str!("../include/recipe.h"))];
    own.into_iter().chain(LIGHT_HALF.iter().copied())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_file_of_the_light_half_is_listed() {
        let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
        for folder in ["src/abi", "src/example", "src/processor", "src/shapes", "src/step"] {
            for entry in root.join(folder).read_dir().unwrap() {
                let path = format!("{folder}/{}", entry.unwrap().file_name().display());
                assert!(light_crate().any(|(listed, _)| listed == path), "{path}");
            }
        }
    }
}
