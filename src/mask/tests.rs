//! A corpus of planted secrets and of look-alikes, both model-labelled. Token-shaped samples are
//! put together at run time, so that secret scanners find none in the repository.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use proptest::prelude::*;
use rand::SeedableRng;
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use serde_json::{Value, json};

use super::*;
use crate::testing::{any_json, respell, seeded};

const OWN: &str = "Zq/7+é \"own\" p&ss";
const MIXED: &str = "abcdefghijkmnpqrstuvwxyzABCDEFGHJKLMNPQRSTUVWXYZ0123456789012345";
const HEX: &str = "0123456789abcdef";

fn masker() -> Masker {
    Masker::new(Arc::new(KnownSecrets::new([OWN], 8)), &[])
}

fn random(alphabet: &str, length: usize) -> String {
    let mut rng = StdRng::seed_from_u64(length as u64);
    (0..length).map(|_| char::from(*alphabet.as_bytes().choose(&mut rng).unwrap())).collect()
}

fn masked(masker: &Masker, json: &str) -> Value {
    serde_json::from_str(&masker.json(json.as_bytes()).unwrap_or(json.to_owned())).unwrap()
}

/// A value as an argument, in a WordPress reply with PHP's escapes, and in a log within a reply.
fn places(value: &Value) -> [String; 4] {
    let php = |value: &Value| value.to_string().replace('/', "\\/");
    let reply = json!({"content": [{"type": "text", "text": php(value)}], "structuredContent": {"data": value}});
    [value.to_string(), respell(value, 1), php(&reply), php(&json!([{"log": php(&reply)}]))]
}

