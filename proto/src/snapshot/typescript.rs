//! Generates the status page's TypeScript declarations, and checks that the committed file is current.

use std::collections::BTreeMap;
use std::path::Path;
use std::{env, fs};

use ts_rs::{Config, TS, TypeVisitor};

use super::detail::SessionDetail;
use super::status::StatusSnapshot;
use super::warning::LogLine;
use crate::stored::SessionTranscript;

const DECLARATIONS_PATH: &str = "../daemon/src/observe/page/assets/types.d.ts";
const UPDATE_VARIABLE: &str = "BALEEN_TEST_UPDATE_TYPES";

/// Collects the declarations of the visited types and of all their dependencies, by type name.
struct DeclarationCollector {
    config: Config,
    declarations: BTreeMap<String, String>,
}

impl TypeVisitor for DeclarationCollector {
    fn visit<T: TS + 'static + ?Sized>(&mut self) {
        // Primitives and containers have no declaration of their own.
        if T::output_path().is_none() {
            return;
        }
        let docs = T::docs().unwrap_or_default();
        let declaration = format!("{docs}export {}", T::decl(&self.config));
        if self.declarations.insert(T::ident(&self.config), declaration).is_none() {
            T::visit_dependencies(self);
        }
    }
}

fn generate_declarations() -> String {
    // `JSON.parse` returns a `number` for every integer.
    let config = Config::new().with_large_int("number");
    let mut collector = DeclarationCollector { config, declarations: BTreeMap::new() };
    collector.visit::<StatusSnapshot>();
    collector.visit::<SessionDetail>();
    collector.visit::<LogLine>();
    collector.visit::<SessionTranscript>();

    let mut text = format!(
        "// Generated from the types of baleen-proto. Do not edit. To update, run:\n\
         // {UPDATE_VARIABLE}=1 cargo test -p baleen-proto typescript\n"
    );
    for declaration in collector.declarations.values() {
        text.push('\n');
        for line in declaration.lines() {
            text.push_str(line.trim_end());
            text.push('\n');
        }
    }
    text
}

#[test]
fn the_committed_declarations_match_the_rust_types() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join(DECLARATIONS_PATH);
    let expected = generate_declarations();
    if env::var_os(UPDATE_VARIABLE).is_some() {
        fs::write(&path, &expected).unwrap();
    }
    // Git may check the file out with CRLF line endings on Windows.
    let committed = fs::read_to_string(&path).unwrap().replace("\r\n", "\n");
    assert!(
        committed == expected,
        "{} is stale; run this test with {UPDATE_VARIABLE}=1 to regenerate it",
        path.display()
    );
}
