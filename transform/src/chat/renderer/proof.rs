//! Learns a template's [`TurnFormat`] from made-up conversations, and proves it on them.
//!
//! Each text of the assistant's in them is [`OWN`], and each of another role's is [`OTHER`]. So it
//! is plain to see whether the right ones would be trained on.

use serde_json::json;

use super::markers::Markers;
use super::messages::{Messages, has_role, is_assistant};
use super::template::{Answer, Input, Rendering, Template};
use super::turn_format::{Ending, TurnFormat};
use crate::{Error, Result};

/// Digits, which no filter changes.
const OWN: &str = "9731064";
const OTHER: &str = "8642075";
/// Reasoning, which a generation prompt may stand for.
const THOUGHT: &str = "5297318";

/// Any two times that differ in every field.
const DATES: [i64; 2] = [1_000_000_000, 1_700_000_123];

#[derive(Clone, Copy, PartialEq)]
enum Said {
    System,
    Question,
    Text,
    Reasoned,
    Call,
    TwoCallsWithText,
    Result(usize),
}

use Said::{Call, Question, Reasoned, System, Text, TwoCallsWithText};

const RESULT: Said = Said::Result(0);

/// Those that a template refuses, or fails on, prove nothing and do no harm.
const CONVERSATIONS: [&[Said]; 8] = [
    &[Question, Text],
    &[Question, Text, Question, Text, Question],
    &[System, Question, Text, Question, Text],
    &[System, Text, Question, Text],
    &[Question, Reasoned, Question, Reasoned],
    &[Question, Call],
    &[System, Question, Call, RESULT, Call, RESULT, Text, Question, Text],
    &[Question, TwoCallsWithText, RESULT, Said::Result(1), Reasoned],
];

/// Templates differ in the spellings that they take.
#[derive(Clone, Copy)]
struct Spelling {
    has_parts: bool,
    has_arguments_as_text: bool,
    has_tools: bool,
    has_system_prompt: bool,
}

impl Spelling {
    fn all() -> impl Iterator<Item = Self> {
        (0..16).map(|bits| Self {
            has_parts: bits & 1 != 0,
            has_arguments_as_text: bits & 2 != 0,
            has_tools: bits & 4 != 0,
            has_system_prompt: bits & 8 != 0,
        })
    }

    /// Whether it makes another conversation of this than an earlier spelling does.
    fn is_new_for(self, said: &[Said]) -> bool {
        let has_call = said.contains(&Call) || said.contains(&TwoCallsWithText);
        (has_call || !self.has_arguments_as_text) && !(self.has_system_prompt && said[0] == System)
    }

    fn message(self, said: Said) -> serde_json::Value {
        let content = |text| {
            if self.has_parts { json!([{"type": "text", "text": text}]) } else { json!(text) }
        };
        // Mistral's templates want ids of nine characters.
        let id = |number: usize| format!("call0000{number}");
        let call = |number| {
            let given = json!({"city": OWN});
            let given = if self.has_arguments_as_text { given.to_string().into() } else { given };
            let function = json!({"name": "weather", "arguments": given});
            json!({"id": id(number), "type": "function", "function": function})
        };
        match said {
            System => json!({"role": "system", "content": content(OTHER)}),
            Question => json!({"role": "user", "content": content(OTHER)}),
            Text => json!({"role": "assistant", "content": content(OWN)}),
            Reasoned => json!({"role": "assistant", "content": content(OWN), "reasoning": THOUGHT}),
            Call => json!({"role": "assistant", "content": content(""), "tool_calls": [call(0)]}),
            TwoCallsWithText => {
                json!({"role": "assistant", "content": content(OWN), "tool_calls": [call(0), call(1)]})
            }
            Said::Result(number) => {
                json!({"role": "tool", "name": "weather", "tool_call_id": id(number), "content": content(OTHER)})
            }
        }
    }

    fn spell(self, said: &[Said]) -> Result<Messages> {
        let said = self.has_system_prompt.then_some(&System).into_iter().chain(said);
        let messages = serde_json::Value::from_iter(said.map(|&said| self.message(said)));
        let city = json!({"type": "string", "description": OTHER});
        let parameters =
            json!({"type": "object", "properties": {"city": city}, "required": ["city"]});
        let function = json!({"name": "weather", "description": OTHER, "parameters": parameters});
        let tools = json!([{"type": "function", "function": function}]).to_string();
        Messages::parse(&[&messages.to_string()], self.has_tools.then_some(&*tools))
    }
}

