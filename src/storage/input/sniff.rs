//! Tells what a file holds from its first records.

use super::Input;
use crate::domain::Result;
use std::collections::BTreeSet;

/// The keys of the first few objects, as far as the start of the input shows them.
pub fn first_keys(input: &mut Input) -> Result<Vec<BTreeSet<String>>> {
    let head = input.peek(1 << 18)?;
    let (mut objects, mut depth, mut text, mut last, mut escaped) =
        (Vec::<BTreeSet<String>>::new(), 0_usize, None, 0..0, false);
    for (at, byte) in head.iter().enumerate() {
        match (byte, text) {
            (b'\n', _) => text = None,
            (_, Some(_)) if std::mem::take(&mut escaped) => {}
            (b'\\', Some(_)) => escaped = true,
            (b'"', Some(start)) => (last, text) = (start..at, None),
            (_, Some(_)) => {}
            (b'"', None) => text = Some(at + 1),
            (b'{', _) if depth == 0 && objects.len() == 20 => break,
            (b'{', _) => (depth, _) = (depth + 1, objects.extend((depth == 0).then(BTreeSet::new))),
            (b'}', _) => depth = depth.saturating_sub(1),
            (b':', _) if depth == 1 => objects
                .last_mut()
                .into_iter()
                .for_each(|keys| _ = keys.insert(String::from_utf8_lossy(&head[last.clone()]).into())),
            _ => {}
        }
    }
    Ok(objects)
}

/// Whether the input starts like an export or a bundle.
pub fn is_export(input: &mut Input) -> Result<bool> {
    let keys = first_keys(input)?;
    Ok(keys
        .first()
        .is_some_and(|keys| keys.contains("bundle") || ["format", "seq", "kind"].iter().all(|key| keys.contains(*key))))
}
