//! An edit keeps a file's hard links, owner, mode, extended attributes and ACL.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::Path;

use baleen_testkit::{TestClient, TestEnv, programs};
use rustix::fs::{XattrFlags, getxattr, setxattr};

use crate::tools::ToolDriver;

const ACCESS_ACL: &str = "system.posix_acl_access";
const DEFAULT_ACL: &str = "system.posix_acl_default";

/// Encodes `user::rw- user:4242:rw- group::--- mask::rw- other::---` in Linux's format.
fn encode_acl() -> Vec<u8> {
    let entries: [(u16, u16, u32); 5] =
        [(0x01, 6, !0), (0x02, 6, 4242), (0x04, 0, !0), (0x10, 6, !0), (0x20, 0, !0)];
    let mut acl = 2_u32.to_le_bytes().to_vec();
    for (tag, permissions, id) in entries {
        acl.extend(tag.to_le_bytes());
        acl.extend(permissions.to_le_bytes());
        acl.extend(id.to_le_bytes());
    }
    acl
}

fn read_xattr(path: &Path, name: &str) -> Option<Vec<u8>> {
    let mut value = [0; 256];
    let length = getxattr(path, name, &mut value[..]).ok()?;
    Some(value[..length].to_vec())
}

fn describe_metadata(path: &Path) -> String {
    let metadata = path.metadata().unwrap();
    let owner = (metadata.uid(), metadata.gid());
    let xattrs = ["user.origin", ACCESS_ACL].map(|name| read_xattr(path, name));
    format!("{owner:?} mode {:o} links {} {xattrs:?}", metadata.mode(), metadata.nlink())
}

/// Edits, writes and undoes `a.txt`, and checks the text that `alias` then has.
fn check_metadata_is_kept(env: &TestEnv, agent: &ToolDriver, alias: &str) {
    let path = env.get_workspace().join("a.txt");
    let expected_metadata = describe_metadata(&path);
    let check_file = |expected_text| {
        assert_eq!(env.read_file(alias), expected_text);
        assert_eq!(describe_metadata(&path), expected_metadata);
    };
    agent.read_file("a.txt");
    agent.edit_file("a.txt", "old", "much longer").assert_contains("Edited");
    check_file("much longer");
    agent.write_file("a.txt", "short").assert_contains("Wrote");
    check_file("short");
    agent.session.run_prompt("/undo");
    check_file("much longer");
    assert_no_temporary_files(&env.get_workspace());
}

fn assert_no_temporary_files(directory: &Path) {
    for entry in directory.read_dir().unwrap() {
        let name = entry.unwrap().file_name();
        assert!(!name.to_string_lossy().starts_with(".baleen"), "{name:?} was not removed");
    }
}

/// Starts a standalone client in new user and mount namespaces, after the shell command `setup`.
fn start_client_in_namespace(env: &TestEnv, setup: &str) -> TestClient {
    let script = format!(r#"{setup} && exec "$0" --standalone"#);
    (env.build_client_for_program(programs::find_system_program(&["unshare"])))
        .with_args(["--map-root-user", "--mount", "sh", "-c", &script])
        .with_args([programs::get_binary_path("baleen-acp")])
        .start_client()
}

#[test]
fn an_edit_keeps_hard_links() {
    let env = TestEnv::new();
    let path = env.write_file("a.txt", "old");
    fs::set_permissions(&path, Permissions::from_mode(0o6750)).unwrap();
    fs::hard_link(&path, env.get_workspace().join("link.txt")).unwrap();
    check_metadata_is_kept(&env, &ToolDriver::new(&env), "link.txt");
}

#[test]
fn an_edit_keeps_extended_attributes_and_the_acl() {
    let env = TestEnv::new();
    let path = env.write_file("a.txt", "old");
    setxattr(&path, "user.origin", b"test", XattrFlags::empty()).unwrap();
    setxattr(&path, ACCESS_ACL, &encode_acl(), XattrFlags::empty()).unwrap();
    check_metadata_is_kept(&env, &ToolDriver::new(&env), "a.txt");
}

#[test]
fn a_default_acl_applies_to_new_files_only() {
    let env = TestEnv::new();
    env.write_file("a.txt", "old");
    setxattr(env.get_workspace(), DEFAULT_ACL, &encode_acl(), XattrFlags::empty()).unwrap();
    let agent = ToolDriver::new(&env);
    check_metadata_is_kept(&env, &agent, "a.txt");

    agent.write_file("new.txt", "new").assert_contains("Created");
    assert_eq!(read_xattr(&env.get_workspace().join("new.txt"), ACCESS_ACL), Some(encode_acl()));
}

#[test]
fn an_edit_keeps_an_owner_that_the_daemon_cannot_assign() {
    let env = TestEnv::new();
    let path = env.write_file("a.txt", "old");
    if chown(&path, Some(4242), Some(4243)).is_err() {
        return eprintln!("NOT TESTED: changing a file's owner needs root");
    }
    fs::set_permissions(&path, Permissions::from_mode(0o666)).unwrap();
    let agent =
        ToolDriver::from_session(&env, start_client_in_namespace(&env, "true").create_session());
    check_metadata_is_kept(&env, &agent, "a.txt");

    fs::set_permissions(&path, Permissions::from_mode(0o644)).unwrap();
    agent.read_file("a.txt");
    agent.write_file("a.txt", "new").assert_contains("Permission denied");
}

#[test]
fn an_edit_reaches_a_bind_mounted_file() {
    let env = TestEnv::new();
    env.write_file("a.txt", "");
    env.write_file("source.txt", "old");
    let client = start_client_in_namespace(&env, "mount --bind source.txt a.txt");
    check_metadata_is_kept(
        &env,
        &ToolDriver::from_session(&env, client.create_session()),
        "source.txt",
    );
}

#[test]
fn an_edit_on_a_full_disk_fails_without_data_loss() {
    let env = TestEnv::new();
    let client =
        start_client_in_namespace(&env, "mkdir disk && mount -t tmpfs -o size=256k disk disk");
    let disk = format!("/proc/{}/root{}/disk", client.get_pid(), env.get_workspace().display());
    let disk = Path::new(&disk);
    let old_text = format!("first\n{}", "line\n".repeat(2000));
    let inserted_text = "x".repeat(40 << 10);
    fs::write(disk.join("a.txt"), &old_text).unwrap();
    fs::hard_link(disk.join("a.txt"), disk.join("link.txt")).unwrap();
    let agent = ToolDriver::from_session(&env, client.create_session());

    // Each step frees more space, until the edit fits.
    for filler_kib in (0..=240).rev().step_by(16) {
        fs::write(disk.join("filler"), vec![1; filler_kib << 10]).unwrap();
        let called = agent.edit_file("disk/a.txt", "first", &inserted_text);
        assert_no_temporary_files(disk);
        if called.result.starts_with("Edited") {
            assert!(filler_kib < 240, "the disk was never full");
            break;
        }
        called.assert_contains("No space left");
        assert_eq!(env.read_file(disk.join("a.txt")), old_text);
    }
    assert_eq!(env.read_file(disk.join("link.txt")), old_text.replace("first", &inserted_text));
}
