//! The cost of HTTPS with HTTP/2, which DeepSeek uses. nginx terminates TLS in front of the mock.

use std::fs;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::scaling::ScalingRecorder;
use super::scenario::BenchmarkScenario;
use super::stream::measure_default_stream_cpu;
use super::turn::measure_turn_overheads;
use crate::benchmark_run::BenchmarkRun;
use crate::mock::ScriptStep;
use crate::processes;
use crate::report::{FIRST, ReportRow, SECOND};
use crate::util::{time_command, wait_until};

pub const SCENARIOS: &[BenchmarkScenario] =
    &[BenchmarkScenario::new("http2", "tokens and turns over TLS and HTTP/2", measure_http2)];

/// The arguments that create a self-signed certificate for the loopback address.
const OPENSSL_ARGUMENTS: &str = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes \
    -keyout key.pem -out certificate.pem -subj /CN=benchmark \
    -addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=critical,CA:FALSE";

/// Debian installs nginx outside an unprivileged user's `PATH`.
const DEBIAN_NGINX_PATH: &str = "/usr/sbin/nginx";

const NGINX_START_TIMEOUT: Duration = Duration::from_secs(10);

fn measure_http2(run: &BenchmarkRun) -> Result<()> {
    let mut https_command = start_tls_proxy(run)?;
    let mut http_command = run.build_agent_command()?;
    let cpu_row = ReportRow::new_pair("CPU per token, over HTTP and over HTTPS with HTTP/2, µs");
    let turn_row = ReportRow::new_pair("a turn over HTTP and over HTTPS, including nginx, ms");
    for (column, command) in [(FIRST, &mut http_command), (SECOND, &mut https_command)] {
        let mut clients = run.start_clients(4, command)?;
        let mut agent_processes = processes::list_descendants();
        agent_processes.retain(|process| process.name != "nginx");
        let cpu_per_token = measure_default_stream_cpu(run, &agent_processes, &mut clients)?;
        run.record_value_in_column(&cpu_row, column, cpu_per_token);
        for overhead in measure_turn_overheads(run, &mut clients[0], run.scale_size(100))? {
            run.record_value_in_column(&turn_row, column, overhead);
        }
    }

    let mut recorder = ScalingRecorder::new(run)?;
    let title = format!("HTTP/2, a turn with {} kB of history", run.scale_size(200));
    recorder.measure_sizes(&title, 200_000, |byte_count| {
        let mut client = run.start_client_with_command(&mut https_command, &[])?;
        run.extend_history(&mut client, byte_count)?;
        let step = ScriptStep::stream_tokens(1);
        Ok(move || Ok(run.run_turn(&mut client, [step])?.get_agent_overhead()))
    })?;
    let title = format!("HTTP/2, a response of {} tokens", run.scale_size(2000));
    recorder.measure_sizes(&title, 2000, |token_count| {
        let mut client = run.start_client_with_command(&mut https_command, &[])?;
        let step = ScriptStep::stream_tokens(token_count);
        Ok(move || Ok(run.run_turn(&mut client, [step])?.get_agent_overhead()))
    })?;

    let log = fs::read_to_string(run.get_home().join("protocols.log"))?;
    ensure!(log.contains("HTTP/2") && !log.contains("HTTP/1"), "not every request used HTTP/2");
    Ok(())
}

/// Starts nginx, and returns an agent command whose model requests go through it.
fn start_tls_proxy(run: &BenchmarkRun) -> Result<Command> {
    let home = run.get_home();
    let mut openssl = run.build_command("openssl")?;
    time_command(openssl.current_dir(&home).args(OPENSSL_ARGUMENTS.split_whitespace()))?;

    let address = TcpListener::bind("127.0.0.1:0")?.local_addr()?;
    let mock_address = run.env.mock.origin.trim_start_matches("http://");
    fs::write(home.join("nginx.conf"), format_nginx_config(address, mock_address))?;
    let program = if fs::exists(DEBIAN_NGINX_PATH)? { DEBIAN_NGINX_PATH } else { "nginx" };
    let mut nginx = run.build_command(program)?;
    nginx.args(["-e", "stderr", "-c", "nginx.conf", "-p"]).arg(&home);
    nginx.spawn().context("cannot run nginx")?;
    let is_listening = wait_until(NGINX_START_TIMEOUT, || Ok(TcpStream::connect(address).is_ok()))?;
    ensure!(is_listening, "nginx did not listen on {address} within {NGINX_START_TIMEOUT:?}");

    let mut command = run.build_agent_command()?;
    command.env("DEEPSEEK_BASE_URL", format!("https://{address}/v1"));
    command.env("SSL_CERT_FILE", home.join("certificate.pem"));
    Ok(command)
}

fn format_nginx_config(listen_address: SocketAddr, mock_address: &str) -> String {
    // Request buffering is off, because it can delay the end of a request to the mock by 40 ms.
    format!(
        "daemon off; master_process off; pid nginx.pid; events {{}}
        http {{
            log_format protocol $server_protocol; access_log protocols.log protocol;
            client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp;
            uwsgi_temp_path temp; scgi_temp_path temp;
            client_max_body_size 0; keepalive_requests 1000000;
            upstream mock {{ server {mock_address}; keepalive 16; }}
            server {{
                listen {listen_address} ssl http2;
                ssl_protocols TLSv1.3; ssl_certificate certificate.pem; ssl_certificate_key key.pem;
                location / {{
                    proxy_pass http://mock; proxy_http_version 1.1; proxy_set_header Connection '';
                    proxy_buffering off; proxy_request_buffering off;
                }}
            }}
        }}"
    )
}
