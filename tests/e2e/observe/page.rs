//! An HTTP client for the status page that sends only the headers that the test specifies.

use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpStream;

use baleen_testkit::{TestEnv, Value, WAIT_TIMEOUT};

pub struct StatusPageClient {
    pub url: String,
    pub port: u16,
    pub token: String,
}

#[derive(Debug)]
pub struct StatusPageResponse {
    pub status: u16,
    /// The status line and the headers.
    pub head: String,
    pub body: String,
}

impl StatusPageClient {
    /// Creates a client for the page of the daemon of `env`, and starts that daemon if necessary.
    #[track_caller]
    pub fn from_env(env: &TestEnv) -> Self {
        let url = env.run_baleen(&["web", "--print"]).expect_success().trim().to_owned();
        let rest = url.strip_prefix("http://127.0.0.1:").unwrap();
        let (port, token) = rest.split_once("/?token=").unwrap();
        Self { port: port.parse().unwrap(), token: token.into(), url }
    }

    pub fn format_host_header(&self) -> String {
        format!("Host: 127.0.0.1:{}", self.port)
    }

    pub fn format_bearer_header(&self) -> String {
        format!("Authorization: Bearer {}", self.token)
    }

    pub fn send_get_request(&self, target: &str) -> StatusPageResponse {
        self.send_request(
            &format!("GET {target}"),
            &[&self.format_host_header(), &self.format_bearer_header()],
        )
    }

    #[track_caller]
    pub fn get_json(&self, target: &str) -> Value {
        let response = self.send_get_request(target);
        assert!(response.head.contains("content-type: application/json"), "{response:?}");
        response.body.parse().unwrap()
    }

    /// Sends `request`, which is a method and a target, with exactly `headers`.
    pub fn send_request(&self, request: &str, headers: &[&str]) -> StatusPageResponse {
        let text = io::read_to_string(self.open_stream(request, headers)).unwrap();
        let (head, body) = text.split_once("\r\n\r\n").unwrap();
        let status = head.split(' ').nth(1).unwrap().parse().unwrap();
        StatusPageResponse { status, head: head.into(), body: body.into() }
    }

    /// Opens `/api/events` with `query`, and iterates over the name and data of each event.
    pub fn stream_events(&self, query: &str) -> impl Iterator<Item = (String, Value)> + use<> {
        let stream = self.open_stream(
            &format!("GET /api/events?{query}"),
            &[&self.format_host_header(), &self.format_bearer_header()],
        );
        let mut lines = BufReader::new(stream).lines().map(Result::unwrap);
        std::iter::from_fn(move || {
            let mut read_field =
                |name| lines.find_map(|line| line.strip_prefix(name).map(String::from));
            Some((read_field("event: ")?, read_field("data: ")?.parse().unwrap()))
        })
    }

    /// Sends `request` as HTTP/1.0, whose response body is not chunked and ends with the connection.
    fn open_stream(&self, request: &str, headers: &[&str]) -> TcpStream {
        let mut stream = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
        stream.set_read_timeout(Some(*WAIT_TIMEOUT)).unwrap();
        let lines = [&[&*format!("{request} HTTP/1.0")], headers, &["", ""]].concat().join("\r\n");
        stream.write_all(lines.as_bytes()).unwrap();
        stream
    }
}
