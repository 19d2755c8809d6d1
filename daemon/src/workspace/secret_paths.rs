//! Recognises the files and directories that usually contain credentials.

use std::ffi::OsStr;
use std::io::Read;
use std::path::Path;

use super::fs::open_file;

const SECRET_NAMES: [&str; 9] = [
    ".envrc",
    ".git-credentials",
    ".netrc",
    ".npmrc",
    ".pgpass",
    ".pypirc",
    "_netrc",
    "credentials.json",
    "credentials.toml",
];

const SECRET_SUFFIXES: [&str; 12] = [
    ".env",
    ".jks",
    ".key",
    ".keystore",
    ".p12",
    ".pem",
    ".pfx",
    ".ppk",
    "_dsa",
    "_ecdsa",
    "_ed25519",
    "_rsa",
];

/// The suffixes that mark a `.env.*` file as a sample without real values.
const SAMPLE_SUFFIXES: [&str; 4] = [".dist", ".example", ".sample", ".template"];

const SECRET_DIRECTORIES: [&str; 4] = [".aws", ".gnupg", ".kube", ".ssh"];

/// Whether a file called `name` usually contains keys or passwords. ASCII case is ignored.
pub fn is_secret_name(name: &OsStr) -> bool {
    let name = name.as_encoded_bytes();
    let has_suffix = |suffix: &&str| {
        name[name.len().saturating_sub(suffix.len())..].eq_ignore_ascii_case(suffix.as_bytes())
    };
    let is_env_variant =
        name.first_chunk::<5>().is_some_and(|prefix| prefix.eq_ignore_ascii_case(b".env."));
    SECRET_NAMES.iter().any(|secret_name| name.eq_ignore_ascii_case(secret_name.as_bytes()))
        || SECRET_SUFFIXES.iter().any(has_suffix)
        || (is_env_variant && !SAMPLE_SUFFIXES.iter().any(has_suffix))
}

/// Whether a directory called `name` usually contains keys. ASCII case is ignored.
pub fn is_secret_directory(name: &OsStr) -> bool {
    SECRET_DIRECTORIES.iter().any(|directory| name.eq_ignore_ascii_case(directory))
}

/// Whether the file at `path` starts with the PEM header of a private key. Blocks.
pub fn contains_private_key(path: &Path) -> bool {
    let mut header = [0; 48];
    open_file(path).and_then(|(mut file, _)| file.read(&mut header)).is_ok()
        && header.starts_with(b"-----BEGIN ")
        && memchr::memmem::find(&header, b"PRIVATE KEY").is_some()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secret_file_names_are_distinguished_from_sample_file_names() {
        for name in [".env", ".ENV", ".env.local", "prod.env", "id_rsa", "tls.key", ".npmrc"] {
            assert!(is_secret_name(name.as_ref()), "{name}");
        }
        for name in [".env.example", "id_rsa.pub", "env", "environment.rs", "keys.rs"] {
            assert!(!is_secret_name(name.as_ref()), "{name}");
        }
    }
}
