//! The live view's state: the daemon's latest responses and the user's selections.

use baleen_proto::snapshot::{
    LogLine, McpServerSnapshot, ModelSnapshot, SessionDetail, SessionSnapshot, SnapshotSelection,
    SortOrder, StatusSnapshot,
};
use baleen_proto::stored::{StoredTurn, TranscriptMessage};

use super::messages::{
    DaemonPollUpdate, FooterStatusMessage, OperatorSessionCommand, SubscriptionTopic,
    ViewSubscription,
};
use super::scroll::{ListCursor, ScrollCommand, TextScrollState};
use crate::render::transcript::ToolDetailLevel;

/// The step by which the number of requested sessions grows as the cursor moves down.
const SESSION_BATCH_SIZE: usize = 200;

/// Everything that the live view draws.
#[derive(Default)]
pub struct LiveViewState {
    pub snapshot: Option<StatusSnapshot>,
    /// The selection with which `snapshot` was requested.
    pub snapshot_selection: SnapshotSelection,
    pub turns: Vec<StoredTurn>,
    pub log: Vec<LogLine>,
    /// The reason why `snapshot` is stale.
    pub connection_error: Option<String>,
    /// The footer's message, which the next key press clears.
    pub message: Option<FooterStatusMessage>,

    pub tab: ViewTab,
    pub cursor: ListCursor,
    /// The session that the cursor follows when the rows are reordered.
    pub selected_session_id: Option<String>,
    pub scroll: TextScrollState,
    pub filter: String,
    pub sort: SortOrder,
    pub detail_view: Option<DetailView>,
    pub dialog: Option<ModalDialog>,
    pub is_paused: bool,
    pub tool_detail: ToolDetailLevel,
    pub is_colour_disabled: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum ViewTab {
    #[default]
    Sessions,
    Servers,
    Models,
    Turns,
    Log,
    Warnings,
}

/// The screen that Enter opens for the selected row.
pub enum DetailView {
    Session { detail: Box<SessionDetail>, has_ended: bool, shows_waterfalls: bool },
    PastTurn { turn: Box<StoredTurn>, messages: Vec<TranscriptMessage> },
}

/// A dialog that receives key presses instead of the shortcuts.
pub enum ModalDialog {
    Help,
    Filter,
    Steer { session_id: String, label: String, text: String },
    Confirm { prompt: String, command: OperatorSessionCommand },
}

impl ViewTab {
    /// The tabs in display order.
    pub const ALL: [Self; 6] =
        [Self::Sessions, Self::Servers, Self::Models, Self::Turns, Self::Log, Self::Warnings];

    pub fn get_title(self) -> &'static str {
        match self {
            Self::Sessions => "Sessions",
            Self::Servers => "MCP",
            Self::Models => "Models",
            Self::Turns => "Turns",
            Self::Log => "Log",
            Self::Warnings => "Warnings",
        }
    }
}

impl LiveViewState {
    /// Returns the data that the poller must fetch for the current screen.
    pub fn get_subscription(&self) -> ViewSubscription {
        let selection = match self.tab {
            ViewTab::Sessions => SnapshotSelection {
                filter: self.filter.clone(),
                sort: self.sort,
                limit: Some((self.cursor.row / SESSION_BATCH_SIZE + 2) * SESSION_BATCH_SIZE),
                fold: true,
            },
            _ => SnapshotSelection {
                limit: Some(SESSION_BATCH_SIZE),
                ..SnapshotSelection::default()
            },
        };
        ViewSubscription { selection, topic: self.get_topic(), is_paused: self.is_paused }
    }

    /// Stores `update`, unless it is for a detail view that is no longer open.
    pub fn apply_update(&mut self, update: DaemonPollUpdate) {
        match update {
            DaemonPollUpdate::Snapshot(selection, snapshot) => {
                self.set_snapshot(selection, *snapshot)
            }
            DaemonPollUpdate::Session(id, new_detail) => {
                if let Some(DetailView::Session { detail, has_ended, .. }) = &mut self.detail_view
                    && detail.session.id == id
                {
                    *has_ended = new_detail.is_none();
                    if let Some(new_detail) = new_detail {
                        *detail = new_detail;
                    }
                }
            }
            DaemonPollUpdate::PastTurn(topic, new_messages) => {
                if self.get_topic() == Some(topic)
                    && let Some(DetailView::PastTurn { messages, .. }) = &mut self.detail_view
                {
                    *messages = new_messages;
                }
            }
            DaemonPollUpdate::Turns(turns) => self.set_past_turns(turns),
            DaemonPollUpdate::Log(log) => self.log = log,
            DaemonPollUpdate::Message(message) => self.message = Some(message),
            DaemonPollUpdate::ConnectionError(error) => self.connection_error = Some(error),
        }
    }

    /// Selects `tab`, closes the detail view, and clears the filter.
    pub fn switch_tab(&mut self, tab: ViewTab) {
        self.tab = tab;
        self.detail_view = None;
        self.filter.clear();
        self.reset_position();
    }

    /// Moves to the first row of the tab, or to the end of the log.
    pub fn reset_position(&mut self) {
        self.cursor = ListCursor::default();
        self.selected_session_id = None;
        self.scroll = match self.tab {
            ViewTab::Log => TextScrollState::new_following(),
            _ => TextScrollState::default(),
        };
    }

    /// Scrolls the text or moves the list cursor, whichever the current screen has.
    pub fn apply_movement(&mut self, movement: ScrollCommand) {
        if self.detail_view.is_some() || matches!(self.tab, ViewTab::Log | ViewTab::Warnings) {
            self.scroll.apply_movement(movement);
        } else {
            self.move_cursor(movement);
        }
    }

