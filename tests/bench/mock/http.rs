//! A minimal blocking HTTP/1.1 server connection.
//!
//! The mock uses no HTTP library, because it must control exactly when bytes are written.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use anyhow::{Context, Result, ensure};

pub const EVENT_STREAM_HEAD: &str =
    "HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n";
pub const LAST_CHUNK: &str = "0\r\n\r\n";

/// A keep-alive connection, with the body of its last request.
pub struct HttpConnection {
    stream: BufReader<TcpStream>,
    /// The buffer for bodies. It never shrinks, so repeated large requests cause no page faults.
    buffer: Vec<u8>,
    body_length: usize,
}

/// Encodes `text` as one chunk of the chunked transfer coding.
pub fn encode_chunk(text: &str) -> String {
    format!("{:x}\r\n{text}\r\n", text.len())
}

impl HttpConnection {
    pub fn new(stream: TcpStream) -> Result<Self> {
        stream.set_nodelay(true)?;
        Ok(Self { stream: BufReader::new(stream), buffer: Vec::new(), body_length: 0 })
    }

    /// Reads a complete request and returns its path, or `None` if the client has disconnected.
    pub fn read_request(&mut self) -> Result<Option<String>> {
        let mut lines = self.stream.by_ref().lines();
        let Some(request_line) = lines.next().transpose()? else { return Ok(None) };
        self.body_length = 0;
        while let Some((name, value)) = lines.next().context("truncated headers")??.split_once(':')
        {
            ensure!(
                !name.eq_ignore_ascii_case("transfer-encoding"),
                "chunked requests are unsupported"
            );
            if name.eq_ignore_ascii_case("content-length") {
                self.body_length = value.trim().parse()?;
            }
        }
        self.buffer.resize(self.buffer.len().max(self.body_length), 0);
        self.stream.read_exact(&mut self.buffer[..self.body_length])?;
        Ok(request_line.split(' ').nth(1).map(String::from))
    }

    pub fn get_body(&self) -> &[u8] {
        &self.buffer[..self.body_length]
    }

    pub fn write_text(&mut self, text: &str) -> Result<()> {
        Ok(self.stream.get_mut().write_all(text.as_bytes())?)
    }

    pub fn write_bad_request(&mut self, message: &str) -> Result<()> {
        self.write_response("400 Bad Request", "text/plain", message)
    }

    pub fn write_response(&mut self, status: &str, media_type: &str, body: &str) -> Result<()> {
        let length = body.len();
        self.write_text(&format!(
            "HTTP/1.1 {status}\r\ncontent-type: {media_type}\r\ncontent-length: {length}\r\n\r\n{body}"
        ))
    }
}
