//! Adds calls to a template's source, so that a rendering tells which message each part is from.
//!
//! The calls print nothing, and keep each tag's line and its control of white space.

use super::trace::TRACE;

pub struct Instrumented {
    pub source: String,
    pub has_generation_tags: bool,
    pub calls_for_the_date: bool,
}

pub fn instrument(template: &str) -> Instrumented {
    // Jinja reads any line break as LF.
    let template = template.replace("\r\n", "\n");
    let mut rewriter = Rewriter::default();
    let mut source = String::new();
    let mut calls_for_the_date = false;
    let mut rest = &*template;
    while let Some((before, tag, after)) = next_tag(rest) {
        source.push_str(before);
        rest = after;
        calls_for_the_date |= !tag.starts_with("{#") && tag.contains("strftime_now");
        let statement = tag.strip_prefix("{%").map_or("", statement_in);
        if statement == "raw" {
            let (raw, after) = rest.split_at(rest.find("endraw").unwrap_or(rest.len()));
            source.extend([tag, raw]);
            rest = after;
        } else if let Some(statements) = rewriter.rewrite(statement) {
            source.push_str(&tag.replacen(statement, &statements, 1));
        } else {
            source.push_str(tag);
        }
    }
    source.push_str(rest);
    Instrumented { source, has_generation_tags: rewriter.has_generation_tags, calls_for_the_date }
}

#[derive(Default)]
struct Rewriter {
    /// The numbers of the loops around the present statement.
    open_loops: Vec<usize>,
    loops_seen: usize,
    /// What a macro prints goes to its caller, so its loops have no place in the text.
    open_macros: usize,
    has_generation_tags: bool,
}

impl Rewriter {
    /// What takes a statement's place, if anything does.
    fn rewrite(&mut self, statement: &str) -> Option<String> {
        let (keyword, rest) = split_name(statement);
        let (name, after_name) = split_name(rest);
        let call = match keyword {
            "generation" => {
                self.has_generation_tags = true;
                return Some("with %}{% filter generation".into());
            }
            "endgeneration" => return Some("endfilter %}{% endwith".into()),
            "macro" => {
                self.open_macros += 1;
                return None;
            }
            "endmacro" => {
                self.open_macros = self.open_macros.saturating_sub(1);
                return None;
            }
            _ if self.open_macros > 0 => return None,
            "for" => {
                self.loops_seen += 1;
                self.open_loops.push(self.loops_seen);
                // Of `for index, message in ...`, the last name.
                let targets = rest.split_once(" in ").map_or(name, |(targets, _)| targets);
                let item = targets.rsplit([',', '(', ')']).map(str::trim).find(|it| !it.is_empty());
                format!(
                    "enter({}, {})",
                    self.loops_seen,
                    item.map_or("none", |it| split_name(it).0)
                )
            }
            "endfor" => format!("leave({})", self.open_loops.pop()?),
            "set" if !self.open_loops.is_empty() && assigns_an_element(after_name) => {
                format!("bind({name})")
            }
            _ => return None,
        };
        Some(format!("{statement} %}}{{% if {TRACE}.{call} %}}{{% endif"))
    }
}

/// As `= messages[index]` does.
fn assigns_an_element(assignment: &str) -> bool {
    let unclosed = assignment.strip_prefix('=').and_then(|value| value.strip_suffix(']'));
    unclosed.is_some_and(|value| !value.ends_with(['\'', '"', '[']))
}

fn split_name(text: &str) -> (&str, &str) {
    let end = text.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(text.len());
    (&text[..end], text[end..].trim_start())
}

/// What a tag says, given all of it but its `{%`.
fn statement_in(tag: &str) -> &str {
    tag.strip_suffix("%}").unwrap_or(tag).trim_matches(['-', '+']).trim()
}

/// The text before the first tag or comment, that itself, and the rest.
fn next_tag(source: &str) -> Option<(&str, &str, &str)> {
    let bytes = source.as_bytes();
    let start = bytes.windows(2).position(|pair| matches!(pair, b"{{" | b"{%" | b"{#"))?;
    let inside = &bytes[start + 2..];
    let length = match bytes[start + 1] {
        b'#' => inside.windows(2).position(|pair| pair == b"#}")?,
        b'%' => code_length(inside, b"%}")?,
        _ => code_length(inside, b"}}")?,
    };
    let end = start + length + 4;
    Some((&source[..start], &source[start..end], &source[end..]))
}

/// Where `closing` first stands outside of strings and dictionaries.
fn code_length(code: &[u8], closing: &[u8]) -> Option<usize> {
    let mut quote = None;
    let mut depth = 0_usize;
    let mut at = 0;
    loop {
        match (quote, *code.get(at)?) {
            (Some(_), b'\\') => at += 1,
            (Some(open), byte) if open == byte => quote = None,
            (Some(_), _) => {}
            (None, _) if depth == 0 && code[at..].starts_with(closing) => return Some(at),
            (None, byte @ (b'\'' | b'"')) => quote = Some(byte),
            (None, b'{') => depth += 1,
            (None, b'}') => depth = depth.saturating_sub(1),
            (None, _) => {}
        }
        at += 1;
    }
}
