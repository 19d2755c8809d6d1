//! The page's port and token, which persist across restarts so that bookmarks and scrapers still work.

use std::io::{self, Read, Seek, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::sync::Mutex;

use baleen_proto::home::{self, BaleenHome};
use serde::{Deserialize, Serialize};

use super::error::StatusPageError;
use crate::util::sync::lock_mutex;

/// The contents of `page.json`. It does not implement `Debug`, because it holds the token.
#[derive(Serialize, Deserialize)]
pub struct StatusPageAddress {
    port: u16,
    token: String,
    /// A secret that can be exchanged for `token` once.
    #[serde(skip)]
    one_time_token: Mutex<Option<String>>,
}

impl StatusPageAddress {
    /// Listens on `configured_port`, or else on the previous port, or else on any free port.
    ///
    /// It blocks while it reads and updates `page.json`.
    pub fn bind_listener(
        home: &BaleenHome,
        configured_port: Option<u16>,
    ) -> Result<(TcpListener, Self), StatusPageError> {
        home::create_private_dir(home.get_state_dir())?;
        let mut file = home::open_private_file(&home.get_state_dir().join("page.json"))?;
        let mut json = Vec::new();
        file.read_to_end(&mut json)?;
        let previous = serde_json::from_slice::<Self>(&json).ok();

        let bind_port = |port| TcpListener::bind((Ipv4Addr::LOCALHOST, port));
        let listener = match configured_port {
            Some(port @ 1..) => {
                bind_port(port).map_err(|cause| StatusPageError::PortUnavailable { port, cause })?
            }
            _ => {
                let previous_port = previous.as_ref().map_or(0, |address| address.port);
                bind_port(previous_port).or_else(|_| bind_port(0))?
            }
        };
        listener.set_nonblocking(true)?;
        let port = listener.local_addr()?.port();
        // A new port needs a new token: an open page may have sent the previous token to whichever
        // process now listens on the previous port.
        if let Some(previous) = previous
            && previous.port == port
            && !previous.token.is_empty()
        {
            return Ok((listener, previous));
        }
        let address = Self { port, token: generate_token(), one_time_token: Mutex::default() };
        file.set_len(0)?;
        file.rewind()?;
        file.write_all(&serde_json::to_vec(&address).map_err(io::Error::from)?)?;
        Ok((listener, address))
    }

    /// Returns the page's URL, including the token.
    pub fn to_url(&self) -> String {
        format!("http://{}:{}/?token={}", Ipv4Addr::LOCALHOST, self.port, self.token)
    }

    pub fn is_valid_token(&self, token: &str) -> bool {
        is_equal_constant_time(&self.token, token)
    }

    /// Returns a URL that redirects to the page once, and invalidates any earlier such URL.
    pub fn issue_one_time_url(&self) -> String {
        let token = generate_token();
        let url = format!("http://{}:{}/enter/{token}", Ipv4Addr::LOCALHOST, self.port);
        *lock_mutex(&self.one_time_token) = Some(token);
        url
    }

    /// Consumes the one-time `token` and returns the page's URL, or `None` if `token` is invalid.
    pub fn redeem_one_time_token(&self, token: &str) -> Option<String> {
        lock_mutex(&self.one_time_token).take_if(|issued| is_equal_constant_time(issued, token))?;
        Some(self.to_url())
    }
}

fn generate_token() -> String {
    uuid::Uuid::new_v4().simple().to_string()
}

/// Compares two strings in a time that does not depend on the index of their first difference.
fn is_equal_constant_time(secret: &str, candidate: &str) -> bool {
    subtle::ConstantTimeEq::ct_eq(secret.as_bytes(), candidate.as_bytes()).into()
}
