//! What the English words in an action's or an argument's name say about it.

const READING: [&str; 12] =
    ["get", "list", "search", "read", "find", "check", "fetch", "view", "show", "lookup", "describe", "count"];
const DESTROYING: [&str; 10] =
    ["delete", "remove", "drop", "destroy", "erase", "purge", "truncate", "wipe", "terminate", "rm"];
const CHANGING: [&str; 10] =
    ["update", "change", "set", "reset", "rotate", "create", "add", "revoke", "put", "disable"];
const CREDENTIALS: [&str; 10] =
    ["password", "passwd", "passphrase", "credential", "credentials", "secret", "token", "key", "pin", "mfa"];
/// A number with one of these as the last word of its name says which, where or when, and not how much.
const NOT_AMOUNTS: [&str; 19] = [
    "id",
    "ids",
    "number",
    "no",
    "num",
    "code",
    "zip",
    "phone",
    "index",
    "offset",
    "page",
    "line",
    "port",
    "pid",
    "year",
    "date",
    "time",
    "timestamp",
    "at",
];

/// Where each word of a name starts and ends. Words are parted by punctuation, or by a capital as in `sendMail`.
fn word_ranges(name: &str) -> Vec<(usize, usize)> {
    let mut ranges: Vec<(usize, usize)> = Vec::new();
    let mut previous = ' ';
    for (index, c) in name.char_indices() {
        let goes_on = previous.is_alphanumeric() && !(previous.is_lowercase() && c.is_uppercase());
        match ranges.last_mut() {
            _ if !c.is_alphanumeric() => {}
            Some((_, end)) if goes_on => *end = index + c.len_utf8(),
            _ => ranges.push((index, index + c.len_utf8())),
        }
        previous = c;
    }
    ranges
}

fn has_word(name: &str, words: &[&str]) -> bool {
    word_ranges(name).into_iter().any(|(start, end)| words.contains(&&*name[start..end].to_lowercase()))
}

/// For an action whose verb only reads, its name up to and with the separator after that verb, as `shop.get_` for
/// `shop.get_order`. It is empty if nothing separates the verb from what follows.
pub(super) fn reading_prefix(action: &str) -> Option<&str> {
    let own_start = action
        .rfind("__")
        .map(|index| index + 2)
        .max(action.rfind(['.', '/', ':']).map(|index| index + 1))
        .unwrap_or(0);
    let (_, verb_end) = *word_ranges(&action[own_start..]).first()?;
    let (through_verb, rest) = action.split_at(own_start + verb_end);
    let does_more = has_word(rest, &["and", "or"]) || is_destructive(action);
    if !has_word(&through_verb[own_start..], &READING) || does_more {
        return None;
    }
    Some(if rest.starts_with(['_', '-']) { &action[..=through_verb.len()] } else { "" })
}

/// Whether the action destroys data or changes a credential.
pub(super) fn is_destructive(action: &str) -> bool {
    has_word(action, &DESTROYING) || (has_word(action, &CHANGING) && has_word(action, &CREDENTIALS))
}

/// A regex for the names that start as a reading action's does, and do more than read.
pub(super) fn more_than_reading() -> String {
    format!("(?i)[_-](and|or|{})([_-]|$)", DESTROYING.join("|"))
}

pub(super) fn may_be_amount(field: &str) -> bool {
    word_ranges(field).last().is_some_and(|(start, _)| !has_word(&field[*start..], &NOT_AMOUNTS))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_read_by_their_words() {
        for (action, prefix, destroys) in [
            ("shop.get_order", Some("shop.get_"), false),
            ("mcp__shop__list-items", Some("mcp__shop__list-"), false),
            ("getOrder", Some(""), false),
            ("shop.getaway", None, false),
            ("list.send", None, false),
            ("shop.find_and_replace", None, false),
            ("shop.deleteOrder", None, true),
            ("iam.rotate_api_key", None, true),
            ("shop.get_dropdown", Some("shop.get_"), false),
        ] {
            assert_eq!((reading_prefix(action), is_destructive(action)), (prefix, destroys), "{action}");
        }
        assert!(may_be_amount("args.total") && !may_be_amount("args.orderId"));
    }
}
