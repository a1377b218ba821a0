use anyhow::Result;
use recipe_core::Recipe;
use recipe_core::registry::EntryKind;
use serde_json::{Value, json};

use crate::args::ListArgs;
use crate::terminal::{self, line};

/// An option's values, or else its type, from its JSON Schema.
fn choices(schema: &Value) -> String {
    let named = |values: &Value| match values {
        Value::Array(values) => {
            values.iter().filter_map(Value::as_str).filter(|name| *name != "null").collect::<Vec<_>>().join(" | ")
        }
        value => value.as_str().unwrap_or_default().to_owned(),
    };
    // Values that have descriptions stand each by itself, and the items of a list inside it.
    let described = schema["oneOf"].as_array().into_iter().flatten().map(|choice| choice["const"].clone()).collect();
    [named(&schema["enum"]), named(&described), named(&schema["items"]["enum"]), named(&schema["type"])]
        .into_iter()
        .find(|text| !text.is_empty())
        .unwrap_or("...".into())
}

pub fn list(args: &ListArgs) -> Result<()> {
    let recipe = args.recipe.as_ref().map(|file| Recipe::load(file, &[])).transpose()?;
    let registry = args.plugins.registry(recipe.as_ref())?;
    if args.json {
        let entries = registry.entries().iter().map(|entry| json!({"name": entry.name, "kind": entry.kind().to_string(), "origin": entry.origin(), "about": entry.about, "options": entry.options}));
        return terminal::json(&entries.collect());
    }
    let mut kind = EntryKind::Processor;
    let mut entries = Vec::from_iter(registry.entries());
    entries.sort_by_key(|entry| entry.kind());
    for entry in entries {
        if entry.kind() != std::mem::replace(&mut kind, entry.kind()) {
            line("\nSteps, for `steps:`\n")?;
        }
        terminal::heading(format!("{} ({})", entry.name, entry.origin()))?;
        line(format!("  {}", entry.about))?;
        for (name, schema) in entry.options["properties"].as_object().into_iter().flatten() {
            let default =
                if schema["default"].is_number() { format!(" = {}", schema["default"]) } else { String::new() };
            line(format!("    {name}: {}{default}", choices(schema)))?;
            schema["description"].as_str().map(|about| line(format!("        {about}"))).transpose()?;
        }
    }
    Ok(())
}
