//! Reads a list of mail addresses as people write it, for the `mailboxes` operator.
//!
//! The parser library is lenient, and mail programs differ in what they make of a malformed list. So a list counts as
//! read only if every `@` in it, outside quotes and comments, belongs to an address that was found.

use mailparse::MailAddr;

/// The bare addresses in lower case, or `None` if the list cannot be read with certainty.
pub(super) fn parse(list: &str) -> Option<Vec<String>> {
    // A line break that no blank follows would start another header.
    let unfolded = list.trim().replace("\r\n", "\n").replace("\n ", " ").replace("\n\t", " ");
    if unfolded.contains(|c: char| c.is_control() && c != '\t') {
        return None;
    }
    let mut addresses = Vec::new();
    for item in split(&unfolded)?.into_iter().filter(|item| !item.text.trim().is_empty()) {
        let found = match mailparse::addrparse(item.text.trim()).ok()?.as_slice() {
            [MailAddr::Single(mailbox)] => mailbox.addr.trim().to_ascii_lowercase(),
            _ => return None,
        };
        if item.at_signs != 1 || !is_plain_address(&found) {
            return None;
        }
        addresses.push(found);
    }
    Some(addresses)
}

struct Item<'a> {
    text: &'a str,
    /// How many `@` it has outside quotes and comments.
    at_signs: usize,
}

/// Splits at each `,` and `;` outside quotes and comments, and drops the name of a group.
fn split(list: &str) -> Option<Vec<Item<'_>>> {
    let mut items = Vec::new();
    let mut start = 0;
    let mut at_signs = 0;
    let mut is_quoted = false;
    let mut open_comments = 0;
    let mut chars = list.char_indices();
    while let Some((index, c)) = chars.next() {
        match c {
            '\\' if is_quoted || open_comments > 0 => drop(chars.next()),
            '"' if open_comments == 0 => is_quoted = !is_quoted,
            _ if is_quoted => {}
            '(' => open_comments += 1,
            ')' if open_comments > 0 => open_comments -= 1,
            _ if open_comments > 0 => {}
            '@' => at_signs += 1,
            ':' if at_signs == 0 && !list[start..index].contains('<') => start = index + 1,
            ',' | ';' => {
                items.push(Item { text: &list[start..index], at_signs });
                start = index + 1;
                at_signs = 0;
            }
            _ => {}
        }
    }
    items.push(Item { text: &list[start..], at_signs });
    (!is_quoted && open_comments == 0).then_some(items)
}

fn is_plain_address(address: &str) -> bool {
    let Some((local, domain)) = address.split_once('@') else { return false };
    let is_odd = |c: char| c.is_whitespace() || "@\"<>()[]\\,;:".contains(c);
    !local.is_empty() && !domain.is_empty() && !local.contains(is_odd) && !domain.contains(|c| is_odd(c) || c == '/')
}
