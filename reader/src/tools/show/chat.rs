//! Conversations, turn by turn.

use serde_json::Value;

use super::text::{caption, cut, text};
use crate::tools::html::escape;

const MOST_TURNS: usize = 60;

/// Each pair of keys that a message's speaker and words may have.
const KEYS: [(&str, &str); 2] = [("role", "content"), ("from", "value")];

/// `None` unless the text is a list of messages in JSON.
pub(super) fn turns(json: &str) -> Option<String> {
    let messages: Vec<serde_json::Map<String, Value>> = serde_json::from_str(json).ok()?;
    let turn = |mut message: serde_json::Map<String, Value>| {
        let (role, content) = KEYS.into_iter().find(|(role, _)| message.contains_key(*role))?;
        let Value::String(role) = message.remove(role)? else { return None };
        let content = message.remove(content).as_ref().map(words).unwrap_or_default();
        // Such as tool calls, or a weight.
        let others = message.iter().filter(|(_, value)| !value.is_null());
        let others = String::from_iter(others.map(|(key, value)| text(&format!("{key}: {value}"))));
        let class = if ["assistant", "gpt", "model"].contains(&&*role) { "reply" } else { "" };
        let role = escape(format_args!("{role:.40}"));
        Some(format!("<li class='{class}'><b>{role}</b>{content}{others}"))
    };
    let more = messages.len().saturating_sub(MOST_TURNS);
    let turns: String = messages.into_iter().take(MOST_TURNS).map(turn).collect::<Option<_>>()?;
    let more = if more > 0 { cut(more, "turns") } else { String::new() };
    (!turns.is_empty()).then(|| format!("<ol class=chat>{turns}</ol>{more}"))
}

fn words(content: &Value) -> String {
    let part = |part: &Value| match (part["text"].as_str().or(part.as_str()), part["type"].as_str())
    {
        (Some(own), _) => text(own),
        (None, Some(kind)) => caption(format_args!("[{kind:.40}]")),
        (None, None) => text(&part.to_string()),
    };
    match content {
        Value::Null => String::new(),
        Value::Array(parts) if parts.len() <= MOST_TURNS => parts.iter().map(part).collect(),
        other => part(other),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_lists_of_messages_are_turns() {
        for other in ["[]", "[1]", r#"[{"role": 1}]"#, r#"[{"role": "user"}, {}]"#, "[NaN]", "{}"] {
            assert_eq!(turns(other), None, "{other}");
        }
        let shown = turns(r#"[{"from": "gpt", "value": "<i>", "weight": 0}]"#).unwrap();
        assert!(shown.contains("'reply'><b>gpt</b><div class=text>&lt;i&gt;"), "{shown}");
        assert!(shown.contains("weight: 0"), "{shown}");
    }
}
