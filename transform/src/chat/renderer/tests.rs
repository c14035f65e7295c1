use serde_json::json;

use super::*;

const PROMPT: &str = "{% if add_generation_prompt %}<assistant>{% endif %}";
const PLAIN: &str = "{% for m in messages %}<{{ m.role }}>{{ m.content }}<end>{% endfor %}";

fn options(template: &str) -> ChatOptions {
    ChatOptions { template: Some(format!("{template}{PROMPT}")), ..ChatOptions::default() }
}

/// The text, with what is trained on in braces.
fn shown(options: &ChatOptions, messages: &serde_json::Value) -> Result<String> {
    let renderer = Renderer::new(options, Vec::new())?;
    let (mut text, spans) = renderer.render(&[&messages.to_string()], None, None)?;
    for span in spans.iter().rev() {
        text.insert(span.end, '}');
        text.insert(span.start, '{');
    }
    Ok(text)
}

/// A letter for each message's role, in upper case for `weight: 0`. Its content is its number.
fn talk(roles: &str) -> serde_json::Value {
    let message = |(number, letter): (usize, char)| {
        let role = if letter.eq_ignore_ascii_case(&'u') { "user" } else { "assistant" };
        json!({"role": role, "content": number.to_string(), "weight": u8::from(letter.is_lowercase())})
    };
    roles.chars().enumerate().map(message).collect()
}

#[test]
fn any_loop_over_the_messages_shows_their_turns() {
    let body = "<{{ m.role }}>{{ m.content }}<end>";
    for template in [
        PLAIN.into(),
        format!("{{%- for m in messages -%}}\n  {body}\n{{%- else %}}none{{% endfor -%}}\n"),
        format!(
            "{{% for i in range(messages | length) %}}{{% set m = messages[i] %}}{body}{{% endfor %}}"
        ),
        format!(
            "{{% macro turn(m) %}}{body}{{% endmacro %}}{{% for m in messages %}}{{{{ turn(m) }}}}{{% endfor %}}"
        ),
        format!(
            "{{# {{% for #}}{{{{ '{{% endfor %}}' and '' }}}}{{% set d = {{1: {{2: '%}}'}}}} %}}{PLAIN}"
        ),
        format!(
            "{{% for m in messages + messages %}}{{% if loop.index > 4 %}}{{% break %}}{{% endif %}}{body}{{% endfor %}}"
        ),
    ] {
        assert_eq!(
            shown(&options(&template), &talk("uaua")).unwrap(),
            "<user>0<end><assistant>{1<end>}<user>2<end><assistant>{3<end>}",
            "{template}"
        );
    }
}

#[test]
fn a_stop_that_is_printed_with_the_next_turn_is_trained_on_and_added_at_the_end() {
    let by_role = "{% for m in messages %}<{{ m.role }}>{{ m.content }}{% endfor %}";
    assert_eq!(
        shown(&options(by_role), &talk("uaua")).unwrap(),
        "<user>0<assistant>{1<user>}2<assistant>{3<user>}"
    );
    let between = PLAIN.replace("<end>", "{{ '' if loop.last else '<end>' }}");
    let between = ChatOptions { template: Some(between), ..ChatOptions::default() };
    assert!(shown(&between, &talk("ua")).unwrap().ends_with("1<end>}"));
}

#[test]
fn turns_that_cannot_be_proved_are_refused_unless_nothing_needs_them() {
    let gathered = format!("{{% set all %}}{PLAIN}{{% endset %}}{{{{ all }}}}");
    let quoting = PLAIN.replace("<end>", "{{ messages[0].content }}<end>");
    let endless = "{% for m in messages %}{{ m.role }}: {{ m.content }}\n{% endfor %}";
    for (template, cause) in [
        (&*gathered, "while a loop"),
        (&quoting, "another role's text"),
        (endless, "no token ends"),
    ] {
        let error = Renderer::new(&options(template), Vec::new()).err().unwrap().to_string();
        assert!(error.contains(cause) && error.contains("{% generation %}"), "{error}");
        let all = ChatOptions { train_on: TrainOn::All, ..options(template) };
        assert!(shown(&all, &talk("ua")).is_ok());
        assert!(!shown(&all, &talk("uA")).unwrap_err().is_of_one_row());
    }
}

