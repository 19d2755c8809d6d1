//! A daemon that was stopped for longer than the request timeout reads its buffered input first.

use std::thread;
use std::time::Duration;

use baleen_testkit::process::{self, Signal};
use baleen_testkit::{ReplyGate, TestEnv, reply_text};

const REQUEST_TIMEOUT: Duration = Duration::from_secs(3);

#[test]
fn a_response_that_arrives_during_sigstop_does_not_time_out() {
    let env = TestEnv::new()
        .with_env("DEEPSEEK_REQUEST_TIMEOUT_MS", REQUEST_TIMEOUT.as_millis().to_string())
        .with_env("DEEPSEEK_MAX_RETRIES", "0");
    let gate = ReplyGate::new();
    let replies = [
        reply_text("ab").with_header_gate(&gate),
        reply_text("a").wait_at_gate(&gate).add_text("b"),
    ];
    env.model.set_responder({
        move |request| replies[usize::from(request.get_last_prompt() == "In the body.")].clone()
    });
    let client = env.build_client().start_client();
    let daemon = env.wait_for_daemon_pid();
    let [before_headers, in_body] = [client.create_session(), client.create_session()];
    let prompts =
        [before_headers.start_prompt("Before the headers."), in_body.start_prompt("In the body.")];
    env.model.wait_for_request(1);
    in_body.wait_for_text("a");

    process::send_signal(daemon, Signal::STOP);
    gate.release_replies();
    thread::sleep(REQUEST_TIMEOUT + Duration::from_millis(200));
    process::send_signal(daemon, Signal::CONT);

    for prompt in prompts {
        let turn = prompt.wait_for_completion();
        assert_eq!((turn.get_stop_reason(), turn.get_text().as_str()), ("end_turn", "ab"));
    }
}
