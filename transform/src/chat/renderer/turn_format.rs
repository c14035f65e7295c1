//! Which part of an assistant's turn the model generates: all after the generation prompt, through
//! the token that stops it.

use super::markers::Markers;
use super::messages::{has_role, has_tool_calls, is_assistant};
use super::template::{Answer, Rendering};

/// How a template without generation tags opens and ends the assistant's turns.
pub struct TurnFormat {
    pub markers: Markers,
    /// The generation prompts, after a question and after a tool's result, as [`Markers::split`] gives them.
    pub prompts: Vec<Vec<String>>,
    /// What is printed with the first message whatever its role, such as a default system prompt.
    pub preamble: String,
    pub after_text: Ending,
    pub after_call: Ending,
}

#[derive(Clone, Default)]
pub struct Ending {
    /// Whether the model stops by generating the marker that opens the next turn, as GLM does.
    pub is_next_marker: bool,
    /// The stop that the template leaves out at the conversation's end.
    pub missing_at_the_end: String,
}

impl TurnFormat {
    /// This adds the last answer's stop to the text, if that is missing.
    pub fn answers(&self, rendering: &mut Rendering) -> Vec<Answer> {
        let Rendering { text, turns, ends_with_answer } = rendering;
        let mut answers = Vec::new();
        let mut follows_a_question = false;
        for (number, turn) in turns.iter().enumerate() {
            if !is_assistant(&turn.message) {
                follows_a_question |= has_role(&turn.message, "user");
                continue;
            }
            let own_end = turn.foreign.first().map_or(turn.range.end, |foreign| foreign.start);
            let own = &text[turn.range.start..own_end];
            let opening =
                if follows_a_question { self.prompt_length(own) } else { self.prompt_end(own) };
            let mut start = turn.range.start + opening;
            let mut spans = Vec::new();
            for foreign in &turn.foreign {
                // The marker that opens a tool's result is how the model waits for it.
                if !text[start..foreign.start].trim().is_empty() {
                    let stop = self.markers.length_through_first(&text[foreign.clone()]);
                    spans.push(start..foreign.start + stop.unwrap_or(0));
                }
                start = foreign.end;
            }
            let mut end = turn.range.end;
            let ending =
                if has_tool_calls(&turn.message) { &self.after_call } else { &self.after_text };
            if number + 1 < turns.len() {
                if ending.is_next_marker && start < end {
                    end += self.markers.length_through_first(&text[end..]).unwrap_or(0);
                }
            } else if text[end..].trim().is_empty() && !ending.missing_at_the_end.is_empty() {
                text.push_str(&ending.missing_at_the_end);
                end = text.len();
            } else if *ends_with_answer && self.is_end_of_text(&text[end..]) {
                end = text.len();
            }
            if end < text.len() {
                // A space becomes part of the next turn's first token.
                end = text[..end].trim_end_matches(' ').len();
            }
            spans.extend((start < end).then_some(start..end));
            answers.push(Answer { message: turn.message.clone(), spans });
        }
        answers
    }

    /// How much of a turn's start a generation prompt gives.
    fn prompt_length(&self, turn: &str) -> usize {
        self.prompts.iter().map(|prompt| given_by(prompt, turn)).max().unwrap_or(0)
    }

    /// Where the generation prompt ends in a turn that no question comes before.
    fn prompt_end(&self, turn: &str) -> usize {
        let first = self.prompts.first().and_then(|prompt| prompt.first());
        let starts = first.into_iter().flat_map(|first| turn.match_indices(first));
        let found = starts.map(|(at, _)| (at, self.prompt_length(&turn[at..])));
        match found.min_by_key(|&(_, length)| std::cmp::Reverse(length)) {
            Some((at, length)) => at + length,
            None if turn.starts_with(&self.preamble) => self.preamble.len(),
            None => 0,
        }
    }

    /// Whether what follows the last turn is one more stop, and no prompt for another turn.
    fn is_end_of_text(&self, rest: &str) -> bool {
        let rest = rest.trim();
        self.markers.length_at_start(rest) == Some(rest.len())
            && self.prompt_length(rest) < rest.len()
    }
}

/// Earlier turns often lack a prompt's last part, such as `<think>`. A prompt that also closes that
/// block keeps the model from reasoning, so it stands for all the block, whatever a turn has in it.
fn given_by(prompt: &[String], turn: &str) -> usize {
    let mut rest = turn;
    for (at, piece) in prompt.iter().enumerate() {
        if let Some(after) = rest.strip_prefix(piece) {
            rest = after;
            continue;
        }
        let closes_a_block = |piece: &String| {
            let name = piece.strip_prefix("</");
            name.is_some_and(|name| {
                prompt[..at].iter().any(|it| it.strip_prefix('<') == Some(name))
            })
        };
        if let Some(closing) = (at..prompt.len()).find(|&later| closes_a_block(&prompt[later]))
            && let Some(block) = rest.find(&prompt[closing])
        {
            return turn.len() - rest.len() + block + given_by(&prompt[closing..], &rest[block..]);
        }
        break;
    }
    turn.len() - rest.len()
}
