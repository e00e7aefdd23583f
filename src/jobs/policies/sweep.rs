//! One policy for each value of a setting.

use crate::domain::{
    Error, Result,
    json::Json,
    policy::{
        Policy,
        node::{Node, Value},
    },
    text,
};
use crate::encoding::yaml;

const VALUES_MAX: usize = 32;

/// `spec` is `RULE.PATH=v1,v2,…`. The path may leave out its start, as in `large-transfer.gt`, if that names one value.
pub fn variants(policy: &Policy, spec: &str) -> Result<Vec<(String, Policy)>> {
    let usage = || {
        Error::input(format!(
            "--sweep takes RULE.PATH=v1,v2,… with at most {VALUES_MAX} values, as in daily-budget.limit.max=100,250,500"
        ))
    };
    let (path, values) =
        spec.split_once('=').filter(|(_, values)| values.split(',').count() <= VALUES_MAX).ok_or_else(usage)?;
    let variant = |value: &str| {
        let mut root = Node::from_json(Json(&policy.document));
        *find(&mut root, path.trim())? = yaml::parse(value, 0).map_err(|_| usage())?;
        let policy = Policy::compile(&root)
            .map_err(|problem| Error::input(format!("--sweep {path}={value}: {}", problem.message)))?;
        Ok((value.trim().to_owned(), policy))
    };
    values.split(',').map(variant).collect()
}

fn find<'a>(root: &'a mut Node, wanted: &str) -> Result<&'a mut Node> {
    let mut all = Vec::new();
    collect(root, String::new(), String::new(), &mut all);
    let names: Vec<_> = all.iter().map(|(owner, path, _)| format!("{owner}{path}")).collect();
    let fits = |(owner, path, _): &(String, String, _)| {
        wanted.strip_prefix(&**owner).is_some_and(|rest| rest.starts_with('.') && path.ends_with(rest))
    };
    let fitting: Vec<_> = (0..all.len()).filter(|index| fits(&all[*index]) || names[*index] == wanted).collect();
    match fitting[..] {
        [only] => Ok(all.swap_remove(only).2),
        [] => Err(Error::input(text::unknown(
            "setting for --sweep",
            wanted,
            &names.iter().map(String::as_str).collect::<Vec<_>>(),
        ))),
        _ => Err(Error::input(format!(
            "--sweep {wanted} could mean {}; name one",
            fitting.iter().map(|index| &*names[*index]).collect::<Vec<_>>().join(" or ")
        ))),
    }
}

/// Every scalar with its rule's id or top-level key, and its path below that.
fn collect<'a>(node: &'a mut Node, owner: String, path: String, all: &mut Vec<(String, String, &'a mut Node)>) {
    if !matches!(node.value, Value::Map(_) | Value::List(_)) {
        return all.push((owner, path, node));
    }
    match &mut node.value {
        Value::Map(entries) => {
            for entry in entries {
                let (owner, path) = if owner.is_empty() {
                    (entry.key.clone(), String::new())
                } else {
                    (owner.clone(), format!("{path}.{}", entry.key))
                };
                collect(&mut entry.node, owner, path, all);
            }
        }
        Value::List(items) => {
            for (index, item) in items.iter_mut().enumerate() {
                match item.text_at("id").ok().flatten().filter(|_| owner == "rules" && path.is_empty()) {
                    Some(id) => collect(item, id, String::new(), all),
                    None => collect(item, owner.clone(), format!("{path}.{index}"), all),
                }
            }
        }
        _ => {}
    }
}
