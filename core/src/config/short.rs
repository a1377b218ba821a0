//! Short forms: `output: out` stands for `output: {path: out}`. One table expands them and widens the schema.

use serde_json::{Map, Value, json};

use super::keys::Recipe;
use crate::step::MAIN_OPTION;

#[derive(Clone, Copy)]
enum Short<'k> {
    /// A scalar is the value of this key.
    Key(&'k str),
    /// `name` is `name: {}`.
    Name,
    /// One item is a list of one.
    List,
    /// `normalize: [nfkc, typography]`.
    Switches,
    /// `replace: {old: new}`.
    Pairs,
}

/// Outer places first. `*` is every item of a list.
const SHORT: &[(&str, Short)] = &[
    ("input", Short::List),
    ("input.*", Short::Key("path")),
    ("input.*.processor", Short::Name),
    ("input.*.steps", Short::List),
    ("input.*.steps.*", Short::Name),
    ("input.*.steps.*.normalize", Short::Switches),
    ("input.*.steps.*.replace", Short::Pairs),
    ("input.*.steps.*.filter", Short::Key("when")),
    ("tokenizer", Short::Key("path")),
    ("processor", Short::Name),
    ("steps", Short::List),
    ("steps.*", Short::Name),
    ("steps.*.normalize", Short::Switches),
    ("steps.*.replace", Short::Pairs),
    ("steps.*.filter", Short::Key("when")),
    ("turns", Short::Key("keep")),
    ("pack", Short::Name),
    ("pad", Short::Key("to")),
    ("dedup", Short::Name),
    ("dedup.near", Short::Key("threshold")),
    ("dedup.near.on", Short::List),
    ("dedup.exact.on", Short::List),
    ("dedup.near.against", Short::List),
    ("dedup.exact.against", Short::List),
    ("decontaminate", Short::Key("against")),
    ("decontaminate.against", Short::List),
    ("decontaminate.against.*", Short::Key("path")),
    ("split", Short::Key("validation")),
    ("mix", Short::Key("tokens")),
    ("plugins", Short::List),
    ("output", Short::Key("path")),
    ("output.columns", Short::List),
    ("output.keep", Short::List),
];

impl Short<'_> {
    fn expand(self, value: Value) -> Value {
        match (self, value) {
            (Short::Key("path"), Value::Number(number)) => json!({"path": number.to_string()}),
            (Short::Key(key), value) if !value.is_object() => json!({key: value}),
            (Short::Name, Value::String(name)) => json!({name: {}}),
            (Short::Name, Value::Object(map)) => map
                .into_iter()
                .map(|(name, options)| (name, if options.is_null() { json!({}) } else { options }))
                .collect(),
            (Short::List, value) if !value.is_array() => json!([value]),
            (Short::Switches, Value::String(name)) => self.expand(json!([name])),
            (Short::Switches, Value::Array(names)) => {
                let switch = |name: &Value| match name.as_str().unwrap_or_default() {
                    form if form.to_lowercase().starts_with("nf") => ("unicode".to_owned(), name.clone()),
                    name => (name.to_owned(), Value::Bool(true)),
                };
                names.iter().map(switch).collect()
            }
            (Short::Pairs, Value::Object(rule))
                if rule.contains_key("to") && (rule.contains_key("from") || rule.contains_key("regex")) =>
            {
                json!([rule])
            }
            (Short::Pairs, Value::Object(pairs)) => {
                pairs.into_iter().map(|(from, to)| json!({"from": from, "to": to})).collect()
            }
            (_, value) => value,
        }
    }

    fn widen(self, long: Value) -> Value {
        let short = match self {
            Short::Key("validation" | "tokens") => json!({"type": ["string", "number"]}),
            Short::Key(key) => long["properties"].get(key).cloned().unwrap_or(json!({"type": "string"})),
            Short::Name => {
                let choices = long["oneOf"].as_array().or(long["anyOf"][0]["oneOf"].as_array());
                let mut names: Vec<Value> =
                    choices.into_iter().flatten().map(|choice| choice["required"][0].clone()).collect();
                names.extend(long["properties"].as_object().into_iter().flat_map(Map::keys).map(|name| json!(name)));
                // A plugin may add any name.
                if choices.is_some() {
                    json!({"enum": names})
                } else {
                    json!({"anyOf": [{"enum": names}, {"type": "string"}]})
                }
            }
            Short::List => long["items"].clone(),
            Short::Switches => json!({"type": ["string", "array"]}),
            Short::Pairs => json!({"type": "object", "additionalProperties": {"type": "string"}}),
        };
        json!({"description": long["description"].as_str().unwrap_or_default(), "anyOf": [short, long]})
    }
}