fn planted() -> Vec<(Value, String)> {
    let secret = "pl4nt3d-Xy9";
    let names = "password Password PASSWORD pAsSwOrD pass_word passwd pwd user_pass smtp_pass db-password dbpassword \
        newPassword password2 password_confirmation password_hash password_for_db passphrase passcode secret client_secret \
        clientSecret webhook_secret secret_key secret_key_base SecretAccessKey aws_secret_access_key token access_token \
        refreshToken id_token auth-token X-Auth-Token csrf_token session_token bot_token api_key apiKey APIKey apikey \
        X-API-Key api.key api_keys stripe_api_key_live mailgun_api_key private_key privateKeyPem license_key consumer_key \
        encryption_key signing_key user_activation_key AUTH_KEY NONCE_SALT LOGGED_IN_KEY Authorization proxy-authorization \
        Cookie Set-Cookie credentials creds jwt bearer otp pin cvv recovery_codes application_password basic_auth tokens";
    let mut values: Vec<_> = names.split_whitespace().map(|name| json!({name: secret})).collect();
    values.extend([
        json!({"API Key": secret}),
        json!({"credentials": {"smtp": [{"phrase": secret}]}}),
        json!({"name": "api_key", "value": secret}),
        json!({"value": secret, "name": "Authorization"}),
        json!({"option_name": "smtp_password", "option_value": secret}),
        json!({"meta_key": "_stripe_secret", "meta_value": [secret]}),
        json!({"Key": "DB_PASSWORD", "Value": secret}),
        json!({"label": "API token", "value": secret}),
        json!({"headers": [["X-API-Key", secret]]}),
    ]);
    #[rustfmt::skip]
    let texts = [
        "https://a.example/x?page=2&access_token=@@&b=1", "https://a.example/cb#id_token=@@", "/hook?api_key=@@",
        "https://a.example/?user[password]=@@", "https://a.example/?user%5Bpassword%5D=@@",
        "next=https%3A%2F%2Fa.example%2F%3Ftoken%3D@@%26x%3D1", "https://admin:@@@a.example/wp-admin",
        "mysql://wp:@@@db.example:3306/wp", "redis://:@@@cache.example", "mongodb+srv://app:p@ss@@@c.example/db",
        "Server=db;User Id=sa;Password=@@;Trusted=no", "host=db user=wp password=@@ dbname=wp", "Uid=a;Pwd=@@",
        "AccountName=a;AccountKey=@@;Suffix=b", "GET / HTTP/1.1\r\nAuthorization: Bearer @@\r\nAccept: */*",
        "Authorization: Token @@", "Cookie: a=b; sid=@@", "X-API-Key: @@", "curl -H 'X-Auth-Token: @@' https://a.example",
        "curl -s -u admin:@@ https://a.example", "curl --user \"admin:two @@\" https://a.example",
        "A=1\nDB_PASSWORD=@@\nB=2", "export STRIPE_SECRET=\"two @@\"", "SMTP_PASS=two @@", "API_TOKEN = '@@'",
        "define( 'DB_PASSWORD', '@@' );", "define('AUTH_SALT', 'a\\'b|@@');", "define(\"SECURE_AUTH_KEY\",\"@@\");",
        "$config['api_key'] = '@@';", "array('password' => '@@')", "[password] => @@", "update_option('smtp_pass', '@@')",
        "a:2:{s:4:\"host\";s:1:\"h\";s:8:\"password\";s:11:\"@@\";}", "O:1:\"C\":1:{s:7:\"api_key\";s:14:\"a\";@@\";}",
        "smtp:\n  password: @@\n  port: 25", "<password>@@</password>", "<input name=\"password\" value=\"@@\">",
        "[contact-form api_key=\"@@\"]", "Request failed: {\"client_secret\":\"@@\"} was sent",
        "log: {\\\"token\\\":\\\"@@\\\"}", "{'password': '@@'}", "mysql --password=@@ wp", "tool --token @@ run",
        "my password is @@, thanks", "Your API key: @@", "login ok, password: @@",
    ];
    values.extend(texts.map(|text| text.replacen("@@", secret, 1).into()));
    let mut planted: Vec<_> = values.into_iter().map(|value| (value, secret.to_owned())).collect();

    #[rustfmt::skip]
    let tokens = [
        ("gh", "p_", MIXED, 36), ("gh", "s_", MIXED, 36), ("github", "_pat_", MIXED, 60), ("gl", "pat-", MIXED, 20),
        ("AK", "IA", "ABCDEFGH2345", 16), ("AI", "za", MIXED, 35), ("GOC", "SPX-", MIXED, 28), ("ya", "29.", MIXED, 60),
        ("s", "k-", MIXED, 48), ("s", "k-proj-", MIXED, 64), ("s", "k-ant-api03-", MIXED, 80), ("s", "k_live_", MIXED, 24),
        ("r", "k_test_", MIXED, 24), ("wh", "sec_", MIXED, 32), ("xo", "xb-1234567890-", MIXED, 24), ("ke", "y-", HEX, 32),
        ("S", "G.aaaaaaaaaaaaaaaaaaaaaa.", MIXED, 43), ("xkey", "sib-", HEX, 64), ("S", "K", HEX, 32), ("c", "s_", HEX, 40),
        ("shp", "at_", HEX, 32), ("np", "m_", MIXED, 36), ("h", "f_", MIXED, 34), ("dop", "_v1_", HEX, 64),
        ("123456789", ":AA", MIXED, 33), ("s", "w_", MIXED, 43), ("$P", "$", MIXED, 31), ("$wp$2", "y$10$", MIXED, 53),
        ("ey", "JhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.", MIXED, 43), ("Bearer", " ", MIXED, 30), ("Basic", " ", MIXED, 28),
        ("https://hooks.slack", ".com/services/T000/B000/", MIXED, 24), ("https://discord", ".com/api/webhooks/1/", MIXED, 60),
        ("https://a.example/wp-json/flowmattic", "/v1/mcp-server/", MIXED, 20), ("https://a.example/?k", "ey=", MIXED, 32),
        ("https://a.example/?X-Amz-Sig", "nature=", HEX, 64), ("-----BEGIN RSA PRIV", "ATE KEY-----\n", MIXED, 200),
    ];
    for (start, prefix, alphabet, length) in tokens {
        let body = random(alphabet, length);
        planted.push((json!({"note": format!("use\n{start}{prefix}{body} today")}), body));
    }
    planted.push((json!({"list": format!("{}-us21", random(HEX, 32))}), random(HEX, 32)));
    planted.push((json!({"key": random(MIXED, 32)}), random(MIXED, 32)));
    planted.push((json!({"password": 48151623}), "48151623".into()));
    planted.push((json!("sign in with Xk3P 9QzL m2Vb 7TcR w8Hd 4NfJ please"), "9QzL m2Vb".into()));
    planted.push((json!({"debug": format!("saw {OWN}.")}), "own".into()));
    planted.push((json!("saw Zq%2F7%2B%C3%A9+%22own%22+p%26ss"), "own".into()));
    planted.push((json!(STANDARD.encode(OWN)), STANDARD.encode(OWN).split_at(12).0.into()));
    planted
}

