//! What the Python package hands to this module, as each part of it is imported.

use pyo3::exceptions::{PyRuntimeError, PyTypeError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::PyDict;

/// One Python object, by the name under which it is provided.
pub struct Helper {
    name: &'static str,
    value: PyOnceLock<Py<PyAny>>,
}

/// Takes an encoding's name, and gives its codec, or `None` if Rust may do the work.
pub static PYTHON_CODEC: Helper = Helper::named("python_codec");
/// The same for the text formats, where there is always a codec.
pub static TEXT_CODEC: Helper = Helper::named("text_codec");
/// Calls a method on the calling thread, and passes on its result or its exception.
pub static RUN_METHOD: Helper = Helper::named("run_method");
/// Takes whether the calling thread now runs a user's code.
pub static NOTE_USER_CODE: Helper = Helper::named("note_user_code");
/// Has a method `look_up`, which asks a cloud's SDK for credentials.
pub static CREDENTIALS: Helper = Helper::named("credentials");
/// Makes a refusal botocore's exception too, or gives `None`.
pub static S3_ERROR: Helper = Helper::named("s3_error");
/// Makes a `Remote`, for the `mds` command and for tokenizers at URLs.
pub static MAKE_REMOTE: Helper = Helper::named("make_remote");

impl Helper {
    const fn named(name: &'static str) -> Self {
        Self { name, value: PyOnceLock::new() }
    }

    pub fn get<'py>(&'static self, py: Python<'py>) -> PyResult<&'py Bound<'py, PyAny>> {
        let missing = || PyRuntimeError::new_err(format!("`{}` hasn't been provided", self.name));
        Ok(self.value.get(py).ok_or_else(missing)?.bind(py))
    }
}

/// Takes helpers by their names. The first of each name stands.
#[pyfunction]
#[pyo3(signature = (**helpers))]
pub fn provide(py: Python<'_>, helpers: Option<&Bound<'_, PyDict>>) -> PyResult<()> {
    let all = [
        &PYTHON_CODEC,
        &TEXT_CODEC,
        &RUN_METHOD,
        &NOTE_USER_CODE,
        &CREDENTIALS,
        &S3_ERROR,
        &MAKE_REMOTE,
    ];
    for (name, value) in helpers.into_iter().flatten() {
        let name: String = name.extract()?;
        let helper = all.iter().find(|helper| helper.name == name);
        let helper =
            helper.ok_or_else(|| PyTypeError::new_err(format!("no helper is `{name}`")))?;
        let _ = helper.value.set(py, value.unbind());
    }
    Ok(())
}
