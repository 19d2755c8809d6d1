//! Polls the daemon on a background thread, so that a slow daemon does not delay key handling.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::time::{Duration, Instant};
use std::{io, iter, thread};

use baleen_proto::connect::{DaemonConnectError, DaemonStartPolicy};
use baleen_proto::control::{ControlClient, ControlClientError, ControlRequest};
use baleen_proto::home::BaleenHome;
use baleen_proto::snapshot::LiveQuery;
use baleen_proto::stored::{StoreQuery, TranscriptMessage};
use tokio::sync::watch;

use super::messages::{
    DaemonPollUpdate, FooterStatusMessage, OperatorSessionCommand, SubscriptionTopic,
    ViewSubscription,
};

/// The minimum delay between two polls, and the delay between two connection attempts.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

/// The delay after a poll, as a multiple of its duration. It bounds the fraction of the daemon's
/// time that large snapshots take.
const POLL_DELAY_FACTOR: u32 = 10;

/// The time without an update after which the displayed data is marked as stale.
const UPDATE_TIMEOUT: Duration = Duration::from_secs(5);

const COMMAND_QUEUE_CAPACITY: usize = 16;
const UPDATE_QUEUE_CAPACITY: usize = 2;
const MAX_LOG_LINES: usize = 1000;
const MAX_PAST_TURNS: u32 = 200;

#[derive(Debug, thiserror::Error)]
pub enum DaemonPollerError {
    #[error("cannot queue the command while the daemon is busy; try again")]
    QueueFull,
    #[error("the live view's poller thread has exited")]
    ThreadExited,
}

/// The event loop's handle to the poller thread, which exits when the handle is dropped.
pub struct DaemonPollerHandle {
    subscription: watch::Sender<ViewSubscription>,
    /// `None` wakes the thread without a command.
    commands: SyncSender<Option<OperatorSessionCommand>>,
    updates: tokio::sync::mpsc::Receiver<DaemonPollUpdate>,
}

impl DaemonPollerHandle {
    pub fn spawn_poller(home: BaleenHome, subscription: ViewSubscription) -> io::Result<Self> {
        let (subscription_sender, subscription_receiver) = watch::channel(subscription);
        let (command_sender, command_receiver) = mpsc::sync_channel(COMMAND_QUEUE_CAPACITY);
        let (update_sender, update_receiver) = tokio::sync::mpsc::channel(UPDATE_QUEUE_CAPACITY);
        let poller = DaemonPoller {
            subscription: subscription_receiver,
            commands: command_receiver,
            updates: update_sender,
        };
        thread::Builder::new()
            .name("poller".into())
            .spawn(move || poller.run_reconnect_loop(&home))?;
        Ok(Self {
            subscription: subscription_sender,
            commands: command_sender,
            updates: update_receiver,
        })
    }

    /// Replaces the subscription, and triggers an immediate poll if it has changed.
    pub fn set_subscription(&self, subscription: ViewSubscription) {
        if *self.subscription.borrow() != subscription {
            self.subscription.send_replace(subscription);
            // If the queue is full, its contents wake the thread.
            let _ = self.commands.try_send(None);
        }
    }

    /// Queues `command`. Its result arrives as a [`DaemonPollUpdate::ConversationMessage`].
    pub fn send_command(&self, command: OperatorSessionCommand) -> Result<(), DaemonPollerError> {
        self.commands.try_send(Some(command)).map_err(|_| DaemonPollerError::QueueFull)
    }

    /// Waits for the next update, which is a connection error after [`UPDATE_TIMEOUT`].
    pub async fn receive_update(&mut self) -> Result<DaemonPollUpdate, DaemonPollerError> {
        loop {
            match tokio::time::timeout(UPDATE_TIMEOUT, self.updates.recv()).await {
                Ok(update) => return update.ok_or(DaemonPollerError::ThreadExited),
                Err(_) if self.subscription.borrow().is_paused => {}
                Err(_) => {
                    let message = format!("the daemon has not responded for {UPDATE_TIMEOUT:?}");
                    return Ok(DaemonPollUpdate::ConnectionError(message));
                }
            }
        }
    }
}

/// The state of the poller thread.
struct DaemonPoller {
    subscription: watch::Receiver<ViewSubscription>,
    commands: Receiver<Option<OperatorSessionCommand>>,
    updates: tokio::sync::mpsc::Sender<DaemonPollUpdate>,
}

impl DaemonPoller {
    /// Polls the daemon, and reconnects after each error, until the handle is dropped.
    fn run_reconnect_loop(self, home: &BaleenHome) {
        let mut start_policy = DaemonStartPolicy::IfNeeded;
        while !self.updates.is_closed() {
            match ControlClient::connect_shared_daemon(home, start_policy) {
                Ok(control) => {
                    if let Err(error) = self.poll_daemon(control) {
                        self.send_update(DaemonPollUpdate::ConnectionError(error.to_string()));
                    }
                }
                // These go to the footer, where the next attempt's error does not replace them.
                Err(
                    error @ (DaemonConnectError::StartFailed { .. }
                    | DaemonConnectError::Confined(_)
                    | DaemonConnectError::ServiceFailed(_)),
                ) => self.send_error_message(error.to_string()),
                Err(error) => {
                    self.send_update(DaemonPollUpdate::ConnectionError(error.to_string()))
                }
            }
            // Only the first attempt starts a daemon, so an open view does not undo `baleen stop`.
            start_policy = DaemonStartPolicy::Never;
            if let Ok(Some(_)) = self.commands.recv_timeout(POLL_INTERVAL) {
                self.send_error_message("cannot send the command: no daemon is connected".into());
            }
        }
    }

