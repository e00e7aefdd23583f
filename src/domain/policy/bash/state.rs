//! What is known, at one point of a line, of the shell's variables and its working folder.

use crate::domain::policy::gaps::{ANY, HOME, START};
use std::{collections::BTreeMap, rc::Rc};

/// Further variables, and longer values, are taken to be unknown.
const VARIABLES_MAX: usize = 100;
const VALUE_BYTES_MAX: usize = 4096;

/// The characters at which a shell splits a value, unless the line sets `IFS`.
pub(super) const BLANKS: &str = " \t\n";
/// The variables that a new shell or a sourced file is taken to leave as they are.
const LASTING: [&str; 3] = ["HOME", "IFS", "PWD"];

#[derive(Clone, PartialEq)]
pub(super) struct State {
    /// Each value may have gaps. A variable that is not listed could hold anything.
    variables: BTreeMap<Rc<str>, Rc<str>>,
    pub folder: String,
    /// The shell has exited on the way here.
    pub has_exited: bool,
}

impl State {
    pub fn at_start() -> Self {
        let mut state = Self { variables: BTreeMap::new(), folder: START.to_string(), has_exited: false };
        state.set("HOME", &HOME.to_string());
        state.set("PWD", &START.to_string());
        state.set("IFS", BLANKS);
        state
    }

    pub fn get(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(|value| &**value)
    }

    pub fn set(&mut self, name: &str, value: &str) {
        self.forget(name);
        if value.len() <= VALUE_BYTES_MAX && self.variables.len() < VARIABLES_MAX {
            self.variables.insert(name.into(), value.into());
        }
    }

    pub fn set_folder(&mut self, folder: String) {
        self.folder = if folder.len() <= VALUE_BYTES_MAX { folder } else { ANY.to_string() };
    }

    pub fn forget(&mut self, name: &str) {
        self.variables.remove(name);
    }

    pub fn forget_all(&mut self) {
        self.variables.clear();
    }

    pub fn forget_all_but_lasting(&mut self) {
        self.variables.retain(|name, _| LASTING.contains(&&**name));
    }

    /// Keeps only what is also true in `other`, for a point that can be reached in two ways.
    pub fn join(&mut self, other: &Self) {
        if other.has_exited {
            return;
        }
        if self.has_exited {
            self.clone_from(other);
            return;
        }
        self.variables.retain(|name, value| other.variables.get(name) == Some(value));
        self.join_folder(other);
    }

    pub fn join_folder(&mut self, other: &Self) {
        if self.folder != other.folder {
            self.folder = ANY.to_string();
            self.forget("PWD");
        }
    }
}
