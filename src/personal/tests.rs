use proptest::prelude::*;
use serde_json::{Value, json};

use super::contacts::{addresses_in_json, is_address, phones};
use super::*;
use crate::json::Json;
use crate::testing::{respell, seeded};

fn key() -> PlaceholderKey {
    PlaceholderKey::new(&[7; 32]).unwrap()
}

fn keys(names: &[&str]) -> PersonalKeys {
    let mut keys = PersonalKeys::default();
    keys.add(names.iter().copied());
    keys
}

fn hide_text(message: &str, names: &[&str]) -> Value {
    let hidden = Hider::new(key().on("acme"), &keys(names)).message(message.as_bytes());
    serde_json::from_str(hidden.as_deref().unwrap_or(message)).unwrap()
}

fn hide(message: &Value, names: &[&str]) -> Value {
    hide_text(&message.to_string(), names)
}

fn text_result(text: &str) -> Value {
    json!({"content": [{"type": "text", "text": text}]})
}

fn detail() -> impl Strategy<Value = Value> {
    prop_oneof![
        any::<String>().prop_filter("blank", |text| !text.trim().is_empty()).prop_map(Value::from),
        r"[a-zA-Zé][a-z0-9.+'_-]{0,40}@[a-z]{1,30}\.(example|test)".prop_map(Value::from),
        r#"[A-Z"\\{\[][a-z "\\:{}\[\]\n]{0,300}"#.prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
    ]
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn a_placeholder_comes_back_as_exactly_its_value_and_on_no_other_site(value in detail(), seed: u64) {
        let data = json!({"rows": [{"who": value}]});
        let result = json!({"content": [{"type": "text", "text": respell(&data, seed)}], "structuredContent": data});
        let hidden = hide_text(&respell(&result, seed), &["who"]);
        let in_text: Value = serde_json::from_str(hidden["content"][0]["text"].as_str().unwrap()).unwrap();
        prop_assert_eq!(&in_text, &hidden["structuredContent"]);
        let placeholder = in_text["rows"][0]["who"].as_str().unwrap();
        prop_assert!(has_placeholder(placeholder));
        prop_assert_eq!(is_address(placeholder), value.as_str().is_some_and(is_address));

        let back = |site| reveal(Json::own(respell(&in_text, seed)), &keys(&["who"]), key().on(site));
        prop_assert_eq!(serde_json::from_slice::<Value>(back("acme").unwrap().raw()).unwrap(), data);
        prop_assert!(back("acme2").is_err());
    }

    #[test]
    fn any_text_gives_json_with_no_address_in_it(before in r#"["\\{}\[\]:, \na1]{0,12}"#, after in r#"["\\{}\[\]:, \na1]{0,12}"#) {
        let hidden = hide(&text_result(&format!("{before} ada@mail.example {after}")), &["a"]);
        prop_assert!(!hidden.to_string().contains("mail.example"), "{hidden}");
    }
}

#[test]
fn a_name_is_hidden_however_the_text_around_it_is_written() {
    for text in [
        r#"Found one: {"last_name": "Lovelace"}. Done."#,
        "```json\n[\n {\"Last_Name\": \"Lovelace\"}\n]\n```",
        r#"{"last_name": "Lovelace"#,
        r#""{\"last_name\":\"Lovelace\"}""#,
        r#"{"last_name":"Lovelace","link":"/people/lovelace","note":"Met LOVELACE today"}"#,
        r#"{"billing":{"lines":["Lovelace"]}}"#,
        r#"{"notes":[{"title":"Lovelace"}]}"#,
        "<li><b>Last name:</b> Lovelace</li>",
        "1. id: 7, lastName: Lovelace",
        "<contact><last_name>Lovelace</last_name></contact>",
        "Contact 7\n- **Last name:** Lovelace\r\nStatus: subscribed, Ms Lovelace",
    ] {
        let hidden = hide(&text_result(text), &["last_name", "billing", "notes.title"]).to_string();
        assert!(!hidden.to_lowercase().contains("lovelace") && has_placeholder(&hidden), "{hidden}");
    }
}

#[test]
fn the_protocols_own_members_and_other_data_stay() {
    let image = json!({"type": "image", "mimeType": "image/png", "data": "AA/+12345678901/AA"});
    let data = json!({
        "text": "", "type": null, "title": "Annual report", "tags": [{"title": "VIP"}], "file": "logo@2x.png",
        "padding_mobile": "12px", "sent": "Mon Jan 4 15:00:00 +0100 2027", "total": 10115, "at": "2027-01-04 10:20:30",
    });
    let result = json!({"content": [{"type": "text", "text": data.to_string()}, image], "structuredContent": data});
    assert_eq!(hide(&result, &["text", "type", "content", "data", "notes.title"]), result);
    let hidden = hide(&json!({"structuredContent": {"name": "Ann", "title": "Annual report"}}), &["name"]);
    assert_eq!(hidden["structuredContent"]["title"], "Annual report");
}