    /// Polls and executes commands until the connection fails or the handle is dropped.
    fn poll_daemon(&self, mut control: ControlClient) -> Result<(), ControlClientError> {
        let mut previous_subscription = None;
        loop {
            let started_at = Instant::now();
            let subscription = self.subscription.borrow().clone();
            self.fetch_updates(&mut control, &subscription, previous_subscription.as_ref())?;
            previous_subscription = Some(subscription);

            let delay = started_at.elapsed() * POLL_DELAY_FACTOR;
            match self.commands.recv_timeout(delay.clamp(POLL_INTERVAL, UPDATE_TIMEOUT / 2)) {
                Ok(first) => {
                    for command in iter::once(first).chain(self.commands.try_iter()).flatten() {
                        self.forward_result(execute_command(&mut control, command))?;
                    }
                }
                Err(RecvTimeoutError::Timeout) => {}
                Err(RecvTimeoutError::Disconnected) => return Ok(()),
            }
        }
    }

    /// Fetches the data of `subscription`. While it is paused, only what differs from `previous`.
    fn fetch_updates(
        &self,
        control: &mut ControlClient,
        subscription: &ViewSubscription,
        previous: Option<&ViewSubscription>,
    ) -> Result<(), ControlClientError> {
        let ViewSubscription { selection, topic, is_paused } = subscription;
        let is_new_topic = previous.is_none_or(|previous| previous.topic != *topic);
        let is_immutable = matches!(topic, Some(SubscriptionTopic::PastTurn { .. }));
        if let Some(topic) = topic
            && (is_new_topic || !(*is_paused || is_immutable))
        {
            self.forward_result(fetch_topic(control, topic))?;
        }
        let is_new_selection = previous.is_none_or(|previous| previous.selection != *selection);
        if is_new_selection || !is_paused {
            let request = ControlRequest::Live(LiveQuery::Status(selection.clone()));
            let to_update = |snapshot| DaemonPollUpdate::Snapshot(selection.clone(), snapshot);
            self.forward_result(control.send_request(&request).map(to_update))?;
        }
        Ok(())
    }

    /// Sends the update or the daemon's rejection in `result`, and returns any other error.
    fn forward_result(
        &self,
        result: Result<DaemonPollUpdate, ControlClientError>,
    ) -> Result<(), ControlClientError> {
        match result {
            Ok(update) => self.send_update(update),
            Err(ControlClientError::Rejected(reason)) => self.send_error_message(reason),
            Err(error) => return Err(error),
        }
        Ok(())
    }

    fn send_error_message(&self, message: String) {
        self.send_update(DaemonPollUpdate::Message(FooterStatusMessage::Error(message)));
    }

    fn send_update(&self, update: DaemonPollUpdate) {
        // This fails only after the handle is dropped, which both loops detect.
        let _ = self.updates.blocking_send(update);
    }
}

fn fetch_topic(
    control: &mut ControlClient,
    topic: &SubscriptionTopic,
) -> Result<DaemonPollUpdate, ControlClientError> {
    Ok(match topic {
        SubscriptionTopic::Session(id) => {
            let request = ControlRequest::Live(LiveQuery::Session { id: id.clone() });
            DaemonPollUpdate::Session(id.clone(), control.send_request(&request)?)
        }
        SubscriptionTopic::PastTurn { session_id, first_message } => {
            let messages = fetch_turn_messages(control, session_id, *first_message)?;
            DaemonPollUpdate::PastTurn(topic.clone(), messages)
        }
        SubscriptionTopic::Turns => {
            let request = ControlRequest::Stored(StoreQuery::Turns { limit: MAX_PAST_TURNS });
            DaemonPollUpdate::Turns(control.send_request(&request)?)
        }
        SubscriptionTopic::Log => {
            let request = ControlRequest::Live(LiveQuery::Log { lines: MAX_LOG_LINES });
            DaemonPollUpdate::Log(control.send_request(&request)?)
        }
    })
}

/// Fetches the messages of the turn that starts at the message number `first_message`.
fn fetch_turn_messages(
    control: &mut ControlClient,
    session_id: &str,
    first_message: u64,
) -> Result<Vec<TranscriptMessage>, ControlClientError> {
    let get_turn_number = |message: &TranscriptMessage| message.turn;
    let is_single_turn = |messages: &[TranscriptMessage]| {
        messages.first().map(get_turn_number) == messages.last().map(get_turn_number)
    };
    let mut messages =
        control.fetch_transcript(session_id, first_message, is_single_turn)?.messages;
    let turn_number = messages.first().map(get_turn_number);
    messages.retain(|message| Some(message.turn) == turn_number);
    Ok(messages)
}

fn execute_command(
    control: &mut ControlClient,
    command: OperatorSessionCommand,
) -> Result<DaemonPollUpdate, ControlClientError> {
    let message = match command {
        OperatorSessionCommand::Cancel { session_id } => {
            match control.send_request::<u64>(&ControlRequest::Cancel { target: session_id })? {
                0 => "No turn was running.",
                _ => "Cancelled the turn.",
            }
        }
        OperatorSessionCommand::Steer { session_id, text } => {
            control.send_request::<()>(&ControlRequest::Steer { session: session_id, text })?;
            "The model receives the message with its next step."
        }
        OperatorSessionCommand::Close { session_id } => {
            control.send_request::<()>(&ControlRequest::Close { session: session_id })?;
            "Closed the session."
        }
    };
    Ok(DaemonPollUpdate::Message(FooterStatusMessage::Success(message.into())))
}
