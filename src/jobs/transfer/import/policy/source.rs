//! Reads another tool's policy file.

use crate::domain::{
    Context, Error, Result,
    json::Json,
    policy::node::{Checked, Node},
};
use crate::encoding::yaml;
use crate::jobs::policies::Diagnostic;
use crate::storage::input::Input;
use serde_json::Value;
use std::path::Path;

/// Parses a YAML or TOML file, and passes its root to `interpret`. A problem that `interpret` finds becomes an error
/// that points into the file.
pub(super) fn read<T>(path: &Path, interpret: impl FnOnce(&Node) -> Checked<T>) -> Result<T> {
    let name = path.display().to_string();
    let text = Input::open(path)?.text(yaml::BYTES_MAX)?;
    let is_toml = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("toml"));
    let root = if is_toml {
        let value: Value = toml::from_str(&text).or_input(&name)?;
        Ok(to_node(&value))
    } else {
        // This is the only file, so its number is 0.
        yaml::parse(&text, 0)
    };
    let interpreted = root.and_then(|root| interpret(&root));
    interpreted.map_err(|problem| Error::from(Diagnostic::new(problem, &[(name, text)])))
}

/// A scalar as it was written. A number that a double cannot hold is refused, not rounded.
pub(super) fn scalar(node: &Node) -> Checked<Value> {
    let written = node.json();
    let value: Value = serde_json::from_str(&written).map_err(|_| node.expected("a number of ordinary size"))?;
    if to_node(&value).json() != written {
        return Err(node.expected("a number of at most 15 digits"));
    }
    Ok(value)
}

fn to_node(value: &Value) -> Node {
    Node::from_json(Json(&value.to_string()))
}
