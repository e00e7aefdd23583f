//! Compiles a policy's regexes within their limits, at once or when each is first needed.
//!
//! A regex takes far longer to compile than anything else in a policy, and a command that decides one action needs few
//! of them. So those of a stored policy, which were checked when it was stored, can be deferred.

use crate::domain::text;
use regex::{Regex, RegexBuilder};
use std::{
    fmt,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

const REGEX_CHARS_MAX: usize = 1024;
const REGEX_NESTING_MAX: u32 = 32;
const REGEXES_MAX: usize = 1000;
/// How many regexes one operand may hold when it comes from a field of the action.
const RUN_TIME_REGEXES_MAX: usize = 16;
/// The compiled size that every regex may have.
const SMALL_REGEX_BYTES: usize = 256 << 10;
/// The compiled size that `LARGE_REGEXES_MAX` of a policy's regexes may have.
const LARGE_REGEX_BYTES: usize = 4 << 20;
const LARGE_REGEXES_MAX: usize = 16;

/// The regexes of one policy.
pub(crate) struct Regexes {
    regexes_left: usize,
    shared: Arc<Shared>,
    /// The deferred regexes, or `None` if each is compiled at once.
    deferred: Option<Vec<Arc<DeferredRegex>>>,
}

/// What a deferred regex needs of its policy.
struct Shared {
    large_regexes_left: AtomicUsize,
    /// Why a deferred regex did not compile, once one has not.
    failure: OnceLock<String>,
}

impl Default for Regexes {
    fn default() -> Self {
        Self::with_limits(REGEXES_MAX, LARGE_REGEXES_MAX)
    }
}

impl Regexes {
    pub fn deferred() -> Self {
        Self { deferred: Some(Vec::new()), ..Self::default() }
    }

    /// The sender of an action chooses these regexes, so it gets a smaller budget than a policy's author.
    pub fn at_run_time() -> Self {
        Self::with_limits(RUN_TIME_REGEXES_MAX, 0)
    }

    fn with_limits(regexes_left: usize, large_regexes: usize) -> Self {
        let shared = Shared { large_regexes_left: AtomicUsize::new(large_regexes), failure: OnceLock::new() };
        Self { regexes_left, shared: Arc::new(shared), deferred: None }
    }

    pub fn are_deferred(&self) -> bool {
        self.deferred.is_some()
    }

    /// Adds a regex, and compiles it now. An error is a message for the policy's author.
    pub fn compile(&mut self, pattern: &str) -> Result<Regex, String> {
        self.count(pattern)?;
        self.shared.compile(pattern)
    }

    /// Adds a regex that is compiled on first use.
    pub fn defer(&mut self, pattern: &str) -> Result<Arc<DeferredRegex>, String> {
        self.count(pattern)?;
        let shared = Arc::clone(&self.shared);
        let regex = Arc::new(DeferredRegex { pattern: pattern.to_owned(), compiled: OnceLock::new(), shared });
        self.deferred.get_or_insert_default().push(Arc::clone(&regex));
        Ok(regex)
    }

    fn count(&mut self, pattern: &str) -> Result<(), String> {
        if pattern.chars().count() > REGEX_CHARS_MAX || self.regexes_left == 0 {
            let message =
                "the limit is 1,000 regexes of 1,024 characters each; use `contains` or `glob` for plain text";
            return Err(message.to_owned());
        }
        self.regexes_left -= 1;
        Ok(())
    }

    /// Compiles the deferred regexes, up to the first that fails.
    pub fn compile_deferred(&self) {
        for regex in self.deferred.iter().flatten() {
            if regex.compiled().is_none() {
                break;
            }
        }
    }

    /// Why a deferred regex did not compile, if one has been tried and did not.
    pub fn failure(&self) -> Option<&str> {
        self.shared.failure.get().map(String::as_str)
    }

    #[cfg(test)]
    pub fn deferred_and_tried(&self) -> usize {
        self.deferred.iter().flatten().filter(|regex| regex.compiled.get().is_some()).count()
    }
}

impl Shared {
    fn compile(&self, pattern: &str) -> Result<Regex, String> {
        let mut built = build_regex(pattern, SMALL_REGEX_BYTES);
        if matches!(built, Err(regex::Error::CompiledTooBig(_))) && self.take_large_regex() {
            built = build_regex(pattern, LARGE_REGEX_BYTES);
        }
        built.map_err(|error| describe_regex_error(pattern, &error))
    }

    fn take_large_regex(&self) -> bool {
        self.large_regexes_left.try_update(Relaxed, Relaxed, |left| left.checked_sub(1)).is_ok()
    }
}

pub(crate) struct DeferredRegex {
    pattern: String,
    /// The inner value is `None` if the pattern does not compile.
    compiled: OnceLock<Option<Regex>>,
    shared: Arc<Shared>,
}

impl DeferredRegex {
    /// Returns `None` if the pattern does not compile. [`Regexes::failure`] then says why.
    pub fn is_match(&self, text: &str) -> Option<bool> {
        self.compiled().map(|regex| regex.is_match(text))
    }

    fn compiled(&self) -> Option<&Regex> {
        let compile = || match self.shared.compile(&self.pattern) {
            Ok(regex) => Some(regex),
            Err(message) => {
                self.shared.failure.get_or_init(|| message);
                None
            }
        };
        self.compiled.get_or_init(compile).as_ref()
    }
}

impl PartialEq for DeferredRegex {
    fn eq(&self, other: &Self) -> bool {
        self.pattern == other.pattern
    }
}

impl fmt::Debug for DeferredRegex {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.pattern.fmt(out)
    }
}

fn build_regex(pattern: &str, size_limit: usize) -> Result<Regex, regex::Error> {
    RegexBuilder::new(pattern).size_limit(size_limit).nest_limit(REGEX_NESTING_MAX).build()
}

fn describe_regex_error(pattern: &str, error: &regex::Error) -> String {
    let pattern = text::quote(pattern);
    if let regex::Error::CompiledTooBig(_) = error {
        return format!(
            "the regex {pattern} is past the size limit; lower its repeat counts, or write [a-z0-9_] for \\w"
        );
    }
    // The library's message repeats the pattern over several lines, and gives the reason on the last.
    let message = error.to_string();
    let last_line = message.lines().last().unwrap_or_default();
    let reason = last_line.trim_start_matches("error: ");
    format!("invalid regex {pattern}: {reason}")
}
