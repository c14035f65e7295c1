//! The transforms for images, from the arguments of their Python classes.

use std::sync::Arc;

use mds_reader::transform::Transform;
use mds_reader::transform::image::{self, AfterFunction, Argument};
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyDict, PyFloat, PyInt, PyString};

use crate::arguments::Arguments;
use crate::error::Result;

/// Deeper than any argument. A list that holds itself would otherwise overflow the stack.
const DEEPEST: usize = 16;

pub fn build(kind: &str, options: &Bound<'_, PyAny>) -> Result<Arc<dyn Transform>> {
    if kind != "AfterFunction" {
        return Ok(image::by_name(kind, arguments(options, 0)?)?);
    }
    let given = Arguments(options);
    Ok(Arc::new(AfterFunction {
        transform: given.get::<crate::transforms::Transform>("transform")?.0,
        channels_last: given.flag("channels_last")?,
        masks: given.get("masks")?,
    }))
}

fn arguments(options: &Bound<'_, PyAny>, depth: usize) -> PyResult<image::Arguments> {
    let named = options.cast::<PyDict>()?.iter().map(|(name, value)| {
        let name: String = name.extract()?;
        argument(&name, &value, depth).map(|value| (name, value))
    });
    named.collect::<PyResult<_>>().map(image::Arguments)
}

fn argument(name: &str, value: &Bound<'_, PyAny>, depth: usize) -> PyResult<Argument> {
    let within = |value: Bound<'_, PyAny>| argument(name, &value, depth + 1);
    let unfit = |kind: &str| PyTypeError::new_err(format!("`{name}` can't be {kind}: {value:?}"));
    Ok(match () {
        _ if depth > DEEPEST => return Err(unfit("nested so deeply")),
        _ if value.is_none() => Argument::None,
        _ if value.is_instance_of::<PyBool>() => Argument::Flag(value.extract()?),
        _ if value.is_instance_of::<PyInt>() => Argument::Integer(value.extract()?),
        _ if value.is_instance_of::<PyFloat>() => Argument::Float(value.extract()?),
        _ if value.is_instance_of::<PyString>() => Argument::Text(value.extract()?),
        _ if value.is_instance_of::<PyDict>() => return Err(unfit("a dictionary")),
        _ if value.hasattr("_kind")? => Argument::Transform(
            value.getattr("_kind")?.extract()?,
            arguments(&value.getattr("_options")?, depth + 1)?,
        ),
        // numpy's and torch's arrays and numbers, and then torchvision's enums.
        _ if value.hasattr("tolist")? => within(value.call_method0("tolist")?)?,
        _ if value.hasattr("value")? => within(value.getattr("value")?)?,
        _ => {
            let items = value.try_iter().map_err(|_| unfit("of this type"))?;
            Argument::List(items.map(|item| within(item?)).collect::<PyResult<_>>()?)
        }
    })
}
