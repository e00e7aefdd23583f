//! Makes the candidates of `replay --sweep`: one policy for each value of a setting.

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

/// Gives each value with the policy that has it.
///
/// `spec` is `RULE.PATH=v1,v2,…`. The path may leave out its start, as in `large-transfer.gt`, if that names only
/// one setting.
pub fn variants(policy: &Policy, spec: &str) -> Result<Vec<(String, Policy)>> {
    let Some((path, values)) = spec.split_once('=') else {
        return Err(usage_error());
    };
    if values.split(',').count() > VALUES_MAX {
        return Err(usage_error());
    }
    let mut variants = Vec::new();
    for value in values.split(',') {
        let variant = with_value(policy, path, value)?;
        variants.push((value.trim().to_owned(), variant));
    }
    Ok(variants)
}

fn usage_error() -> Error {
    Error::input(format!(
        "--sweep takes RULE.PATH=v1,v2,… with at most {VALUES_MAX} values, as in daily-budget.limit.max=100,250,500"
    ))
}

fn with_value(policy: &Policy, path: &str, value: &str) -> Result<Policy> {
    let mut root = Node::from_json(Json(&policy.document));
    let new_node = yaml::parse(value, 0).map_err(|_| usage_error())?;
    let setting = find_setting(&mut root, path.trim())?;
    *setting = new_node;
    Policy::compile(&root).map_err(|problem| Error::input(format!("--sweep {path}={value}: {}", problem.message)))
}

/// A scalar in a policy's document.
struct Setting<'a> {
    name: SettingName,
    node: &'a mut Node,
}

#[derive(Default)]
struct SettingName {
    /// The id of the rule that holds the setting, or else its top-level key. It is empty at the document's root.
    owner: String,
    /// The keys and indexes below the owner, each after a dot.
    path: String,
}

impl SettingName {
    fn of_owner(owner: String) -> Self {
        Self { owner, path: String::new() }
    }

    fn child(&self, step: &str) -> Self {
        Self { owner: self.owner.clone(), path: format!("{}.{step}", self.path) }
    }

    fn in_full(&self) -> String {
        format!("{}{}", self.owner, self.path)
    }

    /// Whether `wanted` is the full name, or the owner followed by the last steps of the path.
    fn matches(&self, wanted: &str) -> bool {
        let Some(rest) = wanted.strip_prefix(&self.owner) else {
            return false;
        };
        rest == self.path || (rest.starts_with('.') && self.path.ends_with(rest))
    }
}

/// The one setting that `wanted` names.
fn find_setting<'a>(root: &'a mut Node, wanted: &str) -> Result<&'a mut Node> {
    let mut settings = Vec::new();
    collect_settings(root, SettingName::default(), &mut settings);
    let all_names = full_names(&settings);
    settings.retain(|setting| setting.name.matches(wanted));
    if settings.len() > 1 {
        let choices = full_names(&settings).join(" or ");
        return Err(Error::input(format!("--sweep {wanted} could mean {choices}; name one")));
    }
    let Some(only) = settings.pop() else {
        let known: Vec<_> = all_names.iter().map(String::as_str).collect();
        return Err(Error::input(text::unknown("setting for --sweep", wanted, &known)));
    };
    Ok(only.node)
}

fn full_names(settings: &[Setting]) -> Vec<String> {
    settings.iter().map(|setting| setting.name.in_full()).collect()
}

/// Adds every scalar at or below `node`, which is called `name`.
fn collect_settings<'a>(node: &'a mut Node, name: SettingName, settings: &mut Vec<Setting<'a>>) {
    if !matches!(node.value, Value::Map(_) | Value::List(_)) {
        settings.push(Setting { name, node });
        return;
    }
    match &mut node.value {
        Value::Map(entries) => {
            let is_root = name.owner.is_empty();
            for entry in entries {
                let entry_name =
                    if is_root { SettingName::of_owner(entry.key.clone()) } else { name.child(&entry.key) };
                collect_settings(&mut entry.node, entry_name, settings);
            }
        }
        Value::List(items) => {
            let is_rule_list = name.owner == "rules" && name.path.is_empty();
            for (index, item) in items.iter_mut().enumerate() {
                let item_name = match item.text_at("id") {
                    Ok(Some(id)) if is_rule_list => SettingName::of_owner(id),
                    _ => name.child(&index.to_string()),
                };
                collect_settings(item, item_name, settings);
            }
        }
        _ => {}
    }
}