fn input(messages: &Messages) -> Input<'_> {
    let Messages { list, tools, .. } = messages;
    Input { messages: list, tools, add_generation_prompt: false, date: DATES[0] }
}

fn trials() -> impl Iterator<Item = Messages> {
    CONVERSATIONS.into_iter().flat_map(|said| {
        let spellings = Spelling::all().filter(|spelling| spelling.is_new_for(said));
        spellings.filter_map(|spelling| spelling.spell(said).ok())
    })
}

/// Whether the text depends on the date. `None` if no trial renders.
pub fn prints_the_date(template: &Template) -> Option<bool> {
    let differences = trials().filter_map(|messages| {
        let [one, other] = DATES.map(|date| template.render(Input { date, ..input(&messages) }));
        Some(one.ok()?.text != other.ok()?.text)
    });
    differences.max()
}

/// Refuses generation tags that can't be placed in the text.
pub fn check_tags(template: &Template) -> Result<()> {
    for messages in trials() {
        if let Ok(rendering) = template.render(input(&messages)) {
            let blocks = template.generation_blocks(input(&messages), &rendering.text);
            blocks.map_err(|cause| Error::Invalid(cause.to_string()))?;
        }
    }
    Ok(())
}

pub fn prove(template: &Template, markers: Markers) -> Result<TurnFormat> {
    let mut learner = Learner {
        template,
        format: TurnFormat {
            markers,
            prompts: Vec::new(),
            preamble: String::new(),
            after_text: Ending::default(),
            after_call: Ending::default(),
        },
    };
    learner.learn_text()?;
    learner.learn_calls();
    learner.format.preamble = learner.preamble().unwrap_or_default();
    for messages in trials() {
        if let Ok(mut rendering) = template.render(input(&messages)) {
            let answers = learner.format.answers(&mut rendering);
            // Llama 3.1 takes the first message for the user's, whatever its role.
            let first = messages.list.iter().find(|message| !has_role(message, "system"));
            check_others(&rendering.text, &answers)?;
            if !first.is_some_and(is_assistant) {
                check_own(&rendering, &answers)?;
            }
        }
    }
    Ok(learner.format)
}

fn is_trained(at: usize, answers: &[Answer]) -> bool {
    answers.iter().flat_map(|answer| &answer.spans).any(|span| span.contains(&at))
}

fn check_own(Rendering { text, turns, .. }: &Rendering, answers: &[Answer]) -> Result<()> {
    let is_in_turn =
        |at| turns.iter().any(|it| is_assistant(&it.message) && it.range.contains(&at));
    if text.match_indices(OWN).all(|(at, _)| is_trained(at, answers))
        && text.match_indices(THOUGHT).all(|(at, _)| is_in_turn(at))
    {
        return Ok(());
    }
    Err(unproved("it doesn't print each message while a loop is at that message"))
}

fn check_others(text: &str, answers: &[Answer]) -> Result<()> {
    if text.match_indices(OTHER).any(|(at, _)| is_trained(at, answers)) {
        return Err(unproved("it prints another role's text within such a turn"));
    }
    Ok(())
}

fn unproved(cause: &str) -> Error {
    Error::Invalid(format!(
        "the assistant's turns can't be told in this chat template's text, since {cause}. Put {{% generation %}} and {{% endgeneration %}} around what the assistant generates, with its stop token"
    ))
}

struct Learner<'a> {
    template: &'a Template,
    format: TurnFormat,
}

