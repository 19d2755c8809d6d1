//! The stdio transport: one message per line, each read through a [`Decoder`].

use std::io;

use rmcp::RoleClient;
use rmcp::model::{ClientJsonRpcMessage, ServerJsonRpcMessage};
use rmcp::transport::Transport;
use rmcp::transport::async_rw::AsyncRwTransport;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader, Empty, empty};
use tokio::process::{ChildStdin, ChildStdout};

use super::decoder::{ID_SEARCH_BYTES, McpDecodeError, McpMessageDecoder};
use crate::mcp::error::MAX_MESSAGE_BYTES;

/// rmcp's transport over the pipes of a child process.
pub struct McpStdioTransport {
    reader: BufReader<ChildStdout>,
    /// rmcp's transport, which is used only to write.
    writer: AsyncRwTransport<RoleClient, Empty, ChildStdin>,
    decoder: McpMessageDecoder,
    /// The part of the current line that has been read.
    line: Vec<u8>,
    /// Whether the middle of `line` was discarded because it exceeded [`MAX_MESSAGE`].
    is_oversized: bool,
}

impl McpStdioTransport {
    pub fn new(stdout: ChildStdout, stdin: ChildStdin) -> Self {
        Self {
            reader: BufReader::new(stdout),
            writer: AsyncRwTransport::new(empty(), stdin),
            decoder: McpMessageDecoder::default(),
            line: Vec::new(),
            is_oversized: false,
        }
    }

    /// Returns the next line, or `None` at the end of the stream. It is cancellation safe.
    async fn read_line(&mut self) -> Option<Vec<u8>> {
        while !self.line.ends_with(b"\n") {
            if self.line.len() > MAX_MESSAGE_BYTES {
                self.line.drain(ID_SEARCH_BYTES..self.line.len() - ID_SEARCH_BYTES);
                self.is_oversized = true;
            }
            let byte_limit = MAX_MESSAGE_BYTES + 1 - self.line.len();
            let mut reader = (&mut self.reader).take(byte_limit as u64);
            if reader.read_until(b'\n', &mut self.line).await.ok()? == 0 {
                return None;
            }
        }
        Some(std::mem::take(&mut self.line))
    }
}

impl Transport<RoleClient> for McpStdioTransport {
    type Error = io::Error;

    fn send(
        &mut self,
        message: ClientJsonRpcMessage,
    ) -> impl Future<Output = io::Result<()>> + Send + 'static {
        self.decoder.register_request(&message);
        self.writer.send(message)
    }

    async fn receive(&mut self) -> Option<ServerJsonRpcMessage> {
        loop {
            // One read can contain thousands of lines, and other servers share this thread.
            tokio::task::coop::consume_budget().await;
            let line = self.read_line().await?;
            let message = if std::mem::take(&mut self.is_oversized) {
                self.decoder.reject_message(&line, None, McpDecodeError::TooLarge)
            } else {
                self.decoder.decode_message(line, None)
            };
            if message.is_some() {
                return message;
            }
        }
    }

    async fn close(&mut self) -> io::Result<()> {
        self.writer.close().await
    }
}
