//! A size-limited cache of the finished entries and spans of recent turns.

use std::collections::{BTreeMap, HashMap, VecDeque};

use baleen_proto::snapshot::{ConversationEntry, TimelineSpan, TurnSnapshot};

/// The limit for one session, above which its oldest records are evicted.
const MAX_SESSION_BYTES: usize = 128 << 10;
/// The limit for all sessions, above which the least recently active session is evicted.
const MAX_TOTAL_BYTES: usize = 8 << 20;

/// The records of every session, by the session's serial number.
#[derive(Default)]
pub struct RecentTurns {
    buffers: HashMap<u64, SessionTurnBuffer>,
    /// Maps each session's `last_push` to its serial number.
    sessions_by_age: BTreeMap<u64, u64>,
    push_count: u64,
    total_bytes: usize,
}

/// One item in the sequence that describes a session's turns.
#[derive(Clone)]
pub enum TurnRecord {
    Entry(ConversationEntry),
    Span(TimelineSpan),
    /// Ends the turn of the preceding records. It follows them so that it is evicted after them.
    End(Box<TurnSnapshot>),
}

#[derive(Default)]
struct SessionTurnBuffer {
    records: VecDeque<TurnRecord>,
    bytes: usize,
    /// The value of `push_count` when the last record was added.
    last_push: u64,
}

impl RecentTurns {
    /// Appends `record` to the session `serial`, and evicts records until both limits hold.
    pub fn push_record(&mut self, serial: u64, record: TurnRecord) {
        self.push_count += 1;
        let buffer = self.buffers.entry(serial).or_default();
        self.sessions_by_age.remove(&std::mem::replace(&mut buffer.last_push, self.push_count));
        self.sessions_by_age.insert(self.push_count, serial);

        self.total_bytes -= buffer.bytes;
        buffer.bytes += record.estimate_size();
        buffer.records.push_back(record);
        while buffer.bytes > MAX_SESSION_BYTES
            && let Some(oldest) = buffer.records.pop_front()
        {
            buffer.bytes -= oldest.estimate_size();
        }
        self.total_bytes += buffer.bytes;
        while self.total_bytes > MAX_TOTAL_BYTES
            && let Some((_, oldest_serial)) = self.sessions_by_age.pop_first()
        {
            self.remove_session(oldest_serial);
        }
    }

    pub fn remove_session(&mut self, serial: u64) {
        if let Some(buffer) = self.buffers.remove(&serial) {
            self.sessions_by_age.remove(&buffer.last_push);
            self.total_bytes -= buffer.bytes;
        }
    }

    pub fn list_records(&self, serial: u64) -> Vec<TurnRecord> {
        self.buffers.get(&serial).into_iter().flat_map(|buffer| &buffer.records).cloned().collect()
    }
}

/// Groups `records` into turns. Records after the last [`TurnRecord::End`] are ignored.
pub fn assemble_turns(records: Vec<TurnRecord>) -> Vec<TurnSnapshot> {
    let mut turns = Vec::new();
    let mut entries = Vec::new();
    let mut spans = Vec::<TimelineSpan>::new();
    for record in records {
        match record {
            TurnRecord::Entry(entry) => entries.push(entry),
            TurnRecord::Span(span) => spans.push(span),
            TurnRecord::End(turn) => {
                spans.sort_by_key(|span| span.start_ms);
                let entries = std::mem::take(&mut entries);
                let spans = std::mem::take(&mut spans);
                turns.push(TurnSnapshot { entries, spans, ..*turn });
            }
        }
    }
    turns
}

impl TurnRecord {
    fn estimate_size(&self) -> usize {
        let heap_bytes = match self {
            Self::Entry(ConversationEntry::Tool { name, title, arguments, result, .. }) => {
                [name, title, arguments, result].into_iter().map(String::capacity).sum()
            }
            Self::Entry(
                ConversationEntry::Prompt { text }
                | ConversationEntry::Steer { text }
                | ConversationEntry::Thought { text }
                | ConversationEntry::Text { text }
                | ConversationEntry::Notice { text },
            ) => text.capacity(),
            Self::Span(span) => span.name.capacity(),
            Self::End(turn) => size_of::<TurnSnapshot>() + turn.outcome.capacity(),
        };
        // A `VecDeque` grows by doubling, so it may have one unused slot for each record.
        2 * size_of::<Self>() + heap_bytes
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn byte_limits_hold_and_the_least_recently_active_session_is_evicted_first() {
        let create_record =
            || TurnRecord::Entry(ConversationEntry::Text { text: "x".repeat(8000) });
        let mut recent_turns = RecentTurns::default();
        for serial in 1..200 {
            for _ in 0..40 {
                recent_turns.push_record(serial, create_record());
            }
            recent_turns.push_record(0, create_record());
            assert!(recent_turns.total_bytes <= MAX_TOTAL_BYTES);
        }
        let count_records = |serial| recent_turns.list_records(serial).len();
        let capacity = MAX_SESSION_BYTES / create_record().estimate_size();
        assert_eq!(
            [count_records(0), count_records(1), count_records(199)],
            [capacity, 0, capacity]
        );

        for serial in 0..200 {
            recent_turns.remove_session(serial);
        }
        assert_eq!((recent_turns.total_bytes, recent_turns.sessions_by_age.len()), (0, 0));
    }
}