impl Learner<'_> {
    fn render(&self, spelling: Spelling, said: &[Said]) -> Result<Rendering> {
        self.template.render(input(&spelling.spell(said)?))
    }

    /// The first spelling in which the template prints each of the assistant's messages.
    fn spelling_for(&self, said: &[Said]) -> Result<Spelling> {
        let own = said.iter().filter(|said| matches!(said, Text | Call)).count();
        let mut first_failure = None;
        for spelling in Spelling::all() {
            let failure = match self.render(spelling, said) {
                Ok(rendering) if rendering.text.matches(OWN).count() >= own => return Ok(spelling),
                Ok(_) => "it leaves out the assistant's text".into(),
                Err(cause @ Error::Invalid(_)) => return Err(cause),
                Err(cause) => format!("on a plain conversation {cause}"),
            };
            first_failure.get_or_insert(failure);
        }
        Err(unproved(&first_failure.unwrap_or_default()))
    }

    fn learn_text(&mut self) -> Result<()> {
        let said = [Question, Text, Question];
        let spelling = self.spelling_for(&said[..2])?;
        let mut rendering = self.render(spelling, &said[..2])?;
        let answers = self.format.answers(&mut rendering);
        check_own(&rendering, &answers)?;
        check_others(&rendering.text, &answers)?;

        let prompt = self.generation_prompt(spelling, &said[..1]);
        let unlike = || unproved("its generation prompt is not how such a turn begins");
        self.format.prompts.push(prompt.ok_or_else(unlike)?);
        let ending = self.ending(spelling, &said, |closing| !closing.trim().is_empty());
        self.format.after_text = ending.ok_or_else(|| unproved("no token ends such a turn"))?;
        Ok(())
    }

    /// Many templates print no calls. Those that do may end them, and go on after them, in their own way.
    fn learn_calls(&mut self) {
        let said = [Question, Call, RESULT, Text];
        let prompt =
            Spelling::all().find_map(|spelling| self.generation_prompt(spelling, &said[..3]));
        self.format.prompts.extend(prompt);
        let Ok(spelling) = self.spelling_for(&said) else {
            self.format.after_call = self.format.after_text.clone();
            return;
        };
        let TurnFormat { markers, after_text, .. } = &self.format;
        // Where text has no stop of its own, a `</tool_call>` is none either.
        let is_stop = |closing: &str| !after_text.is_next_marker && markers.ends_with_one(closing);
        self.format.after_call = self.ending(spelling, &said[..3], is_stop).unwrap_or_default();
    }

    /// How the first turn begins, both if it is a question and if it is an answer.
    fn preamble(&self) -> Option<String> {
        let spelling = self.spelling_for(&[Text]).ok()?;
        let first_turn = |said| {
            let Rendering { text, turns, .. } = self.render(spelling, &[said]).ok()?;
            Some(text[turns.first()?.range.clone()].to_owned())
        };
        let (question, answer) = (first_turn(Question)?, first_turn(Text)?);
        let [question, answer] = [&question, &answer].map(|text| self.format.markers.split(text));
        let pairs = question.into_iter().zip(answer);
        Some(pairs.map_while(|(one, other)| (one == other).then_some(one)).collect())
    }

    /// What a generation prompt after `said` has of the assistant's next turn. Some templates print
    /// it, or a part of it, with the message before.
    fn generation_prompt(&self, spelling: Spelling, said: &[Said]) -> Option<Vec<String>> {
        let messages = spelling.spell(said).ok()?;
        let prompting = Input { add_generation_prompt: true, ..input(&messages) };
        let prompted = self.template.render(prompting).ok()?.text;
        let answered = self.render(spelling, &[said, &[Text]].concat()).ok()?;
        let turn = answered.turns.iter().rfind(|turn| is_assistant(&turn.message))?;
        // Earlier text may change once an answer follows, so the two are compared from the last message on.
        let [prompted, before_turn] = [&*prompted, &answered.text[..turn.range.start]]
            .map(|text| text.rsplit_once(OTHER).map_or(text, |(_, after)| after));
        let prompt = prompted.strip_prefix(before_turn);
        let prompt = prompt.or_else(|| before_turn.starts_with(prompted).then_some(""))?;
        Some(self.format.markers.split(prompt).into_iter().map(String::from).collect())
    }

    /// How the answer in `said` ends, which has a question, that answer and one more message.
    /// `None` if nothing stops it.
    fn ending(
        &self,
        spelling: Spelling,
        said: &[Said],
        has_stop: impl Fn(&str) -> bool,
    ) -> Option<Ending> {
        let (at_the_end, _) = self.closing(spelling, &said[..2])?;
        // A template may take just one exchange.
        let Some((closing, rest)) = self.closing(spelling, said) else {
            return has_stop(&at_the_end).then(Ending::default);
        };
        let is_next_marker = !has_stop(&closing);
        let next =
            if is_next_marker { self.format.markers.length_through_first(&rest)? } else { 0 };
        let whole = closing + &rest[..next];
        let missing = whole.strip_prefix(&at_the_end).filter(|_| !has_stop(&at_the_end));
        Some(Ending { is_next_marker, missing_at_the_end: missing.unwrap_or_default().into() })
    }

    /// What the first answer has after the assistant's own text, and all that follows the answer.
    fn closing(&self, spelling: Spelling, said: &[Said]) -> Option<(String, String)> {
        let mut rendering = self.render(spelling, said).ok()?;
        let answers = self.format.answers(&mut rendering);
        let span = answers.first()?.spans.first()?.clone();
        let (_, closing) = rendering.text[span.clone()].rsplit_once(OWN)?;
        Some((closing.into(), rendering.text[span.end..].into()))
    }
}