#[test]
fn weights_hold_for_tags_in_macros_and_for_messages_that_the_template_makes() {
    let tagged = "{% macro say(m) %}{% generation %}{{ m.content }}<end>{% endgeneration %}{% endmacro %}\
        {% for m in messages %}<{{ m.role }}>{{ say(m) if m.role == 'assistant' else m.content ~ '<end>' }}{% endfor %}";
    let copied = format!(
        "{{% set ns = namespace(all=[]) %}}{{% for m in messages %}}{{% set ns.all = ns.all + [dict(m)] %}}{{% endfor %}}{}",
        PLAIN.replace("in messages", "in ns.all")
    );
    for template in [PLAIN, tagged, &copied] {
        let on =
            |train_on, roles| shown(&ChatOptions { train_on, ..options(template) }, &talk(roles));
        let just_the_last = "<user>0<end><assistant>1<end><user>2<end><assistant>{3<end>}";
        assert_eq!(on(TrainOn::Assistant, "uAua").unwrap(), just_the_last);
        assert_eq!(on(TrainOn::Last, "uaua").unwrap(), just_the_last);
        assert!(!on(TrainOn::Last, "uauA").unwrap().contains('{'));
        assert_eq!(
            on(TrainOn::All, "uAu").unwrap(),
            "{<user>0<end><assistant>}1<end>{<user>2<end>}"
        );
    }
    let all = ChatOptions { train_on: TrainOn::All, ..options(PLAIN) };
    assert_eq!(shown(&all, &talk("Ua")).unwrap(), "<user>0<end>{<assistant>1<end>}");
    let half = json!([{"role": "assistant", "content": "", "weight": 0.5}]);
    assert!(shown(&all, &half).unwrap_err().to_string().contains("0 or 1"));
}

#[test]
fn results_within_the_assistants_turn_are_not_trained_on() {
    let template = "{% for m in messages %}<{{ m.role }}>{{ m.tool_calls and 'call' }}\
        {% for r in m.tool_responses %}<result>{{ r.response }}</result>{% endfor %}{{ m.content }}<end>{% endfor %}";
    let messages = json!([
        {"role": "user", "content": "q"},
        {"role": "assistant", "tool_calls": [1], "tool_responses": [{"response": 1}, {"response": 2}], "content": "a"},
    ]);
    assert_eq!(
        shown(&options(template), &messages).unwrap(),
        "<user>q<end><assistant>{call<result>}1</result><result>2</result>{a<end>}"
    );
}

#[test]
fn sharegpt_and_the_names_of_reasoning_are_translated() {
    let messages = json!([
        {"from": "human", "value": "q", "weight": null},
        {"from": "function_call", "value": r#"{"name": "f", "arguments": {"a": null}}"#, "reasoning": "r"},
        {"from": "observation", "value": "o"},
        {"from": "gpt", "value": "a"},
    ]);
    let parsed = Messages::parse(&[&messages.to_string()], None).unwrap();
    let text = jinja::environment().unwrap();
    let text =
        text.render_str("{{ m | tojson }}", Value::from_pairs([("m", parsed.list)])).unwrap();
    let call = json!({"type": "function", "function": {"name": "f", "arguments": {"a": null}}});
    assert_eq!(
        text.parse::<serde_json::Value>().unwrap(),
        json!([
            {"role": "user", "content": "q"},
            {"role": "assistant", "content": "", "tool_calls": [call], "reasoning": "r", "thinking": "r", "reasoning_content": "r"},
            {"role": "tool", "content": "o"},
            {"role": "assistant", "content": "a"},
        ])
    );
    assert!(Messages::parse(&[r#"[{"from": "Alice", "value": ""}]"#], None).is_err());
}

#[test]
fn only_a_date_that_is_printed_is_reported_and_a_given_one_is_used() {
    let dated = options(&format!("{{{{ day or strftime_now('%Y-%m-%d%Z') }}}}{PLAIN}"));
    let renderer = Renderer::new(&dated, Vec::new()).unwrap();
    let on = |date| renderer.render(&[&talk("ua").to_string()], None, date).unwrap().0;
    assert!(on(Some(86_400)).starts_with("1970-01-02<user>"));
    assert_eq!(on(Some(renderer.date().unwrap())), on(None));

    let date_of = |options: &ChatOptions| Renderer::new(options, Vec::new()).unwrap().date();
    let with = |json: &str| ChatOptions { variables: Some(json.into()), ..dated.clone() };
    assert!(date_of(&with(r#"{"other": 1}"#)).is_some());
    assert!(date_of(&with(r#"{"day": "Monday"}"#)).is_none());
    assert!(date_of(&options(&format!("{{# strftime_now #}}{PLAIN}"))).is_none());
}
