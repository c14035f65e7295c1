//! Taking secrets out of messages.
//!
//! [`Location`](crate::Location) hides those of a well-formed URL. A mistyped one passes for a path
//! or a pattern, and can then turn up in any message, so this goes by the look of each word.

const HIDDEN: &str = "***";

/// The endings of the names of parameters that hold a secret.
const SECRET_NAMES: [&str; 7] =
    ["sig", "signature", "token", "secret", "password", "credential", "key"];

/// The text without what looks like a URL's query or login.
pub fn redact(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for piece in text.split_inclusive(char::is_whitespace) {
        let word = piece.trim_end_matches(|c: char| c.is_whitespace() || "\"'`):,.".contains(c));
        let secret = query_start(word).or_else(|| secret_parameter(word));
        shown.push_str(&without_login(&word[..secret.unwrap_or(word.len())]));
        shown.extend(secret.map(|_| HIDDEN));
        shown.push_str(&piece[word.len()..]);
    }
    shown
}

/// The name at the start of `name=value`.
fn parameter_name(text: &str) -> Option<&str> {
    let end = text.find(|c: char| !c.is_ascii_alphanumeric() && !"_-".contains(c))?;
    (end > 0 && text[end..].starts_with('=')).then(|| &text[..end])
}

/// The place after a `?` that starts a query. Outside a web address, it may be a wildcard instead.
pub(crate) fn query_start(text: &str) -> Option<usize> {
    let first = text[..text.find('?')?].to_ascii_lowercase();
    let is_web = first.contains("http:/") || first.contains("https:/");
    let mut starts = text.match_indices('?').map(|(at, _)| at + 1);
    starts.find(|&start| parameter_name(&text[start..]).is_some() || is_web)
}

/// Where a secret's value starts, in a query that has lost its `?` or in a quoted argument.
fn secret_parameter(word: &str) -> Option<usize> {
    word.match_indices(['&', ';', '\'']).find_map(|(at, _)| {
        let name = parameter_name(&word[at + 1..])?.to_ascii_lowercase();
        SECRET_NAMES.iter().any(|ending| name.ends_with(ending)).then_some(at + name.len() + 2)
    })
}

fn without_login(word: &str) -> String {
    let Some((before, host)) = word.rsplit_once('@') else { return word.into() };
    let (folders, login) = before.split_at(before.rfind('/').map_or(0, |slash| slash + 1));
    let previous =
        folders.trim_end_matches('/').rsplit(['/', '"', '\'']).next().unwrap_or_default();
    let follows_scheme =
        ["http", "https"].contains(&previous.trim_end_matches(':').to_ascii_lowercase().as_str());
    match login.split_once(':') {
        _ if follows_scheme => format!("{folders}{HIDDEN}@{host}"),
        Some((user, _)) => format!("{folders}{user}:{HIDDEN}@{host}"),
        None => word.into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_go_however_the_url_is_mistyped() {
        for (text, shown) in [
            ("/cwd/https:/host/d?sv=1&sig=a/b/index.json: gone", "/cwd/https:/host/d?***: gone"),
            ("no \"host/d?auth=x\", or", "no \"host/d?***\", or"),
            ("host/dsv=1&Sig=x", "host/dsv=1&Sig=***"),
            ("unexpected 'sas_token=x' found", "unexpected 'sas_token=***' found"),
            ("https//me:word@host/d", "https//***@host/d"),
            ("https:/token@host/d", "https:/***@host/d"),
            ("me:word@host/d", "me:***@host/d"),
        ] {
            assert_eq!(redact(text), shown);
            assert_eq!(redact(shown), shown);
        }
    }

    #[test]
    fn other_text_stays() {
        for text in [
            "s3://bucket/month=0?/day=1/part-?.parquet is gone. Why?",
            "hf://datasets/o/n@refs/pr/1 oci://bucket@space/é /run:1/model@v2",
            "pass `token=` or key=1\n",
        ] {
            assert_eq!(redact(text), text);
        }
    }
}
