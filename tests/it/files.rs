//! Replacing a file without a lock.

use precedent::storage::files::{read_if_there, swap_secret};

#[test]
fn racing_swaps_lose_no_update_and_leave_no_draft() {
    let folder = tempfile::tempdir().unwrap();
    let (path, drafts) = (folder.path().join("count.json"), folder.path().join("count.drafts"));
    std::fs::create_dir(&drafts).unwrap();
    std::fs::write(drafts.join("abandoned"), "1000").unwrap();
    let add_one = || {
        let seen = read_if_there(&path).unwrap();
        let next = seen.as_deref().map_or(0, |text| text.parse::<u32>().unwrap()) + 1;
        swap_secret(&path, seen.as_deref(), next.to_string().as_bytes()).unwrap()
    };
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| std::iter::repeat_with(add_one).filter(|swapped| *swapped).nth(24));
        }
    });
    assert!(!swap_secret(&path, Some("99"), b"0").unwrap() && !swap_secret(&path, None, b"0").unwrap());
    assert_eq!(read_if_there(&path).unwrap().as_deref(), Some("100"));
    assert_eq!(std::fs::read_dir(&drafts).unwrap().count(), 0);
}
