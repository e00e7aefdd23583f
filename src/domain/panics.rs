//! Catches the panics that third-party parsers raise on bad input, and lets a panic hook tell them from real faults.

use std::{
    cell::Cell,
    panic::{self, UnwindSafe},
    thread,
};

thread_local! {
    static IS_EXPECTED: Cell<bool> = const { Cell::new(false) };
}

/// `catch_unwind` for a call whose panic only means that its input is unreadable. The caller reports that instead.
pub(crate) fn catch_expected<T>(call: impl FnOnce() -> T + UnwindSafe) -> thread::Result<T> {
    let was_expected = IS_EXPECTED.replace(true);
    let result = panic::catch_unwind(call);
    IS_EXPECTED.set(was_expected);
    result
}

/// Whether this thread is inside `catch_expected`. A panic hook runs before unwinding, so it can ask this.
pub(crate) fn is_expected() -> bool {
    IS_EXPECTED.get()
}

#[cfg(test)]
mod tests {
    use super::{catch_expected, is_expected};

    #[test]
    fn a_panic_is_expected_only_inside_the_call() {
        assert!(!is_expected());
        let still_expected = catch_expected(|| {
            assert!(catch_expected(|| panic!("bad input")).is_err());
            is_expected()
        });
        assert_eq!(still_expected.ok(), Some(true));
        assert!(!is_expected());
    }
}