    /// Opens the selected session or past turn. The poller fills in its content.
    pub fn open_detail_view(&mut self) {
        if let Some(session) = self.get_selected_session().cloned() {
            let detail = Box::new(SessionDetail { session, ..SessionDetail::default() });
            self.detail_view =
                Some(DetailView::Session { detail, has_ended: false, shows_waterfalls: false });
            self.scroll = TextScrollState::new_following();
        } else if self.tab == ViewTab::Turns
            && let Some(&turn) = self.filter_past_turns().get(self.cursor.row)
        {
            let turn = Box::new(turn.clone());
            self.detail_view = Some(DetailView::PastTurn { turn, messages: Vec::new() });
            self.scroll = TextScrollState::default();
        }
    }

    /// Returns the live session that a command would apply to.
    pub fn get_selected_session(&self) -> Option<&SessionSnapshot> {
        // Keys can arrive before the snapshot for a new filter or order, and must not select a row
        // of the previous one.
        let is_snapshot_current = self.snapshot_selection.filter == self.filter
            && self.snapshot_selection.sort == self.sort;
        match &self.detail_view {
            Some(DetailView::Session { detail, has_ended: false, .. }) => Some(&detail.session),
            None if self.tab == ViewTab::Sessions && is_snapshot_current => {
                self.get_sessions().get(self.cursor.row)
            }
            _ => None,
        }
    }

    pub fn filter_servers(&self) -> Vec<McpServerSnapshot> {
        let mut servers = match &self.snapshot {
            Some(snapshot) => snapshot.mcp_servers.clone(),
            None => Vec::new(),
        };
        servers
            .retain(|server| self.matches_filter(&[&server.name, &server.state, &server.command]));
        servers
    }

    pub fn filter_models(&self) -> Vec<ModelSnapshot> {
        let mut models = match &self.snapshot {
            Some(snapshot) => snapshot.models.clone(),
            None => Vec::new(),
        };
        models.retain(|model| self.matches_filter(&[&model.name, &model.provider]));
        models
    }

    pub fn filter_past_turns(&self) -> Vec<&StoredTurn> {
        self.turns
            .iter()
            .filter(|turn| self.matches_filter(&[&turn.label, &turn.prompt, &turn.session]))
            .collect()
    }

    /// Returns whether each word of the filter occurs in one of `fields`, ignoring case.
    ///
    /// It is not used for sessions, which the daemon filters.
    pub fn matches_filter(&self, fields: &[&str]) -> bool {
        let has_word = |word: &str| fields.iter().any(|field| field.to_lowercase().contains(word));
        self.filter.to_lowercase().split_whitespace().all(has_word)
    }

    fn get_sessions(&self) -> &[SessionSnapshot] {
        self.snapshot.as_ref().map_or(&[], |snapshot| &snapshot.sessions)
    }

    fn get_topic(&self) -> Option<SubscriptionTopic> {
        match (&self.detail_view, self.tab) {
            (Some(DetailView::Session { detail, .. }), _) => {
                Some(SubscriptionTopic::Session(detail.session.id.clone()))
            }
            (Some(DetailView::PastTurn { turn, .. }), _) => Some(SubscriptionTopic::PastTurn {
                session_id: turn.session.clone(),
                first_message: turn.first_message,
            }),
            (None, ViewTab::Turns) => Some(SubscriptionTopic::Turns),
            (None, ViewTab::Log) => Some(SubscriptionTopic::Log),
            (None, _) => None,
        }
    }

    /// Stores `snapshot`, and moves the cursor to the selected session's new row.
    fn set_snapshot(&mut self, selection: SnapshotSelection, snapshot: StatusSnapshot) {
        self.connection_error = None;
        self.snapshot_selection = selection;
        self.snapshot = Some(snapshot);
        let selected_id = self.selected_session_id.as_ref();
        match self.get_sessions().iter().position(|session| Some(&session.id) == selected_id) {
            Some(row) => self.cursor.row = row,
            None => self.move_cursor(ScrollCommand::Lines(0)),
        }
    }

    /// Stores `turns`, and keeps the cursor on its turn when new ones are inserted above it.
    fn set_past_turns(&mut self, turns: Vec<StoredTurn>) {
        let get_key = |turn: &&StoredTurn| (turn.session.clone(), turn.number);
        let selected_key = self.filter_past_turns().get(self.cursor.row).map(get_key);
        self.turns = turns;
        if self.tab == ViewTab::Turns
            && self.cursor.row > 0
            && let Some(row) =
                self.filter_past_turns().iter().position(|turn| Some(get_key(turn)) == selected_key)
        {
            self.cursor.row = row;
        }
    }

    fn move_cursor(&mut self, movement: ScrollCommand) {
        let row_count = match self.tab {
            ViewTab::Sessions => self.snapshot.as_ref().map_or(0, |snapshot| snapshot.matched),
            ViewTab::Servers => self.filter_servers().len(),
            ViewTab::Models => self.filter_models().len(),
            ViewTab::Turns => self.filter_past_turns().len(),
            ViewTab::Log | ViewTab::Warnings => 0,
        };
        self.cursor.apply_movement(movement, row_count);
        // On the first row the cursor follows no session, so that one that needs attention is
        // visible when it is sorted to the top.
        self.selected_session_id = if self.tab == ViewTab::Sessions && self.cursor.row > 0 {
            self.get_sessions().get(self.cursor.row).map(|session| session.id.clone())
        } else {
            None
        };
    }
}
