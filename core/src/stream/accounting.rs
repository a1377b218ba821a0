//! Which keys of a record nothing has read, and whether the record may be used all the same.

use crate::chat::PrintedKey;
use crate::example::{Example, Ledger, Place, Unread};
use crate::processor::names::{Topics, among};
use crate::processor::{Record, Reject, Value};
use crate::resolve::InputPipeline;
use crate::shapes::objection;

#[derive(Clone)]
pub struct UnreadKey {
    pub path: String,
    place: Place,
    objection: Option<Reject>,
}

impl UnreadKey {
    fn harmless(path: &str) -> Self {
        Self { path: path.to_owned(), place: Place::Record, objection: None }
    }

    /// The template is handed such keys, so they are judged after it has run.
    fn may_be_printed(&self) -> bool {
        matches!(self.place, Place::Message(_) | Place::Call | Place::TemplateArguments)
    }

    fn is(&self, printed: &PrintedKey) -> bool {
        let key = self.path.rsplit('.').next().unwrap_or_default();
        // The template gets `call_id` and `tool_use_id` under OpenAI's names.
        let are_ids = || {
            Topics::of(key).is_identifier() && ["id", "tool_call_id"].contains(&&*printed.key) && key.ends_with("id")
        };
        self.place == printed.place && (key == printed.key || are_ids())
    }
}

#[derive(Clone, Default)]
pub struct Account(pub Vec<UnreadKey>);

/// The values of a record that neither its example nor its processor takes.
pub fn unread_values<'a>(pipeline: &InputPipeline, record: &Record<'a>, ledger: &mut Ledger) -> Vec<Unread<'a>> {
    if pipeline.takes.is_open() {
        // Such a processor reads what it names, whole.
        ledger.clear();
        if pipeline.own_fields.is_empty() || !matches!(record.0, Value::Object(_)) {
            return Vec::new();
        }
    }
    for (_, value) in record.entries().iter().filter(|(name, _)| pipeline.keeps(name)) {
        ledger.read(value);
    }
    ledger.unread(&record.0)
}

impl Account {
    /// `unmapped` is what the input's `fields` passed over, and `unloaded` the columns that stayed on disk.
    pub fn of(
        pipeline: &InputPipeline,
        record: &Record,
        example: &Example,
        ledger: &mut Ledger,
        unmapped: &[Unread],
        unloaded: &[String],
    ) -> Self {
        let judges = !pipeline.takes.is_open();
        let mut keys = Vec::new();
        for unread in unread_values(pipeline, record, ledger) {
            let objection = if judges { objection(&unread, example) } else { None };
            keys.push(UnreadKey { path: unread.path, place: unread.place, objection });
        }
        for unread in unmapped {
            // A field that a mapping replaces, or an item that it does not pick, was left out by choice.
            let is_beside_path = unread.path.contains('.') && !unread.path.contains('*');
            let objection = if judges && is_beside_path { objection(unread, example) } else { None };
            keys.push(UnreadKey { objection, ..UnreadKey::harmless(&unread.path) });
        }
        keys.extend(
            unloaded
                .iter()
                .filter(|name| !among(&pipeline.mapping.left_out, name))
                .map(|name| UnreadKey::harmless(name)),
        );
        keys.retain(|key| key.objection.is_some() || !among(&pipeline.condition_fields, &key.path));
        Self(keys)
    }

    /// Rejects the record for a key that no template could print.
    pub fn check_before_rendering(&mut self) -> Result<(), Reject> {
        self.0.iter_mut().filter(|key| !key.may_be_printed()).find_map(|key| key.objection.take()).map_or(Ok(()), Err)
    }

    /// Strikes out the keys that the template has printed, and rejects the record for any of the rest.
    pub fn check_after_rendering(&mut self, printed: &[PrintedKey]) -> Result<(), Reject> {
        self.0.retain(|key| !printed.iter().any(|printed| key.is(printed)));
        self.0.iter_mut().find_map(|key| key.objection.take()).map_or(Ok(()), Err)
    }

    /// Each path once.
    pub fn paths(&mut self) -> impl Iterator<Item = &str> {
        self.0.sort_unstable_by(|a, b| a.path.cmp(&b.path));
        self.0.dedup_by(|a, b| a.path == b.path);
        self.0.iter().map(|key| key.path.as_str())
    }
}
