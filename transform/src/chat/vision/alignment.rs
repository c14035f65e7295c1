//! Finding a conversation's labels again among the ids that a processor gave.
//!
//! The processor has replaced each placeholder by tokens that we can't foresee. The text between two
//! placeholders has the same tokens as before, but for its very ends.

use std::ops::Range;

use crate::chat::Conversation;

/// So many tokens beside a placeholder may have merged with what replaced it, as line breaks do.
const MARGIN: usize = 2;

/// For each of `ids`, whether it is trained on. `None` if that can't be told for sure.
pub fn trained_among(ids: &[u32], before: &Conversation, placeholder: u32) -> Option<Vec<bool>> {
    let texts = texts_of(&before.ids, placeholder);
    let cores = Vec::from_iter(texts.iter().map(|text| &before.ids[text.core.clone()]));
    let (earliest, latest) = (earliest_places(ids, &cores)?, latest_places(ids, &cores)?);
    let mut is_trained = vec![false; ids.len()];
    for ((Text { whole, core }, start), latest) in texts.into_iter().zip(earliest).zip(latest) {
        if !before.is_trained[core.clone()].contains(&true) {
            continue;
        }
        if start != latest {
            return None;
        }
        let place_of = |at: usize| (start + at).checked_sub(core.start);
        let is_same = |&at: &usize| place_of(at).and_then(|it| ids.get(it)) == before.ids.get(at);
        let leading = (whole.start..core.start).rev().take_while(is_same);
        for at in leading.chain((core.start..whole.end).take_while(is_same)) {
            is_trained[place_of(at)?] = before.is_trained[at];
        }
    }
    Some(is_trained)
}

/// The tokens between two placeholders.
struct Text {
    whole: Range<usize>,
    /// Without the margins. It isn't empty.
    core: Range<usize>,
}

fn texts_of(ids: &[u32], placeholder: u32) -> Vec<Text> {
    let mut texts = Vec::new();
    let mut start = 0;
    for text in ids.split(|&id| id == placeholder) {
        let end = start + text.len();
        let first = if start == 0 { 0 } else { start + MARGIN };
        let last = if end == ids.len() { end } else { end.saturating_sub(MARGIN) };
        texts.extend((first < last).then_some(Text { whole: start..end, core: first..last }));
        start = end + 1;
    }
    texts
}

fn earliest_places(ids: &[u32], cores: &[&[u32]]) -> Option<Vec<usize>> {
    let mut from = 0;
    let place = |core: &&[u32]| {
        let start = from + ids[from..].windows(core.len()).position(|own| own == *core)?;
        from = start + core.len();
        Some(start)
    };
    cores.iter().map(place).collect()
}

fn latest_places(ids: &[u32], cores: &[&[u32]]) -> Option<Vec<usize>> {
    let mut end = ids.len();
    let place = |core: &&[u32]| {
        end = ids[..end].windows(core.len()).rposition(|own| own == *core)?;
        Some(end)
    };
    let mut places: Vec<_> = cores.iter().rev().map(place).collect::<Option<_>>()?;
    places.reverse();
    Some(places)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Capitals are trained on, and `#` is the placeholder. Gives `after` with capitals likewise.
    fn aligned(before: &str, after: &str) -> Option<String> {
        let ids = |text: &str| Vec::from_iter(text.to_lowercase().chars().map(u32::from));
        let is_trained = before.chars().map(char::is_uppercase).collect();
        let before = Conversation { ids: ids(before), is_trained };
        let marks = trained_among(&ids(after), &before, '#'.into())?;
        let spelled = |(it, is_trained): (char, bool)| {
            if is_trained { it.to_ascii_uppercase() } else { it }
        };
        Some(after.chars().zip(marks).map(spelled).collect())
    }

    #[test]
    fn labels_follow_their_text() {
        for (before, expected) in [
            ("ask:YES.", "^ask:YES.$"),
            ("ask #yes?YES.ask #yes?YES.", "ask <###>yes?YES.ask <#>yes?YES."),
            ("ask##yes?YES", "ask<#><##>yes?YES"),
            // The line breaks have merged.
            ("ASK\n#\nTHIS", "ASK=##=THIS"),
            ("ASKING#THIS", "ASKING<#>THIS"),
        ] {
            assert_eq!(aligned(before, &expected.to_lowercase()).as_deref(), Some(expected));
        }
    }

    #[test]
    fn text_that_has_changed_or_comes_twice_is_refused() {
        assert_eq!(aligned("ask#it?YES.", "ask##it?no."), None);
        assert_eq!(aligned("#??YES", "#yes#??yes"), None);
    }
}
