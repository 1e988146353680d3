//! Keeps alive the blocks of text that librdkafka reads in place, until it has reported every record in them.

use std::sync::Mutex;

use bytes::Bytes;
use logchute_common::batch::BLOCK_BYTES;
use logchute_common::sync::Locked;

use super::properties::QUEUE_BYTES;

/// Smaller texts are cheap to copy, and would make the list of loans long.
const MIN_LOAN_BYTES: usize = BLOCK_BYTES / 4;
/// One record for a stalled partition holds its whole block, which librdkafka's own bound does not count.
const MAX_LENT_BYTES: usize = 2 * QUEUE_BYTES;
/// What a loan owes before its records are counted, so that early reports cannot end it.
const UNCOUNTED: usize = usize::MAX;

/// No two overlap, so a value's address tells its loan. The oldest comes first.
#[derive(Default)]
pub struct Loans(Mutex<Vec<Loan>>);

struct Loan {
    text: Bytes,
    owed: usize,
}

impl Loans {
    /// `None` if values from `text` should be copied instead.
    pub fn open(&self, text: &Bytes) -> Option<Lending<'_>> {
        let mut loans = self.0.locked();
        let lent_bytes: usize = loans.iter().map(|loan| loan.text.len()).sum();
        let overlaps = |loan: &Loan| starts_within(text, &loan.text) || starts_within(&loan.text, text);
        if text.len() < MIN_LOAN_BYTES
            || lent_bytes + text.len() > MAX_LENT_BYTES
            || loans.iter().any(overlaps)
        {
            return None;
        }
        loans.push(Loan { text: text.clone(), owed: UNCOUNTED });
        Some(Lending { loans: self, text: text.clone(), records: 0 })
    }

    /// librdkafka is done with a record. A value that it had copied lies in no loan.
    pub fn give_back(&self, value: &[u8]) {
        // An empty copy has the address of whatever follows it.
        if !value.is_empty() {
            self.repay(value, 1);
        }
    }

    fn repay(&self, value: &[u8], records: usize) {
        let mut loans = self.0.locked();
        if let Some(index) = loans.iter().position(|loan| starts_within(value, &loan.text)) {
            loans[index].owed -= records;
            if loans[index].owed == 0 {
                loans.remove(index);
            }
        }
    }
}

/// A loan that may still gain records.
pub struct Lending<'a> {
    loans: &'a Loans,
    text: Bytes,
    records: usize,
}

impl Lending<'_> {
    pub fn covers(&self, value: &[u8]) -> bool {
        let ends_within = value.as_ptr_range().end <= self.text.as_ptr_range().end;
        !value.is_empty() && starts_within(value, &self.text) && ends_within
    }

    /// Notes that librdkafka has taken a value that this covers.
    pub fn add_record(&mut self) {
        self.records += 1;
    }
}

impl Drop for Lending<'_> {
    fn drop(&mut self) {
        self.loans.repay(&self.text, UNCOUNTED - self.records);
    }
}

fn starts_within(part: &[u8], whole: &[u8]) -> bool {
    whole.as_ptr_range().contains(&part.as_ptr())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn block() -> Bytes {
        vec![b'\n'; BLOCK_BYTES].into()
    }

    #[test]
    fn a_text_is_kept_until_its_last_record_is_reported() {
        let (loans, text, other) = (Loans::default(), block(), block());
        let (first, second, empty) = (&text[..10], &text[11..], &text[..0]);
        let mut lending = loans.open(&text).unwrap();
        assert!(lending.covers(first) && lending.covers(second));
        assert!(!lending.covers(empty) && !lending.covers(&other[..10]));
        lending.add_record();
        loans.give_back(first);
        lending.add_record();
        drop(lending);
        loans.give_back(&other[..10]);
        loans.give_back(empty);
        assert!(!text.is_unique());
        loans.give_back(second);
        assert!(text.is_unique());
    }

    #[test]
    fn a_text_that_is_small_already_lent_or_one_too_many_is_not_lent() {
        let (loans, text) = (Loans::default(), block());
        assert!(loans.open(&text.slice(..100)).is_none());
        let lending = loans.open(&text.slice(100..)).unwrap();
        assert!(loans.open(&text).is_none() && loans.open(&text.slice(200..)).is_none());
        drop(lending);
        let open: Vec<_> = (0..100).map_while(|_| loans.open(&block())).collect();
        assert_eq!(open.len(), MAX_LENT_BYTES / BLOCK_BYTES);
    }
}
