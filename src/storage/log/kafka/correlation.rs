//! The bytes that tie the chainer's reply to a submission.
//!
//! A correlation is the submitter's random id, the number of the batch, and the index of the reply within the batch.
//! Both numbers are eight big-endian bytes.

pub(super) type SubmitterId = [u8; 16];

/// Identifies one of the replies that a submitter waits for.
#[derive(Clone, Copy)]
pub(super) struct ReplyId {
    pub batch: u64,
    pub index: usize,
}

pub(super) fn encode(submitter: &SubmitterId, reply: ReplyId) -> Vec<u8> {
    let batch = reply.batch.to_be_bytes();
    let index = (reply.index as u64).to_be_bytes();
    [submitter.as_slice(), &batch, &index].concat()
}

/// Gives `None` for a correlation that this submitter did not make.
pub(super) fn decode(submitter: &SubmitterId, correlation: &[u8]) -> Option<ReplyId> {
    let numbers = correlation.strip_prefix(submitter)?;
    let (batch, index) = numbers.split_first_chunk()?;
    let batch = u64::from_be_bytes(*batch);
    let index = u64::from_be_bytes(index.try_into().ok()?);
    Some(ReplyId { batch, index: index as usize })
}

/// The partition of the replies topic that a correlation asks for. The first byte of the submitter's id chooses it.
pub(super) fn reply_partition(correlation: &[u8], partitions: i32) -> i32 {
    let first_byte = correlation.first().copied().unwrap_or(0);
    i32::from(first_byte) % partitions
}

/// The part of a correlation that the submissions of one batch share.
pub fn batch_of(correlation: &[u8]) -> &[u8] {
    let length = correlation.len().saturating_sub(size_of::<u64>());
    &correlation[..length]
}
