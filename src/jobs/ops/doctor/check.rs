//! The result of one check, and the problems that it is made from.

use crate::domain::{Error, Result, named_enum};
use serde::Serialize;
use std::cmp::Reverse;

named_enum! {
    Health, "status" { Ok = "ok", Warning = "warning", Failed = "failed" }
}

/// What was found about one part of the set-up.
#[derive(Debug, Serialize)]
pub struct Check {
    pub name: &'static str,
    /// That of the worst problem.
    pub status: Health,
    /// One line for each problem, or what is right if there is none.
    pub detail: String,
    /// What to do about the problems, a line for each remedy.
    pub fix: Option<String>,
}

/// One thing that is wrong, and how to mend it.
pub(super) struct Problem {
    health: Health,
    detail: String,
    fix: String,
}

impl Problem {
    pub fn new(health: Health, detail: impl Into<String>, fix: impl Into<String>) -> Self {
        Self { health, detail: detail.into(), fix: fix.into() }
    }

    pub fn failed(detail: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::new(Health::Failed, detail, fix)
    }

    pub fn warning(detail: impl Into<String>, fix: impl Into<String>) -> Self {
        Self::new(Health::Warning, detail, fix)
    }
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        Self::failed(error.cause(), error.hint().unwrap_or("mend that, and check again"))
    }
}

impl Check {
    pub(super) fn passed(name: &'static str, detail: impl Into<String>) -> Self {
        Self { name, status: Health::Ok, detail: detail.into(), fix: None }
    }

    pub(super) fn of_problem(name: &'static str, problem: Problem) -> Self {
        Self { name, status: problem.health, detail: problem.detail, fix: Some(problem.fix) }
    }

    /// Lists the problems, the worst first. With none it says `if_passed`. An error while looking is a problem too.
    pub(super) fn of(name: &'static str, if_passed: impl Into<String>, problems: Result<Vec<Problem>>) -> Self {
        let mut problems = match problems {
            Ok(problems) => problems,
            Err(error) => return Self::of_problem(name, error.into()),
        };
        problems.sort_by_key(|problem| Reverse(problem.health));
        let Some(worst) = problems.first() else {
            return Self::passed(name, if_passed);
        };
        let details: Vec<_> = problems.iter().map(|problem| problem.detail.as_str()).collect();
        let mut fixes: Vec<_> = problems.iter().map(|problem| problem.fix.as_str()).collect();
        fixes.dedup();
        Self { name, status: worst.health, detail: details.join("\n"), fix: Some(fixes.join("\n")) }
    }
}
