//! Each takes the place of the built-in step of its name.

use recipe_curate::{Blocklist, Classify, Extract, Language, Quality, Redact};

recipe_core::export!(steps: Blocklist, Classify, Extract, Language, Quality, Redact);
