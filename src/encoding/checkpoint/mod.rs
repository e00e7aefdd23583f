//! Keys, signed checkpoints and inclusion proofs, in the text formats of C2SP.

mod keys;
mod note;
mod proof;

pub use keys::{PrivateKey, PublicKey};
pub use note::Checkpoint;
pub use proof::Proof;
