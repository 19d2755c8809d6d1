//! A frame that is serialised once, and then filled with the text of each token.

/// The text that marks the insertion points while the frame is serialised.
const PLACEHOLDER: &str = "\0";
const PLACEHOLDER_JSON: &str = r#""\u0000""#;

/// The segments of a serialised frame, between which the text is inserted.
pub struct FrameTemplate(Vec<String>);

impl FrameTemplate {
    /// Creates a template from `write_frame`, which appends the frame for a text to a buffer.
    pub fn new(write_frame: impl FnOnce(&mut Vec<u8>, &str)) -> Self {
        let mut frame = Vec::new();
        write_frame(&mut frame, PLACEHOLDER);
        Self(String::from_utf8_lossy(&frame).split(PLACEHOLDER_JSON).map(Into::into).collect())
    }

    /// Appends the frame for `text` to `out`.
    pub fn write_frame(&self, out: &mut Vec<u8>, text: &str) {
        for (index, segment) in self.0.iter().enumerate() {
            if index > 0 {
                serde_json::to_writer(&mut *out, text).expect("a string always serialises");
            }
            out.extend_from_slice(segment.as_bytes());
        }
    }
}
