//! Encodes chats in the caller's process.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::PyDict;
use recipe_core::pipeline::{ChatEncoder, EncodedChat};
use serde_json::{Map, Value};

use crate::errors::Outcome;
use crate::job::{StandIns, load};

#[pyclass(frozen)]
pub struct Chats(ChatEncoder);

fn as_dict(py: Python, chat: EncodedChat) -> PyResult<Bound<PyDict>> {
    let dict = PyDict::new(py);
    dict.set_item(intern!(py, "input_ids"), chat.input_ids)?;
    dict.set_item(intern!(py, "labels"), chat.labels)?;
    if !chat.loss_weights.is_empty() {
        dict.set_item(intern!(py, "loss_weights"), chat.loss_weights)?;
    }
    Ok(dict)
}

#[pymethods]
impl Chats {
    #[new]
    fn new(py: Python, keys: &str, stand_ins: StandIns) -> Outcome<Self> {
        let mut keys: Map<String, Value> = serde_json::from_str(keys)?;
        // A recipe needs these two, and an encoder uses neither.
        keys.extend(["input", "output"].map(|key| (key.to_owned(), "chat".into())));
        let recipe = load(None, &Value::from(keys).to_string(), stand_ins)?;
        Ok(Self(py.detach(|| ChatEncoder::new(&recipe))?))
    }

    fn encode<'py>(&self, py: Python<'py>, record: &str) -> PyResult<Bound<'py, PyDict>> {
        let chat: Outcome<_> = py.detach(|| Ok(self.0.encode(record)?));
        as_dict(py, chat?)
    }

    /// `first` is how many chats came before these, for an error.
    fn encode_all<'py>(&self, py: Python<'py>, records: Vec<String>, first: u64) -> PyResult<Vec<Bound<'py, PyDict>>> {
        let chats: Outcome<_> = py.detach(|| Ok(self.0.encode_all(&records, first)?));
        chats?.into_iter().map(|chat| as_dict(py, chat)).collect()
    }
}
