//! Parses YAML within limits, and finds where a key stands in it.

use std::cell::Cell;
use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

pub const LARGEST: usize = 1 << 20;
/// What aliases may expand to, counting a value as 32 bytes beside its text.
const LARGEST_EXPANDED: usize = 16 << 20;
/// The parser's time grows with the square of this.
const DEEPEST: usize = 256;

pub fn too_large() -> String {
    "a recipe can be 1 MiB at most; is this a data file?".into()
}

/// The error comes with its byte offset.
pub fn parse(text: &str) -> Result<Value, (Option<usize>, String)> {
    let mut depths = text.bytes().scan(0usize, |depth, byte| {
        *depth = (*depth + usize::from(b"[{".contains(&byte))).saturating_sub(b"]}".contains(&byte).into());
        Some(*depth)
    });
    if text.len() > LARGEST {
        return Err((None, too_large()));
    }
    if let Some(at) = depths.position(|depth| depth > DEEPEST) {
        return Err((Some(at), "brackets are nested too deeply".into()));
    }
    Budgeted(&Cell::new(LARGEST_EXPANDED)).deserialize(serde_yaml::Deserializer::from_str(text)).map_err(|error| {
        let (at, problem) = (error.location().map(|location| location.index()), error.to_string());
        let line = at
            .and_then(|at| text.get(text.get(..at)?.rfind('\n').map_or(0, |end| end + 1)..)?.lines().next())
            .unwrap_or_default();
        let help = match () {
            _ if line.trim_start_matches(' ').starts_with('\t') => "\n  help: indent with spaces, not tabs",
            _ if line.contains('：') => "\n  help: use `: `, not the full-width colon",
            _ if problem.contains("escape") || problem.contains("hexadecimal") => {
                "\n  help: put text with backslashes in single quotes"
            }
            _ if line.contains(": {{") => "\n  help: put a Jinja string in quotes",
            _ => "",
        };
        (at, format!("not valid YAML: {}{help}", problem.split(" at line ").next().unwrap_or_default()))
    })
}

#[derive(Clone, Copy)]
struct Budgeted<'b>(&'b Cell<usize>);

impl Budgeted<'_> {
    fn spend<E: Error>(self, bytes: usize, value: impl Into<Value>) -> Result<Value, E> {
        let left =
            self.0.get().checked_sub(bytes + 32).ok_or_else(|| E::custom("its aliases expand to more than 16 MiB"))?;
        self.0.set(left);
        Ok(value.into())
    }
}

impl<'de> DeserializeSeed<'de> for Budgeted<'_> {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($visit:ident: $type:ty),+) => {
        $(fn $visit<E: Error>(self, value: $type) -> Result<Value, E> {
            self.spend(size_of::<$type>(), value)
        })+
    };
}

impl<'de> Visitor<'de> for Budgeted<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("text, a number, a list or a map")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64);

    fn visit_str<E: Error>(self, text: &str) -> Result<Value, E> {
        self.spend(text.len(), text)
    }

    fn visit_unit<E: Error>(self) -> Result<Value, E> {
        self.spend(0, ())
    }

    fn visit_none<E: Error>(self) -> Result<Value, E> {
        self.visit_unit()
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Value, A::Error> {
        self.spend(0, std::iter::from_fn(|| items.next_element_seed(self).transpose()).collect::<Result<Vec<_>, _>>()?)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let (mut map, mut merged) = (Map::new(), Map::new());
        while let Some((key, value)) = entries.next_entry_seed(self, self)? {
            match (key, value) {
                (key, Value::Object(shared)) if key == "<<" => merged.extend(shared),
                (Value::Object(_) | Value::Array(_), _) => return Err(Error::custom("a key is a map or a list")),
                (key, value) => {
                    let key = key.as_str().map_or_else(|| key.to_string(), String::from);
                    if map.insert(key.clone(), value).is_some() {
                        return Err(Error::custom(format!("the key `{key}` is given twice")));
                    }
                }
            }
        }
        merged.extend(map);
        self.spend(0, merged)
    }
}

/// The byte offset of the deepest part of `path` that `text` spells out. The parser tells positions only in
/// errors, so this raises one there.
pub fn locate(text: &str, path: &[&str]) -> Option<usize> {
    let find = |depth| Finder(&path[..depth]).deserialize(serde_yaml::Deserializer::from_str(text)).err()?.location();
    (1..=path.len()).rev().find_map(find).map(|location| location.index())
}

struct Finder<'p>(&'p [&'p str]);

/// Reads a key, and fails on it if it is the last of the path.
struct Key<'p>(&'p [&'p str]);

impl<'de> DeserializeSeed<'de> for Finder<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

// A scalar in place of a map fails too, which is right: it is the short form of what is sought.
impl<'de> Visitor<'de> for Finder<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("the place")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        let wanted: usize = self.0.first().and_then(|index| index.parse().ok()).ok_or_else(|| Error::custom("here"))?;
        for _ in 0..wanted {
            items.next_element::<IgnoredAny>()?;
        }
        items.next_element_seed(Finder(&self.0[1..]))?;
        IgnoredAny.visit_seq(items).map(drop)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        // A map may stand for a list of one.
        let path = self.0.strip_prefix(&["0"]).unwrap_or(self.0);
        if path.is_empty() {
            return Err(Error::custom("here"));
        }
        while let Some(is_on_path) = entries.next_key_seed(Key(path))? {
            if is_on_path {
                entries.next_value_seed(Finder(&path[1..]))?
            } else {
                entries.next_value::<IgnoredAny>().map(drop)?
            }
        }
        Ok(())
    }
}

impl<'de> DeserializeSeed<'de> for Key<'_> {
    type Value = bool;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<bool, D::Error> {
        deserializer.deserialize_str(self)
    }
}

impl Visitor<'_> for Key<'_> {
    type Value = bool;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a key")
    }

    fn visit_str<E: Error>(self, key: &str) -> Result<bool, E> {
        if self.0 == [key] { Err(E::custom("here")) } else { Ok(self.0[0] == key) }
    }
}