#[test]
fn contacts_are_hidden_in_keys_links_and_text_files() {
    use base64::prelude::*;
    let placeholder = key().on("acme").of_text("ada@mail.example");
    let data = json!({"ada@mail.example": "/out?to=ada%40mail.example", "workPhone": 5551234567_u64});
    let file = json!({"uri": "crm://all.csv", "blob": BASE64_STANDARD.encode("7,'ada@mail.example'")});
    let hidden = hide(&json!({"structuredContent": data, "contents": [file]}), &[]);
    assert_eq!(hidden["structuredContent"][&placeholder], format!("/out?to={placeholder}"));
    assert!(has_placeholder(hidden["structuredContent"]["workPhone"].as_str().unwrap()));
    assert_eq!(hidden["contents"][0]["blob"], BASE64_STANDARD.encode(format!("7,'{placeholder}'")));
}

#[test]
fn phone_numbers_are_found_whole_in_their_usual_forms() {
    for number in [
        "+44 20 7946 0958",
        "+1 (555) 010-4477",
        "+4930901820",
        "(555) 010-4477",
        "555.010.4477",
        "1-555-010-4477",
        "020 7946 0958",
        "(02) 5550 1234",
        "030/901820",
        "06 39 98 12 34",
    ] {
        assert_eq!(phones(&format!("Call {number}.")).next(), Some(5..5 + number.len()), "{number}");
    }
}

#[test]
fn addresses_are_found_under_any_number_of_escapes() {
    let inner = json!({"path": r"C:\users", "note": "Hi,\nJosé@Mail.example", "to": "a%2Bb%40mail.example"});
    let outer = respell(&json!({"text": respell(&inner, 1)}), 2);
    let mut found = addresses_in_json(outer.as_bytes());
    found.sort();
    assert_eq!(found, ["a+b@mail.example", "josé@mail.example"]);
}

#[test]
fn a_placeholder_is_refused_anywhere_but_as_a_whole_personal_value() {
    let key = key();
    for placeholder in ["ada@mail.example", "Lovelace"].map(|value| key.on("acme").of_text(value)) {
        let back = |arguments: Value| reveal(Json::of(&arguments), &keys(&["who"]), key.on("acme"));
        assert!(back(json!({"who": [placeholder.to_uppercase()]})).is_ok());
        for arguments in [
            json!({"title": placeholder}),
            json!({"who": format!("Dear {placeholder}")}),
            json!({"who": placeholder.get(1..)}),
            json!({"who": {&placeholder: 1}}),
            json!({"phone": placeholder}),
        ] {
            assert!(back(arguments.clone()).is_err(), "{arguments}");
        }
    }
}

#[test]
fn a_very_long_value_gets_a_short_placeholder_that_opens_nothing() {
    let key = key();
    let [longest, longer] = [16 << 10, 17 << 10].map(|length| key.on("acme").of_text(&"x".repeat(length)));
    assert_eq!(key.on("acme").open(&longest), Some(Revealed::Text("x".repeat(16 << 10))));
    assert!(longer.len() < 40 && has_placeholder(&longer) && key.on("acme").open(&longer).is_none());
}

#[test]
fn what_is_encoded_for_a_page_or_a_url_is_hidden_too() {
    let key = key();
    for (value, forms) in [
        ("O'Brien", &["O&#039;Brien", "O&#8217;Brien", "o’brien"][..]),
        ("Müller", &["MÜLLER", "M&uuml;ller", "M%C3%BCller", r"M\u00fcller"]),
        ("van Dyke", &["van+Dyke", "van%20Dyke", "van-dyke", "van&nbsp;Dyke"]),
        ("ada@mail.example", &["ada&#64;mail.example", "&#97;da&#x40;mail.example"]),
        ("+1 555 010-4477", &["+1\u{a0}555\u{a0}010\u{2011}4477", "%2B1%20555%20010-4477"]),
        ("Li", &["li"]),
    ] {
        for form in forms {
            let data = json!({"name": value, "page": format!("<li>É&amp; {form}.</li>")});
            let page = format!("<li>É&amp; {}.</li>", key.on("acme").of_text(value));
            assert_eq!(hide(&json!({"structuredContent": data}), &["name"])["structuredContent"]["page"], page);
        }
    }
}