fn look_alikes() -> Vec<Value> {
    let counts = "max_tokens maxTokens total_tokens input_tokens output_tokens tokens token_count tokens_used \
        password_length min_password_length token_ttl pass_rate code status_code zip_code key salt session auth";
    let names = "author author_name authors authority authored_by post_author keyword keywords keyboard monkey hockey key \
        meta_key sort_key primary_key cache_key public_key site_key idempotency_key foreign_key key_name key_id api_key_id \
        passenger passport bypass compass passage passed boarding_pass password_hint password_policy password_reset_url \
        has_password is_secret secret_name secretary token_type token_url tokenizer next_page_token pageToken nextToken \
        continuation_token progressToken design_tokens credit credits accredited cookie_policy cookie_name cookies_enabled \
        shipping opinion pinned map_pin spinner footprint signature design signal signup_url assigned session session_title \
        code country_code coupon_code postcode barcode encoding nonce_field auth_type authorization_url salt asphalt";
    let mut values: Vec<_> = counts.split_whitespace().map(|name| json!({name: 512})).collect();
    values.extend(names.split_whitespace().map(|name| json!({name: "Ordinary value-7"})));
    values.extend([
        json!({"password": ""}),
        json!({"password": null}),
        json!({"secret": false}),
        json!({"name": "city", "value": "Lisbon"}),
        json!({"key": "field_5f8a1b2c3d4e5", "value": "Blue"}),
        json!({"fields": ["password", "user_email"]}),
        json!({"columns": ["api_key", "Created", "Owner"]}),
        json!({"sha256": random(HEX, 64), "etag": random(HEX, 32), "commit": random(HEX, 40), "id": random(MIXED, 24)}),
    ]);
    #[rustfmt::skip]
    let texts = [
        "550e8400-e29b-41d4-a716-446655440000", "01ARZ3NDEKTSV4RRFFQ69G5FAV", "cus_NffrFeUfNV2Hib", "pi_3MtwBwLkdIwHu7ix28a3tqPa",
        "https://a.example/blog/risk-management-for-small-teams-2026", "https://a.example/sk-telecom-results-for-2026-in-full",
        "https://a.example/?page=2&author=7&keyword=shoes", "https://a.example:8443/@editor", "https://a.example/?code=SUMMER26",
        "https://a.example/?pageToken=CAUQAA&max_tokens=20", "mailto:pat@customer.example", "git@host.example:team/site.git",
        "ssh://git@host.example/site.git", "Forgot your password? Reset it here.", "The password is incorrect.",
        "Your token is expired, sign in again", "Password: must have twelve characters", "The secret: practice every day",
        "The secret to good bread is time.", "A token of our thanks", "Basic information about the plan", "Basic troubleshooting",
        "the bearer of bad news", "Bearer authentication is required", "Pass the salt, please.", "Key takeaways: be brief",
        "Cookies help us run this site", "This week they will send some more mail", "4111 1111 2026 2027 2028 2029",
        "WILL THEY SEND SOME MORE MAIL", "max_tokens=512", "tokens: 1500", "password_required=true", "remember_password=false",
        "define( 'WP_DEBUG', true );", "define( 'DB_NAME', 'wordpress' );", "DB_HOST=localhost\nDB_USER=wp",
        "a:1:{s:6:\"author\";s:3:\"Pat\";}", "Content-Type: application/json", "Author: Pat Doe", "<author>Pat</author>",
        "<input type=\"password\" name=\"pwd\">", "'username', 'password', 'email'", "if (token == null) return;",
        "-----BEGIN CERTIFICATE-----\nMIIB\n-----END CERTIFICATE-----", "[gallery ids=\"1,2\" key=\"main\"]", "task_live_preview",
        "data:image/png;base64,iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJ", "Größe: 12 € – café", "2027-01-02T10:00:00Z",
    ];
    values.extend(texts.map(Value::from));
    values
}

