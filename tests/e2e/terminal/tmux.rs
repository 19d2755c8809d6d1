//! A terminal for tests, provided by a private tmux server.

use std::process::Command;
use std::time::Instant;

use baleen_testkit::{CommandOutput, TestEnv, WAIT_TIMEOUT, programs, wait_until};

/// A tmux server with one pane. Dropping it kills the server.
pub struct TmuxTerminal {
    env: TestEnv,
}

impl TmuxTerminal {
    /// Runs the shell `script` in an 80x24 pane, with the tested `baleen` first on `PATH`.
    ///
    /// When it exits, the pane shows `exit=CODE`, and `restored` if the terminal's settings are
    /// unchanged.
    pub fn run_script(env: &TestEnv, script: &str) -> Self {
        let script = format!(
            r#"trap : INT; before=$(stty -g); PATH="$0:$PATH"; {script}
            echo "exit=$? $([ "$before" = "$(stty -g)" ] && echo restored)"; read -r _"#
        );
        let tmux = Self { env: env.clone() };
        let mut command = tmux.build_command();
        command.args(["new-session", "-d", "-x", "80", "-y", "24", "sh", "-c", &script]);
        command.arg(programs::get_binary_path("baleen").parent().unwrap());
        CommandOutput::run_command(&mut command).expect_success();
        tmux
    }

    /// Sends `keys`, each of which is a tmux key name or literal text.
    pub fn send_keys(&self, keys: &[&str]) {
        self.run_command(&[&["send-keys"], keys].concat());
    }

    pub fn capture_screen(&self) -> String {
        self.run_command(&["capture-pane", "-p"])
    }

    /// Waits until `text` is on the screen, and returns the screen.
    #[track_caller]
    pub fn wait_for_text(&self, text: &str) -> String {
        self.wait_for_screen(text, |screen| screen.contains(text))
    }

    /// Waits until `text` is not on the screen, and returns the screen.
    #[track_caller]
    pub fn wait_for_text_removal(&self, text: &str) -> String {
        self.wait_for_screen(&format!("{text} to disappear"), |screen| !screen.contains(text))
    }

    /// Waits until the terminal's echo flag is off.
    #[track_caller]
    pub fn wait_for_echo_off(&self) {
        let tty = self.run_command(&["display-message", "-p", "#{pane_tty}"]);
        wait_until("the echo to be turned off", || {
            let mut stty = self.env.build_command("sh");
            CommandOutput::run_command(stty.args(["-c", "stty -a <\"$0\"", tty.trim()]))
                .expect_success()
                .contains("-echo ")
        });
    }

    /// Runs the tmux command `arguments`, and returns its stdout.
    #[track_caller]
    pub fn run_command(&self, arguments: &[&str]) -> String {
        CommandOutput::run_command(self.build_command().args(arguments)).expect_success()
    }

    /// Waits until the screen satisfies `condition`, and returns it.
    #[track_caller]
    pub fn wait_for_screen(&self, description: &str, condition: impl Fn(&str) -> bool) -> String {
        let started_at = Instant::now();
        let mut screen = String::new();
        // The wait ends before `wait_until` times out, so that the panic message includes the screen.
        wait_until(description, || {
            screen = self.capture_screen();
            condition(&screen) || started_at.elapsed() > *WAIT_TIMEOUT * 9 / 10
        });
        assert!(
            condition(&screen),
            "timed out waiting for {description} on this screen:\n{screen}"
        );
        screen
    }

    fn build_command(&self) -> Command {
        let mut command = self.env.build_command(programs::find_system_program(&["tmux"]));
        command.args(["-u", "-f", "/dev/null", "-S"]).arg(self.env.get_root().join("tmux.sock"));
        command
    }
}

impl Drop for TmuxTerminal {
    fn drop(&mut self) {
        CommandOutput::run_command(self.build_command().arg("kill-server"));
    }
}
