//! Tests the page's number formats against the table that the terminal UI is also tested against.

use baleen_testkit::{TestEnv, programs};

#[test]
fn the_page_formats_numbers_as_the_shared_table_specifies() {
    let env = TestEnv::new();
    let root = programs::get_repository_root();
    let output = env
        .build_node_command("e2e/observe/number_formats.mjs")
        .arg(root.join("daemon/src/observe/page/assets/format.js"))
        .arg(root.join("tests/number_formats.json"))
        .output()
        .unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
}
