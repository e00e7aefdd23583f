//! Ties each type of record to its schema file.

use super::{
    codec::{Codec, Record},
    direct::Datum,
    records::{FleetAnswer, Rejected, Reply, Request, Setting, State},
};
use crate::domain::{Result, event::Event, message::Submission};
use std::sync::LazyLock;

/// Defines `Record::codec` for a file in schemas/.
macro_rules! codec {
    ($file:literal) => {
        fn codec() -> &'static Codec {
            const SCHEMA: &str = include_str!(concat!("../../../schemas/", $file));
            static CODEC: LazyLock<Codec> = LazyLock::new(|| Codec::new($file, SCHEMA));
            &CODEC
        }
    };
}

/// Implements `Record` with the Avro library.
macro_rules! library_record {
    ($type:ty, $file:literal) => {
        impl Record for $type {
            codec!($file);
        }
    };
}

/// Implements `Record` with the type's `Datum`, which is faster than the library.
macro_rules! direct_record {
    ($type:ty, $file:literal) => {
        impl Record for $type {
            codec!($file);

            fn encode(&self) -> Result<Vec<u8>> {
                let mut out = Self::codec().start_record();
                Datum::write(self, &mut out);
                Ok(out)
            }

            fn decode(bytes: &[u8]) -> Result<Self> {
                Self::codec().decode_with(bytes, Datum::read)
            }
        }
    };
}

direct_record!(Submission, "submission.avsc");
direct_record!(Event, "event.avsc");
direct_record!(FleetAnswer, "answer.avsc");
direct_record!(Reply, "reply.avsc");

library_record!(Request, "request.avsc");
library_record!(Rejected, "rejected.avsc");
library_record!(Setting, "setting.avsc");
library_record!(State, "state.avsc");
