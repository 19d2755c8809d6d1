//! The ACP messages of a turn, with Baleen's extensions to the schema.

use agent_client_protocol_schema::v1 as acp;
use baleen_proto::client::AcpRequest;
use serde::{Deserialize, Serialize};

use super::error::AcpRunError;

/// The `_meta` key that marks an agent message chunk as a notice from Baleen, not model output.
const NOTICE_META_KEY: &str = "baleen/notice";

/// The prefix that identifies a notice to the users of clients that ignore `_meta`.
const NOTICE_PREFIX: &str = "[baleen] ";

/// A `session/prompt` request whose response is decoded for every profile's dialect.
#[derive(Serialize)]
#[serde(transparent)]
pub struct PromptRequest(pub acp::PromptRequest);

impl AcpRequest for PromptRequest {
    const METHOD: &str = acp::AGENT_METHOD_NAMES.session_prompt;
    type Response = PromptResponse;
}

/// The result of `session/prompt`.
#[derive(Deserialize)]
#[serde(tag = "stopReason", rename_all = "snake_case")]
pub enum PromptResponse {
    /// A failed turn in the deepseek-agent-acp dialect. ACP has no such stop reason.
    Error { message: PromptErrorMessage },
    #[serde(untagged)]
    Standard(acp::PromptResponse),
}

/// The `message` field of a [`PromptResponse::Error`].
#[derive(Deserialize)]
pub struct PromptErrorMessage {
    content: String,
}

impl PromptResponse {
    pub fn into_stop_reason(self) -> Result<acp::StopReason, AcpRunError> {
        match self {
            Self::Standard(response) => Ok(response.stop_reason),
            Self::Error { message } => {
                Err(AcpRunError::ErrorStopReason { message: message.content })
            }
        }
    }
}

/// Returns the text of the notice in `chunk`, or `None` if `chunk` is model output.
pub fn get_notice(chunk: &acp::ContentChunk) -> Option<&str> {
    let is_notice = chunk.meta.as_ref()?.get(NOTICE_META_KEY)? == true;
    is_notice.then(|| get_chunk_text(chunk).trim().trim_start_matches(NOTICE_PREFIX))
}

/// Returns the text of `chunk`, which is empty for other types of content.
pub fn get_chunk_text(chunk: &acp::ContentChunk) -> &str {
    match &chunk.content {
        acp::ContentBlock::Text(content) => &content.text,
        _ => "",
    }
}