fn visit(value: &mut Value, path: &[&str], change: &impl Fn(Value) -> Value) {
    match (path, &mut *value) {
        (_, Value::Null) => {}
        ([], _) => *value = change(value.take()),
        (["*", rest @ ..], Value::Array(items)) => items.iter_mut().for_each(|item| visit(item, rest, change)),
        ([key, rest @ ..], Value::Object(map)) => {
            map.get_mut(*key).into_iter().for_each(|inner| visit(inner, rest, change))
        }
        _ => {}
    }
}

pub fn expand(recipe: &mut Value) {
    if let Value::Object(keys) = recipe {
        keys.retain(|_, value| !value.is_null());
    }
    for (place, short) in SHORT {
        visit(recipe, &place.split('.').collect::<Vec<_>>(), &|value| short.expand(value));
    }
}

/// The options that take a list, by a step's schema.
fn list_options(schema: &Value) -> impl Iterator<Item = &str> {
    let options = schema["properties"].as_object().into_iter().flatten();
    options.filter(|(_, option)| option["type"] == "array").map(|(name, _)| name.as_str())
}

/// Every step's short forms: a bare value for its main option, and one item for a list.
pub fn expand_step_options(mut options: Value, schema: &Value) -> Value {
    if let Some(main) = schema[MAIN_OPTION].as_str() {
        options = Short::Key(main).expand(options);
    }
    for name in list_options(schema) {
        visit(&mut options, &[name], &|value| Short::List.expand(value));
    }
    options
}

/// The schema of what [`expand_step_options`] takes.
pub fn widen_step_options(long: &Value) -> Value {
    let mut schema = long.clone();
    for name in list_options(long) {
        visit_schema(&mut schema, &[name], &|list| Short::List.widen(list));
    }
    long[MAIN_OPTION].as_str().map_or(schema.clone(), |main| Short::Key(main).widen(schema))
}

/// Sets a dotted key. A name applied to a list sets it in every item.
pub fn set(value: &mut Value, key: &str, new: &Value) -> Result<(), String> {
    let (first, rest) = key.split_once('.').unwrap_or((key, ""));
    let inner = match (value, first.parse::<usize>()) {
        (Value::Array(items), Ok(index)) => {
            items.get_mut(index).ok_or(format!("there is no item {index}; they count from 0"))?
        }
        (Value::Array(items), _) => return items.iter_mut().try_for_each(|item| set(item, key, new)),
        (value @ (Value::Object(_) | Value::Null), _) => &mut value[first],
        _ => return Err(format!("`{first}` is not inside a map")),
    };
    if rest.is_empty() {
        *inner = new.clone();
        return Ok(());
    }
    set(inner, rest, new)
}

fn visit_schema(schema: &mut Value, path: &[&str], change: &impl Fn(Value) -> Value) {
    let [first, rest @ ..] = path else { return *schema = change(schema.take()) };
    let pointer = if *first == "*" { "/items".to_owned() } else { format!("/properties/{first}") };
    if let Some(inner) = schema.pointer_mut(&pointer) {
        return visit_schema(inner, rest, change);
    }
    for key in ["oneOf", "anyOf"] {
        schema
            .get_mut(key)
            .and_then(Value::as_array_mut)
            .into_iter()
            .flatten()
            .for_each(|choice| visit_schema(choice, path, change));
    }
}

/// The JSON Schema of a recipe, short forms included, given the schema of each processor's and each step's options.
pub fn schema(processors: &Map<String, Value>, steps: &Map<String, Value>) -> Value {
    let settings = schemars::generate::SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    let mut schema = settings.into_generator().into_root_schema_for::<Recipe>().to_value();
    let places =
        [("processor", processors), ("input.*.processor", processors), ("steps.*", steps), ("input.*.steps.*", steps)];
    for (place, options) in places {
        visit_schema(
            &mut schema,
            &place.split('.').collect::<Vec<_>>(),
            &|old| json!({"description": old["description"], "type": "object", "properties": options, "maxProperties": 1}),
        );
    }
    for (place, short) in SHORT.iter().rev() {
        visit_schema(&mut schema, &place.split('.').collect::<Vec<_>>(), &|long| short.widen(long));
    }
    schema
}
