//! Converts HTML to plain text with a subset of Markdown's syntax.
//!
//! A complete Markdown converter would also escape the page's text. A model would then copy names
//! and URLs incorrectly, and the redactor would not recognise a secret.

use std::time::Duration;

use dom_query::{Document, NodeRef};
use html5ever::tendril::TendrilSink;
use html5ever::{ParseOpts, parse_document};

use crate::process::worker::WorkerJob;

/// Elements without readable text. A parser with scripting enabled treats `noscript` as raw text.
const NON_TEXT_ELEMENTS: &str = "head, noscript, script, style, svg";

/// Elements that a browser renders as blocks, but whose text dom_query would not separate.
const BLOCK_ELEMENTS: &str =
    "aside, caption, dd, dt, figcaption, footer, form, header, main, nav, summary";

/// The job that converts a page to text.
pub struct HtmlConversionJob;

impl WorkerJob for HtmlConversionJob {
    const NAME: &str = "html";
    const TIMEOUT: Duration = Duration::from_secs(30);
    const IS_LOW_PRIORITY: bool = true;

    type Output = String;

    fn compute_output(html: &str) -> String {
        let page = parse_document(Document::default(), ParseOpts::default()).one(html);
        page.select(NON_TEXT_ELEMENTS).remove();
        page.select(BLOCK_ELEMENTS).rename("div");
        let mut pending = vec![page.root()];
        while let Some(node) = pending.pop() {
            if !node.has_name("pre") {
                pending.extend(node.children_it(false).filter(NodeRef::is_element));
            }
            if let Some((prefix, suffix)) = get_markdown_delimiters(&node) {
                node.prepend_child(&page.tree.new_text(prefix));
                node.append_child(&page.tree.new_text(suffix));
            }
        }
        page.formatted_text().into()
    }
}

/// Returns the Markdown prefix and suffix for the text of element `node`, if it has any.
fn get_markdown_delimiters(node: &NodeRef) -> Option<(&'static str, String)> {
    let (prefix, suffix) = match &*node.node_name()? {
        "a" if node.first_child().is_some() => {
            let target = node.attr("href").filter(|target| !target.starts_with('#'))?;
            return Some(("[", format!("]({})", target.trim())));
        }
        "img" => return Some(("", node.attr("alt")?.into())),
        "h1" => ("# ", ""),
        "h2" => ("## ", ""),
        "h3" | "h4" | "h5" | "h6" => ("### ", ""),
        "li" => ("- ", ""),
        "td" | "th" => ("", " |"),
        "code" => ("`", "`"),
        "pre" => ("```\n", "\n```"),
        _ => return None,
    };
    Some((prefix, suffix.into()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn structure_and_links_are_preserved_without_escaping() {
        for (html, expected) in [
            (
                "<h2>A</h2><p>b_c <a href='/d?e&amp;f'>g</a> <a href=#h>h</a><a href=/i></a>",
                "## A\n\nb_c [g](/d?e&f) h",
            ),
            ("<pre><code>if a {\n    *b\n}</code></pre>", "```\nif a {\n    *b\n}\n```"),
            ("<table><tr><th>a<th>b<tr><td>1<td>2", "a | b |\n1 | 2 |"),
            ("<ul><li>a<li><code>b</code></ul>", "- a\n- `b`"),
            ("<dl><dt>a<dd>b", "a\n\nb"),
            ("<p>a <noscript><b>b</b></noscript><img src='data:,AAAA' alt=c>", "a c"),
            (&("<b>".repeat(50_000) + "a"), "a"),
        ] {
            assert_eq!(HtmlConversionJob::compute_output(html), expected);
        }
    }
}
