//! Removes keys from the shim's environment on Windows, where other processes can read it.

use std::env;

use baleen_proto::connect::confinement::SHARE_SANDBOX;

/// The variables that the shim reads after it has built its hello.
const REQUIRED_VARIABLES: [&str; 3] = ["SystemRoot", SHARE_SANDBOX, "RUST_BACKTRACE"];

/// Removes every variable except [`REQUIRED_VARIABLES`], since `key_env` can name any.
pub fn remove_unused_variables() {
    for (name, _) in env::vars_os() {
        let is_required =
            REQUIRED_VARIABLES.iter().any(|required| name.eq_ignore_ascii_case(required));
        // Entries such as `=C:` hold a drive's working directory, and `remove_var` may reject them.
        let is_internal = name.as_encoded_bytes().starts_with(b"=");
        if !is_required && !is_internal {
            // SAFETY: changing the environment is thread-safe on Windows.
            unsafe { env::remove_var(name) };
        }
    }
}
