use std::borrow::Cow;
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Well formed but unusable: the run counts it and goes on.
    Dropped,
    /// Malformed: the run stops, unless the recipe says `on_error: skip`.
    Rejected,
    /// Not the record's fault: the run always stops.
    Failed,
}

/// Why a record gives no rows.
#[derive(Clone, Debug, PartialEq)]
pub struct Reject {
    pub verdict: Verdict,
    /// A short name under which such records are counted, such as `too_long`.
    pub reason: Cow<'static, str>,
    /// What was found in this record.
    pub message: String,
    /// What the user can do about it.
    pub help: String,
}

impl Reject {
    pub fn dropped(reason: impl Into<Cow<'static, str>>) -> Self {
        Self { verdict: Verdict::Dropped, reason: reason.into(), message: String::new(), help: String::new() }
    }

    pub fn malformed(reason: &'static str, message: impl Into<String>) -> Self {
        Self { verdict: Verdict::Rejected, ..Self::dropped(reason).because(message) }
    }

    pub fn failed(message: impl Into<String>) -> Self {
        Self { verdict: Verdict::Failed, ..Self::dropped("failed").because(message) }
    }

    pub fn because(self, message: impl Into<String>) -> Self {
        Self { message: message.into(), ..self }
    }

    pub fn help(self, help: impl Into<String>) -> Self {
        Self { help: help.into(), ..self }
    }
}

impl fmt::Display for Reject {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(if self.message.is_empty() { &self.reason } else { &self.message })?;
        if !self.help.is_empty() {
            write!(f, "\n  help: {}", self.help)?;
        }
        Ok(())
    }
}

impl std::error::Error for Reject {}
