//! The examples in the manual, and the files that ship beside it.

use std::fs;

use crate::support::*;

fn files(pattern: &str) -> impl Iterator<Item = std::path::PathBuf> {
    glob::glob(&format!("{}/{pattern}", env!("CARGO_MANIFEST_DIR"))).unwrap().flatten()
}

fn pages() -> impl Iterator<Item = (std::path::PathBuf, String)> {
    files("*.md").chain(files("docs/*.md")).map(|path| (path.clone(), fs::read_to_string(path).unwrap()))
}

/// The fenced blocks with this info string.
fn blocks(kind: &str) -> Vec<String> {
    let of_page = |(_, text): (_, String)| {
        text.split(&format!("```{kind}\n"))
            .skip(1)
            .map(|rest| rest.split("```").next().unwrap().to_owned())
            .collect::<Vec<_>>()
    };
    let blocks: Vec<_> = pages().flat_map(of_page).collect();
    assert!(!blocks.is_empty());
    blocks
}

#[test]
fn every_policy_loads_and_passes_its_tests() {
    let shipped = files("policies/**/*.toml").map(|path| fs::read_to_string(path).unwrap());
    for policy in blocks("toml policy").into_iter().chain(shipped) {
        let proxy = Proxy::new("", "");
        proxy.write("example.toml", &policy);
        let ran = proxy.run("policy test example.toml --config none.toml");
        assert_eq!(ran.status, 0, "{policy}\n{ran:?}");
    }
}

#[test]
fn every_example_passes_its_tests_in_the_layer_that_it_is_for() {
    for path in files("policies/examples/*.toml") {
        let (policy, proxy) = (fs::read_to_string(&path).unwrap(), Proxy::new("", ""));
        let layer = match () {
            () if policy.contains("in `baseline`") => "baseline",
            () if policy.contains("a site's `policies`") => "site",
            () => "caller",
        };
        proxy.write("example.toml", &policy);
        let ran = proxy.run(&format!("policy test example.toml --layer {layer}"));
        assert_eq!(ran.status, 0, "{path:?} as {layer}\n{ran:?}");
    }
}

#[test]
fn every_configuration_passes_check() {
    for config in blocks("toml config").into_iter().chain(blocks("toml sites")) {
        let proxy = Proxy::new("", "");
        proxy.write("example/sitewarden.toml", &config);
        proxy.write("example/tools/wordpress-rest.toml", include_str!("../../tools/wordpress-rest.toml"));
        let ran = proxy.run("check --without-secrets --config example/sitewarden.toml");
        assert_eq!(ran.status, 0, "{config}\n{}", ran.err);
    }
}

#[test]
fn every_command_line_parses() {
    let script = blocks("sh").concat().replace("\\\n", " ");
    for line in script.lines().filter(|line| line.starts_with("sitewarden ")) {
        let words = shlex::split(line).unwrap();
        let words = words.iter().take_while(|word| !word.starts_with(['>', '|', '&', '<']));
        sitewarden::cli::command()
            .try_get_matches_from(words)
            .map(drop)
            .or_else(|error| if error.use_stderr() { Err(error) } else { Ok(()) })
            .unwrap_or_else(|error| panic!("{line}: {error}"));
    }
}

#[test]
fn every_link_leads_somewhere() {
    let anchor = |heading: &str| {
        heading
            .trim_start_matches(['#', ' '])
            .to_lowercase()
            .replace(' ', "-")
            .replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    for (path, text) in pages() {
        for link in
            text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap()).filter(|link| !link.contains("://"))
        {
            let (file, part) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { path.clone() } else { path.with_file_name(file) };
            let has_part = || {
                fs::read_to_string(&target).unwrap().lines().any(|line| line.starts_with('#') && anchor(line) == part)
            };
            assert!(target.exists() && (part.is_empty() || has_part()), "{path:?} links to {link}");
        }
    }
}

#[test]
fn every_test_that_holds_a_security_promise_exists() {
    let code: String =
        files("tests/**/*.rs").chain(files("src/**/*.rs")).map(|path| fs::read_to_string(path).unwrap()).collect();
    let promises =
        include_str!("../../SECURITY.md").split('`').filter(|word| word.contains("::") && !word.contains(' '));
    let names: Vec<_> = promises.map(|path| path.rsplit("::").next().unwrap()).collect();
    assert!(names.len() > 20);
    names.iter().for_each(|name| assert!(code.contains(&format!("fn {name}(")), "{name}"));
}
