//! A Jinja environment that behaves as transformers' does. Chat templates, `fields` and `filter` all use it.

mod compare;
mod conditions;
mod literal;
mod methods;
mod print;
mod values;

use std::borrow::Cow;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, Rest, ValueKind};
use minijinja::{AutoEscape, Environment, Error, ErrorKind, Value};

pub use conditions::RecipeTemplate;
pub use literal::python_literal;
pub use print::ESCAPE;
use print::invalid;
pub use values::{Dict, List, convert};

/// What one render may spend. A step or about 64 bytes of memory costs one unit.
const FUEL: u64 = 8_000_000;
/// Text up to this size is covered by `FUEL`. Larger text brings its own.
const SMALL_TEXT: usize = 1 << 15;
const FUEL_PER_BYTE: u64 = 64;

pub fn syntax() -> SyntaxConfig {
    SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build().expect("the delimiters are the default ones")
}

pub fn environment() -> Environment<'static> {
    let mut env = Environment::new();
    env.set_syntax(syntax());
    env.set_debug(false);
    env.set_fuel(Some(FUEL));
    env.set_auto_escape_callback(|_| AutoEscape::None);
    env.set_unknown_method_callback(methods::call);
    env.set_formatter(|out, _, value| Ok(out.write_str(&print::str(value))?));
    env.add_filter("tojson", print::tojson);
    env.add_filter(
        "string",
        |value: &Value| if value.as_str().is_some() { value.clone() } else { print::str(value).into() },
    );
    env.add_filter("trim", |value: &Value, characters: Option<&str>| methods::strip(value, characters, true, true));
    env.add_filter("safe", |value: Value| value);
    env.add_filter("length", length);
    env.add_filter("count", length);
    env.add_filter("__percent", methods::percent);
    env.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    env.add_test("sequence", |value: &Value| {
        matches!(value.kind(), ValueKind::String | ValueKind::Seq | ValueKind::Map | ValueKind::Undefined)
            || (value.kind() == ValueKind::Iterable && value.len().is_some())
    });
    env.add_test("number", |value: &Value| matches!(value.kind(), ValueKind::Number | ValueKind::Bool));
    env.add_function("raise_exception", |message: &Value, _: Rest<Value>, _: Kwargs| {
        Err::<Value, _>(invalid(message.to_string()))
    });
    env
}

fn length(value: &Value) -> Result<usize, Error> {
    value.len().or(value.is_undefined().then_some(0)).ok_or_else(|| invalid(format!("{} has no length", value.kind())))
}

/// `env`, with enough fuel for `bytes` of text.
pub fn fuelled<'e>(env: &'e Environment<'static>, bytes: usize) -> Cow<'e, Environment<'static>> {
    let mut env = Cow::Borrowed(env);
    if bytes > SMALL_TEXT {
        env.to_mut().set_fuel(Some(FUEL + bytes as u64 * FUEL_PER_BYTE));
    }
    env
}

/// An error in the template's own words, where it has some.
pub fn explain(error: &Error) -> String {
    let cause = match (error.kind(), error.detail()) {
        (ErrorKind::OutOfFuel, _) => "it does more work than a template may".to_owned(),
        (ErrorKind::InvalidOperation, Some(detail)) => detail.to_owned(),
        (kind, Some(detail)) => format!("{kind}: {detail}"),
        (kind, None) => kind.to_string(),
    };
    error.line().map_or(cause.clone(), |line| format!("{cause} (template line {line})"))
}