#[test]
fn no_planted_secret_is_left() {
    let (masker, planted) = (masker(), planted());
    assert!(planted.len() >= 150);
    let leaks = |(value, secret): &&(Value, String)| {
        places(value).iter().any(|json| masked(&masker, json).to_string().contains(secret))
    };
    assert_eq!(planted.iter().filter(leaks).map(|(value, _)| value.to_string()).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn no_look_alike_is_touched() {
    let (masker, ordinary) = (masker(), look_alikes());
    assert!(ordinary.len() >= 150, "{}", ordinary.len());
    let changed = |value| places(value).iter().find_map(|json| masker.json(json.as_bytes()));
    assert_eq!(ordinary.iter().filter_map(changed).collect::<Vec<_>>(), [""; 0]);
}

#[test]
fn what_surrounds_a_secret_stays() {
    for (text, expected) in [
        ("https://a.example/?page=2&token=abc123&b=1", "https://a.example/?page=2&token=[masked]&b=1"),
        ("mysql://wp:abc123@db.example/wp", "mysql://wp:[masked]@db.example/wp"),
        ("a:1:{s:8:\"password\";s:3:\"abc\";}", "a:1:{s:8:\"password\";s:8:\"[masked]\";}"),
        ("{\"n\": 1.10, \"api_key\": \"abc\"}", "{\"n\": 1.10, \"api_key\": \"[masked]\"}"),
    ] {
        assert_eq!(masker().text(text), expected);
        assert_eq!(masker().text(expected), expected);
    }
}

#[test]
fn a_secret_within_or_after_a_spared_value_is_masked() {
    for (text, expected) in [
        ("{key:1},{token:abc1},", "{key:1},{token:[masked]},"),
        ("key=a,code=b,, key=a1b2c3d4e5f6g7h8,,", "key=a,code=b,, key=[masked],,"),
        ("key%3Dtoken%3Dabc%26key%3Da1b2c3d4e5f6g7h8%26x", "key%3Dtoken%3D[masked]%26key%3D[masked]%26x"),
        ("see cookie:[cookie:a b' c", "see cookie:[cookie:[masked]' c"),
        (r#"key="a token=\"b\\\"c\" d" pwd="e"#, r#"key="a token=\"[masked]\" d" pwd="[masked]"#),
    ] {
        assert_eq!(masker().text(text), expected);
    }
}

#[test]
fn a_secret_across_the_cut_is_masked_before_it_is_cut() {
    let body = random(MIXED, 36);
    let json = json!({"text": format!("{} gh{}{body} {}", "x".repeat(80), "p_", "é".repeat(900))}).to_string();
    for limit in 80..160 {
        let mut excerpt = Vec::new();
        masker().excerpt(json.as_bytes(), limit, &mut excerpt);
        let excerpt: String = serde_json::from_slice(&excerpt).unwrap();
        assert!(excerpt.len() <= limit && excerpt.contains("xxx") && !excerpt.contains("p_"), "{excerpt}");
    }
}

#[test]
fn personal_data_is_masked_on_request() {
    let json = json!({"note": "pat@customer.example, +44 20 7946 0958, (555) 010-2345", "phone": "0102345", "on": "2027-01-02"});
    assert_eq!(masker().json(json.to_string().as_bytes()), None);
    let masked = masked(&Masker::new(Arc::default(), Personal::ALL), &json.to_string());
    assert_eq!(masked, json!({"note": "[masked], [masked], [masked]", "phone": "[masked]", "on": "2027-01-02"}));
}

#[test]
fn known_values_can_be_masked_alone() {
    let masker = Masker::only(Arc::new(KnownSecrets::new([OWN, "short"], 12)));
    let json = json!({"password": "short", "echo": OWN}).to_string();
    assert_eq!(masked(&masker, &json), json!({"password": "short", "echo": "[masked]"}));
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn masked_json_stays_json(value in any_json(), seed: u64, limit in 0..400usize) {
        let json = respell(&json!({"token": value, "text": format!("password={value}"), "nested": value.to_string()}), seed);
        prop_assert!(masked(&masker(), &json).is_object());
        let mut excerpt = Vec::new();
        masker().excerpt(json.as_bytes(), limit, &mut excerpt);
        prop_assert!(serde_json::from_slice::<Value>(&excerpt).is_ok() && !excerpt.contains(&b'\n'));
    }
}

/// Most of the work is done within the regex engine and `str`, where it cannot be counted. So these tests
/// compare a thread's CPU time at two sizes, which depends on neither the machine's speed nor its load.
#[cfg(target_os = "linux")]
mod growth {
    use std::hint::black_box;
    use std::time::Duration;

    use super::*;

    const SMALL_LEN: usize = 1000;
    const MARGIN: u32 = 3;
    const ATTEMPTS: usize = 5;

    const NAMES: &[&str] = &["key", "code", "password", "tokens", "cookie", "--token", "API key", "<key", "('key"];
    #[rustfmt::skip]
    const SEPARATORS: &[&str] = &[
        "=", ":", ": ", " => ", "%3D", "%5D%3d", ">", " is ", " ", ":[", "={", "=\"", "='", "=`", "\":\"", "\\\":\\\"",
        "', '", "\" value=", "\";s:3:\"", "\";s:9999999:\"",
    ];
    #[rustfmt::skip]
    const PUNCTUATION: &[&str] = &[
        "{", "}", "[", "]", ")", ",", ".", "!", ":", ";", "&", "<", "-", " ", "\n", "\r", "\"", "'", "\\", "\\\"",
        "\\u0022", "%26", "%40", "@", "/", "+", "1", "a", "é",
    ];
    #[rustfmt::skip]
    const SHAPE_PARTS: &[&str] = &[
        "-----BEGIN ", "PRIVATE KEY-----", "-----END ", "eyJ", "aaaaaaaa.", "ghp_", "sk-", "SG.", "xoxb-", "-us1", ":AA",
        "$argon2", "wordpress_", "Bearer ", "Xk3P ", "curl ", "-u ", "a://", "a://u:", "a@b.cc", "a%40b.cc", "555-",
        "\"name\":", "\"value\":", HEX, OWN,
    ];

    fn thread_cpu_time() -> Duration {
        // The kernel brings the figure up to date when the thread stops running.
        std::thread::sleep(Duration::from_nanos(1));
        let statistics = std::fs::read_to_string("/proc/thread-self/schedstat").unwrap();
        Duration::from_nanos(statistics.split(' ').next().unwrap().parse().unwrap())
    }

    /// Whether a text that is `factor` times as long takes at most `MARGIN * factor` times as long to mask.
    fn is_linear(masker: &Masker, factor: u32, text_of_len: impl Fn(usize) -> String) -> bool {
        let cost = |length| {
            let text = text_of_len(length);
            let argument = json!({"text": text}).to_string();
            let start = thread_cpu_time();
            black_box((masker.text(&text), masker.json(text.as_bytes()), masker.json(argument.as_bytes())));
            thread_cpu_time() - start
        };
        // Patterns are compiled on first use, which would make the small text look costly.
        cost(SMALL_LEN);
        (0..ATTEMPTS).any(|_| cost(SMALL_LEN) * factor * MARGIN >= cost(SMALL_LEN * factor as usize))
    }

    fn fill(unit: &str, length: usize) -> String {
        unit.repeat(length / unit.len())
    }

    fn fragment() -> impl Strategy<Value = String> {
        use prop::sample::select;
        prop_oneof![
            (select(NAMES), select(SEPARATORS)).prop_map(|(name, separator)| format!("{name}{separator}")),
            select(PUNCTUATION).prop_map(String::from),
            select(SHAPE_PARTS).prop_map(String::from),
        ]
    }

    #[test]
    fn names_that_share_a_value_take_linear_time() {
        let units = ["{key:1},", "key%3D", "token%3Da ", "token:[", "cookie:[", "key\";s:9999999:\"", "key=1a1-"];
        for unit in units {
            assert!(is_linear(&masker(), 8, |length| fill(unit, length)), "{unit}");
            assert!(is_linear(&masker(), 8, |length| fill(unit, length) + &fill(",", length)), "{unit} and commas");
        }
    }

    #[test]
    fn quotes_that_never_close_take_linear_time() {
        // Each quote has more backslashes than the last. Only √n of them fit, so the sizes must be far apart.
        let text_of_len = |length: usize| {
            let openings = (1..length.isqrt()).map(|count| format!("key={}\" ", "\\".repeat(2 * count)));
            openings.collect::<String>() + &fill("\"", length)
        };
        assert!(is_linear(&masker(), 128, text_of_len));
    }

    proptest! {
        #![proptest_config(ProptestConfig { max_shrink_iters: 16, ..seeded(200) })]

        #[test]
        fn repeated_fragments_take_linear_time(
            head in fragment(),
            unit in prop::collection::vec(fragment(), 1..4).prop_map(|fragments| fragments.concat()),
            tail in fragment(),
            masks_personal: bool,
        ) {
            let personal = if masks_personal { Personal::ALL } else { &[] };
            let masker = Masker::new(Arc::new(KnownSecrets::new([OWN], 8)), personal);
            let text_of_len = |length| head.clone() + &fill(&unit, length) + &fill(&tail, length / 4);
            prop_assert!(is_linear(&masker, 8, text_of_len));
        }
    }
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn abridged_arguments_stay_json_near_their_limit_and_keep_what_is_short(
        part in any_json(), copies in 1..400_usize, length in 0..3000_usize, seed: u64,
    ) {
        let text = format!("{} {OWN}", "é\n".repeat(length));
        let map = serde_json::Map::from_iter((0..copies).map(|n| (format!("key {n}"), part.clone())));
        let value = json!({"list": vec![json!([part, text]); copies % 20], "map": map, "text": text, "to": "me"});
        let mut out = Vec::new();
        masker().abridge(Json::own(respell(&value, seed)).value(), 4096, &mut out);
        let kept: Value = serde_json::from_slice(&out).unwrap();
        prop_assert!(out.len() < 3 * 4096 && !out.contains(&b'\n') && !kept.to_string().contains("Zq/7"), "{}", out.len());
        prop_assert_eq!(&kept["to"], "me");
    }
}

#[test]
fn cards_and_ibans_are_masked_in_their_usual_forms() {
    for number in [
        "4111111111111111",
        "4111-1111-1111-1111",
        "5555.5555.5555.4444",
        "3782 822463 10005",
        "DE89 3704 0044 0532 0130 00",
        "DE89-3704-0044-0532-0130-00",
        "NL91 ABNA 0417 1643 00",
        "NL91ABNA0417164300",
        "NO93 8601 1117 947",
        "BE68 5390 0754 7034",
        "FR14 2004 1010 0505 0001 3M02 606",
        "IT60 X054 2811 1010 0000 0123 456",
        "MT84 MALT 0110 0001 2345 MTLC AST0 01S",
    ] {
        assert_eq!(masker().text(&format!("ref_{number}, paid")), format!("ref_{MASKED}, paid"));
    }
    for other in ["4111111111111112", "0.4111111111111111", "1798761600000", "DE89370400440532013001"] {
        assert_eq!(masker().text(other), other);
    }
}
