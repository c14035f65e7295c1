//! Messages as a processor's template takes them: each a list of texts and images.

use minijinja::value::Value;

use super::messages::{field, is_assistant};

/// Where LLaVA's and ShareGPT's texts have an image.
const IMAGE_MARK: &str = "<image>";

/// Some templates print nothing of a content that is plain text.
pub fn with_parts(message: &Value) -> Value {
    let content = field(message, "content");
    let Some(text) = content.as_ref().and_then(Value::as_str) else { return message.clone() };
    let most_texts = if is_assistant(message) { 1 } else { usize::MAX };
    let mut parts = Vec::new();
    for (at, own) in text.splitn(most_texts, IMAGE_MARK).enumerate() {
        if at > 0 {
            parts.push(Value::from_pairs([("type", "image")]));
        }
        if !own.is_empty() || text.is_empty() {
            parts.push(Value::from_pairs([("type", "text"), ("text", own)]));
        }
    }
    let parts = Value::from(parts);
    Value::from_pairs(message.try_iter().into_iter().flatten().map(|key| {
        let value = if key.as_str() == Some("content") {
            parts.clone()
        } else {
            message.get_item(&key).unwrap_or_default()
        };
        (key, value)
    }))
}
