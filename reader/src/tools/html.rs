//! What the pages of `mds plan` and `mds show` share.

use std::fmt::Display;
use std::path::Path;

use mds_format::json::acts_on_terminal;
use mds_store::{Cancel, Location, StagedFile, Store};

/// The text, safe between tags and in attributes. Control characters are spelled out, and so are those
/// that would reorder the text around them.
pub fn escape(text: impl Display) -> String {
    escape_but(&text.to_string(), &[])
}

/// The same, with line breaks and tabs left as they are.
pub(super) fn escape_lines(text: &str) -> String {
    escape_but(text, &['\n', '\t'])
}

fn escape_but(text: &str, kept: &[char]) -> String {
    let mut safe = String::with_capacity(text.len());
    for c in text.chars() {
        match c {
            '&' => safe.push_str("&amp;"),
            '<' => safe.push_str("&lt;"),
            '>' => safe.push_str("&gt;"),
            '"' => safe.push_str("&quot;"),
            '\'' => safe.push_str("&#39;"),
            _ if acts_on_terminal(c) && !kept.contains(&c) => safe.extend(c.escape_default()),
            _ => safe.push(c),
        }
    }
    safe
}

/// With this, a browser runs no script and fetches nothing. It also tells our pages from other files.
const POLICY: &str = "<meta http-equiv=Content-Security-Policy content=\"default-src 'none';";

/// A page's beginning.
pub fn head(title: &str, style: &str) -> String {
    format!(
        "<!doctype html><html lang=en><meta charset=utf-8>\n\
         {POLICY} img-src data:; media-src data:; style-src 'unsafe-inline'\">\n\
         <meta name=viewport content='width=device-width'>\n\
         <title>{title}</title><style>{style}</style>\n",
        title = escape(title),
    )
}

/// Starts a page's file, which may replace an earlier page and nothing else.
pub fn create(path: &Path) -> mds_store::Result<StagedFile> {
    let path = std::path::absolute(path).map_err(|cause| mds_store::Error::at_path(path, cause))?;
    let (folder, name) = Location::new(path.to_string_lossy()).split();
    let is_page = |start: &[u8]| String::from_utf8_lossy(start).contains(POLICY);
    let folder = Store::folder(Path::new(folder.as_str()))?;
    folder.check_replaceable(&name, "a page of `mds`", is_page, &Cancel::never())?;
    StagedFile::create(&path)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn text_stays_text() {
        assert_eq!(escape("<a b='c\">&\n\u{202e}"), r"&lt;a b=&#39;c&quot;&gt;&amp;\n\u{202e}");
        assert_eq!(escape_lines("a\tb\r\n\0"), "a\tb\\r\n\\u{0}");
    }
}
