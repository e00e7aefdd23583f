//! The operators that need the folders of an action's context: `under` as of engine 2, `paths` and `writes`.

use super::{
    file_path::{Anchors, FilePath, Lack},
    source::Source,
};
use crate::domain::policy::{
    bash::Script,
    field::{Field, Reader, Value},
    gaps::ANY,
    truth::{Tri, Truth},
};

/// The values of `context.cwd` and `context.home`.
pub(super) struct Folders<'a> {
    cwd: Value<'a>,
    cwd_source: Source,
    home: Value<'a>,
    reader: &'a Reader<'a>,
}

impl<'a> Folders<'a> {
    /// `cwd_index` is the index of `context.cwd` in the scope.
    pub fn of(reader: &'a Reader<'a>, cwd_index: u32) -> Self {
        let cwd_source = Source::in_context(cwd_index);
        Self { cwd: reader.context("cwd"), cwd_source, home: reader.context("home"), reader }
    }

    fn anchors(&self) -> Anchors<'_> {
        Anchors { cwd: self.cwd.as_text(), home: self.home.as_text() }
    }

    /// The result of a test that this lack has left open.
    pub fn truth_without(&self, lack: Lack) -> Truth {
        match lack {
            Lack::Cwd => {
                self.reader.note_doubt("a path is relative, and `context.cwd` is missing");
                self.cwd_source.truth_of_unusable(&self.cwd, self.reader)
            }
            Lack::Home => {
                self.reader.note_doubt("a path starts at the home folder, and `context.home` is missing");
                Source::in_context(Truth::HOME).truth_of_unusable(&self.home, self.reader)
            }
            Lack::Sense => Truth::UNDETERMINED,
        }
    }

    /// A path made absolute, with a gap for a folder that the context lacks. Gives `None` for a text that is no path.
    pub fn absolute(&self, path: &str) -> Option<(String, Option<Lack>)> {
        match FilePath::resolve(path, self.anchors()) {
            Ok(resolved) => Some((resolved.to_string(), None)),
            Err(Lack::Sense) => None,
            Err(lack) => {
                let (from_unknown_folder, _) = self.anchors().fill(&format!("{ANY}/{}", path.replace('\\', "/")));
                Some((from_unknown_folder.to_string(), Some(lack)))
            }
        }
    }

    /// The files that a script names, and what the context lacks to make them all absolute.
    pub fn files_of(&self, script: &Script, only_written: bool) -> (Vec<String>, Option<Lack>) {
        let mut first_lack = None;
        let mut paths = Vec::new();
        for file in script.files(only_written) {
            let (path, lack) = self.anchors().fill(&file);
            first_lack = first_lack.or(lack);
            paths.push(path.to_string());
        }
        (paths, first_lack)
    }
}

/// Whether the path is under one of the folders. `has_gaps` says that it came from a shell line.
pub(super) fn is_under_any(
    path: &str,
    has_gaps: bool,
    folders: &[String],
    cwd_field: &Field,
    reader: &Reader,
) -> Truth {
    let context = Folders::of(reader, cwd_field.index);
    let anchors = context.anchors();
    let path = if has_gaps { FilePath::with_gaps(path, anchors) } else { FilePath::resolve(path, anchors) };
    Truth::any(folders.iter().map(|folder| match (&path, FilePath::resolve(folder, anchors)) {
        (Ok(path), Ok(folder)) => Tri::into(path.is_under(&folder)),
        (&Err(lack), _) | (_, Err(lack)) => context.truth_without(lack),
    }))
}
