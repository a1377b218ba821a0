use std::ops::Range;

/// Builds a changed copy of a text, and no copy if nothing changes. Replacements come in rising order.
pub struct Editor<'t> {
    text: &'t str,
    edited: Option<String>,
    copied: usize,
}

impl<'t> Editor<'t> {
    pub fn new(text: &'t str) -> Self {
        Self { text, edited: None, copied: 0 }
    }

    pub fn replace(&mut self, range: Range<usize>, with: &str) {
        if self.text[range.clone()] != *with {
            let edited = self.edited.get_or_insert_with(|| String::with_capacity(self.text.len() + 16));
            edited.extend([&self.text[self.copied..range.start], with]);
            self.copied = range.end;
        }
    }

    pub fn finish(self) -> Option<String> {
        self.edited.map(|edited| edited + &self.text[self.copied..])
    }
}
