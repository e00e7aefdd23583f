//! Reads one file of history, and hands each record to the importer of its format.

use super::{
    claude_code::ClaudeCodeImporter,
    codex::{self, CodexImporter},
    detect::{self, MEMNOX_TABLE, SHADOWAUDIT_TABLE},
    emitter::{Emitter, Shared},
    imported::Sink,
    memnox::MemnoxImporter,
    opa,
    openai::OpenAiImporter,
    options::{Format, OpaSense, Options, RECORD_BYTES_MAX},
    otel::OtelImporter,
    shadowaudit::ShadowAuditImporter,
};
use crate::domain::{
    Error, Result,
    event::STORED_BYTES_MAX,
    json::{self, Json},
};
use crate::storage::{
    foreign::{Database, SQLITE_MAGIC},
    input::Input,
};
use std::path::Path;

/// The nesting limit of another tool's record. A wrapper such as OTLP's nests deeper than what it carries.
const DEPTH_MAX: usize = 2 * json::DEPTH_MAX;

/// Reads one file into the sink, and gives its format. `input` is the opened file; `path` is needed for SQLite.
pub fn read(path: &Path, input: Input, options: &Options, sink: Sink) -> Result<Format> {
    Importer::new(options.clone(), None).read(path, input, sink)
}

/// Reads the files of one import, one after another.
pub(crate) struct Importer {
    options: Options,
    /// What the results of an OPA log mean. With `None`, the name of the rule must tell.
    opa_sense: Option<OpaSense>,
    shared: Shared,
    claude_code: ClaudeCodeImporter,
}

impl Importer {
    pub fn new(options: Options, opa_sense: Option<OpaSense>) -> Self {
        Self { options, opa_sense, shared: Shared::default(), claude_code: ClaudeCodeImporter::default() }
    }

    pub fn read(&mut self, path: &Path, mut input: Input, sink: Sink) -> Result<Format> {
        let is_sqlite = input.peek(SQLITE_MAGIC.len())? == SQLITE_MAGIC;
        let database = if is_sqlite { Some(Database::open(path)?) } else { None };
        let format = if let Some(format) = self.options.format {
            format
        } else if let Some(database) = &database {
            detect::database_format(database, &input.name)?
        } else {
            detect::json_format(&mut input)?
        };

        let name = input.name.clone();
        let mut importer = FileImporter {
            format,
            emitter: Emitter::new(format, &self.options, &mut self.shared, sink),
            claude_code: &mut self.claude_code,
            codex: CodexImporter::default(),
            openai: OpenAiImporter::default(),
            otel: OtelImporter::default(),
            opa_sense: self.opa_sense,
            shadowaudit: ShadowAuditImporter::new(&self.options.payloads)?,
            memnox: MemnoxImporter::default(),
        };
        match database {
            Some(database) => importer.read_database(&database)?,
            None => importer.read_json(input)?,
        }
        importer.finish(&name)?;
        Ok(format)
    }

    #[cfg(feature = "cli")]
    pub fn into_passed_over(self) -> super::passed_over::PassedOver {
        self.shared.passed_over
    }
}

/// The state of one file's import. Only the importer of the file's format gets records.
struct FileImporter<'a> {
    format: Format,
    emitter: Emitter<'a>,
    claude_code: &'a mut ClaudeCodeImporter,
    codex: CodexImporter,
    openai: OpenAiImporter,
    otel: OtelImporter,
    opa_sense: Option<OpaSense>,
    shadowaudit: ShadowAuditImporter,
    memnox: MemnoxImporter,
}

impl FileImporter<'_> {
    /// Rows are numbered from 1, as if they were lines.
    fn read_database(&mut self, database: &Database) -> Result<()> {
        let table = if self.format == Format::Memnox { MEMNOX_TABLE } else { SHADOWAUDIT_TABLE };
        database.rows(table, |row| {
            self.emitter.line += 1;
            self.import(Json(&row))
        })
    }

    fn read_json(&mut self, input: Input) -> Result<()> {
        let limit = if self.format == Format::Proposals { STORED_BYTES_MAX } else { RECORD_BYTES_MAX };
        for record in input.records(limit) {
            match record {
                Ok(record) => {
                    self.emitter.line = record.line;
                    self.read_record(record.bytes)?;
                }
                Err(error) => {
                    self.emitter.line += 1;
                    self.emitter.emit_error(error)?;
                }
            }
        }
        Ok(())
    }

    /// `bytes` is `None` for a record that is past the size limit.
    fn read_record(&mut self, bytes: Option<Vec<u8>>) -> Result<()> {
        let Some(bytes) = bytes else { return self.emitter.emit_error(too_large(self.format)) };
        if self.format == Format::Proposals {
            return self.emitter.emit_proposal(&bytes);
        }
        let Ok(text) = str::from_utf8(&bytes) else {
            return self.emitter.emit_error(Error::input("this is not UTF-8"));
        };
        // A tool's output may be cut inside a surrogate pair, which must not cost the record.
        match json::compact_mending(text, DEPTH_MAX) {
            Ok(compacted) => self.import(Json(&compacted)),
            Err(error) => self.emitter.emit_error(error),
        }
    }

    fn import(&mut self, record: Json) -> Result<()> {
        let emitter = &mut self.emitter;
        emitter.record_number += 1;
        match self.format {
            Format::ClaudeCode => self.claude_code.import(emitter, record),
            Format::OpenAi if codex::is_log_line(record) => self.codex.import(emitter, record),
            Format::OpenAi => self.openai.import(emitter, record),
            Format::Otel => self.otel.import(emitter, record),
            Format::Opa => opa::import(emitter, record, self.opa_sense),
            Format::ShadowAudit => self.shadowaudit.import(emitter, record),
            // `Proposals` comes here only if it was named as the format of a database.
            Format::Memnox | Format::Proposals => self.memnox.import(emitter, record),
        }
    }

    fn finish(mut self, name: &str) -> Result<()> {
        self.shadowaudit.finish(&mut self.emitter)?;
        self.otel.flush(&mut self.emitter)?;
        self.openai.finish(&mut self.emitter);
        let format = self.format;
        if format != Format::Proposals && !self.emitter.has_found_any() {
            let cause = format!("{name} holds no tool call or decision in the format {format}; check --from");
            self.emitter.emit_error(Error::input(cause))?;
        }
        Ok(())
    }
}

fn too_large(format: Format) -> Error {
    Error::input(if format == Format::Proposals {
        "the proposal is too large: the limit in a file of history is 256 KiB; put a digest or a link in place of bulky data"
    } else {
        "the record is too large: the limit is 128 MiB; split it"
    })
}
