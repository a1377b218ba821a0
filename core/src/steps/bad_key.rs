/// A step's key that cannot be used, and why.
pub struct BadKey {
    pub key: String,
    pub problem: String,
}

impl BadKey {
    pub fn new(key: impl Into<String>, problem: impl ToString) -> Self {
        Self { key: key.into(), problem: problem.to_string() }
    }
}
