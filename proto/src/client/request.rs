//! Associates each ACP request type with its method name and its response type.

use agent_client_protocol_schema::v1::{self as acp, AGENT_METHOD_NAMES};
use serde::Serialize;
use serde::de::DeserializeOwned;

/// The params of an ACP method that a client can call.
pub trait AcpRequest: Serialize {
    const METHOD: &str;
    type Response: DeserializeOwned + Send + 'static;
}

macro_rules! impl_acp_requests {
    ($($method:ident: $request:ident => $response:ident,)*) => {$(
        impl AcpRequest for acp::$request {
            const METHOD: &str = AGENT_METHOD_NAMES.$method;
            type Response = acp::$response;
        }
    )*};
}

impl_acp_requests! {
    initialize: InitializeRequest => InitializeResponse,
    session_new: NewSessionRequest => NewSessionResponse,
    session_list: ListSessionsRequest => ListSessionsResponse,
    session_resume: ResumeSessionRequest => ResumeSessionResponse,
    session_set_mode: SetSessionModeRequest => SetSessionModeResponse,
    session_set_config_option: SetSessionConfigOptionRequest => SetSessionConfigOptionResponse,
    session_prompt: PromptRequest => PromptResponse,
}
