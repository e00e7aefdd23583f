//! The walker, which follows a line and gathers its `Script`. Other files add the methods for each kind of syntax.

use super::{script::Script, state::State};
use crate::domain::policy::{gaps::ANY, shell::opaque, truth::Tri};
use std::collections::BTreeSet;

/// How deeply scripts, expansions and wrappers may be nested inside each other.
const DEPTH_MAX: usize = 24;
/// The work that any line may take, counted in bytes read. Loops and substitutions have their text read again.
const WORK_MIN: usize = 4 << 20;
const WORK_PER_BYTE: usize = 12;
/// What a statement, a word or a call of the parser counts as, on top of its text.
const STEP_WORK: usize = 64;

pub(super) struct Walker {
    pub script: Script,
    pub state: State,
    /// The states in which a `break` or a `continue` left a loop's body, joined.
    pub left_early: Option<State>,
    pub functions: BTreeSet<String>,
    /// The text at hand belongs to a function or a trap, which can run at any later point.
    pub is_deferred: bool,
    pub unsteady: Unsteady,
    /// Some word looks like `a[$(cmd)]`. Arithmetic would run that command, even if it was quoted.
    pub has_subscript_text: bool,
    pub has_arithmetic: bool,
    depth: usize,
    work_left: usize,
}

/// What deferred code can change, and what therefore is never known.
#[derive(Default)]
pub(super) struct Unsteady {
    pub names: BTreeSet<String>,
    pub all_names: bool,
    pub folder: bool,
}

impl Walker {
    pub fn for_bytes(bytes: usize) -> Self {
        Self {
            script: Script::default(),
            state: State::at_start(),
            left_early: None,
            functions: BTreeSet::new(),
            is_deferred: false,
            unsteady: Unsteady::default(),
            has_subscript_text: false,
            has_arithmetic: false,
            depth: 0,
            work_left: WORK_MIN + bytes * WORK_PER_BYTE,
        }
    }

    pub fn finish(mut self) -> Script {
        if self.has_subscript_text && self.has_arithmetic {
            self.mark_opaque(opaque::SUBSTITUTION_IN_SUBSCRIPT);
        }
        self.script
    }

    /// Notes that the line may run more than its known commands. The first reason is kept.
    pub fn mark_opaque(&mut self, reason: &'static str) {
        self.script.opaque.get_or_insert(reason);
    }

    pub fn note_side_effect(&mut self, has_effect: Tri) {
        self.script.side_effect = self.script.side_effect.max(has_effect);
    }

    /// Counts one step over so many bytes. Once this gives false, the line is opaque and the caller must give up.
    pub fn spend(&mut self, bytes: usize) -> bool {
        self.work_left = self.work_left.saturating_sub(STEP_WORK + bytes);
        if self.work_left == 0 {
            self.mark_opaque(opaque::TOO_DEEP);
        }
        self.work_left > 0
    }

    /// Calls `visit` one level deeper, unless that would pass the limit.
    pub fn nested<T>(&mut self, visit: impl FnOnce(&mut Self) -> T) -> Option<T> {
        if self.depth == DEPTH_MAX {
            self.mark_opaque(opaque::TOO_DEEP);
            return None;
        }
        self.depth += 1;
        let result = visit(self);
        self.depth -= 1;
        Some(result)
    }

    /// Visits what runs in a process of its own, and so changes nothing for the rest of the line.
    pub fn in_subshell(&mut self, visit: impl FnOnce(&mut Self)) {
        let before = self.state.clone();
        visit(self);
        self.state = before;
    }

    /// Visits the body of a function or a trap. It counts as run, whether or not the line calls it.
    pub fn deferred(&mut self, visit: impl FnOnce(&mut Self)) {
        let was_deferred = self.is_deferred;
        self.is_deferred = true;
        self.in_subshell(|walker| {
            walker.state.forget_all_but_lasting();
            walker.state.forget("PWD");
            walker.state.set_folder(ANY.to_string());
            visit(walker);
        });
        self.is_deferred = was_deferred;
        // A loop around the definition must see the change, so that it reads its body again.
        for name in &self.unsteady.names {
            self.state.forget(name);
        }
        if self.unsteady.all_names {
            self.state.forget_all();
        }
        if self.unsteady.folder {
            self.change_folder(ANY.to_string());
        }
    }

    /// Sets a variable. `None` is a value that is not known.
    pub fn assign(&mut self, name: &str, value: Option<&str>) {
        if self.is_deferred {
            self.unsteady.names.insert(name.to_owned());
        }
        let is_steady = !self.unsteady.all_names && !self.unsteady.names.contains(name);
        match value {
            Some(value) if is_steady => self.state.set(name, value),
            _ => self.state.forget(name),
        }
    }

    /// Notes that any variable may have changed.
    pub fn forget_all(&mut self) {
        self.unsteady.all_names |= self.is_deferred;
        self.state.forget_all();
    }

    pub fn change_folder(&mut self, folder: String) {
        self.unsteady.folder |= self.is_deferred;
        let previous = self.state.folder.clone();
        self.state.set_folder(if self.unsteady.folder { ANY.to_string() } else { folder });
        let current = self.state.folder.clone();
        self.assign("OLDPWD", Some(&previous));
        self.assign("PWD", Some(&current));
    }

    /// Notes that the shell evaluates `text` as arithmetic, or takes it for the names of variables to set.
    pub fn note_evaluated(&mut self, text: &str) {
        self.has_arithmetic = true;
        for name in text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_').filter(|name| is_name(name)) {
            // A variable's value is evaluated in turn, and may assign to others.
            if self.state.get(name).is_some_and(|value| value.contains('=')) {
                self.forget_all();
            }
            self.assign(name, None);
        }
    }
}

/// Whether the text can be a variable's name.
pub(super) fn is_name(text: &str) -> bool {
    text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}
