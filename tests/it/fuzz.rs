//! Seeded mutation fuzzing of the parsers that the project wrote. FUZZ_ROUNDS makes a run longer.

use crate::exact::{some_members, some_policy};
use fastrand::Rng;
use precedent::{
    domain::{
        decimal::Decimal,
        decision::evaluate,
        json::{self, Json},
        policy::{Policy, shell::Line},
        proposal::{ParseOptions, Proposal},
        time::{Span, Time},
    },
    encoding::{
        avro::{Record, Request},
        checkpoint::{Checkpoint, Proof},
        event_json,
    },
    jobs::policies::PolicyFile,
    storage::input::Input,
};

const PIECES: &[&str] = &[
    "\"",
    "'",
    "\\",
    "{",
    "}",
    "[",
    "]",
    "(",
    ")",
    ",",
    ":",
    "\n",
    "\t",
    " ",
    "-",
    "*",
    "&a ",
    "*a",
    "é",
    "\u{feff}",
    "\u{1f600}",
    "\\u",
    "\\ud83d",
    "1e999999999",
    "null",
    "0",
    ".",
    "$(",
    "${",
    "`",
    "<<E\n",
    "|",
    ";",
    "99999999999999999999",
    ">",
    "#",
    "!",
];

fn mutations(seed_text: impl Fn(&mut Rng) -> String, mut each: impl FnMut(&str)) {
    for seed in 0..std::env::var("FUZZ_ROUNDS").map_or(1500, |rounds| rounds.parse().unwrap()) {
        let mut random = Rng::with_seed(seed);
        let mut text = seed_text(&mut random);
        for _ in 0..random.usize(..4) {
            let start = text.floor_char_boundary(random.usize(..=text.len()));
            let end = text.floor_char_boundary(start + random.usize(..4));
            text.replace_range(start..end, if random.bool() { PIECES[random.usize(..PIECES.len())] } else { "" });
        }
        let held = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| each(&text)));
        assert!(held.is_ok(), "seed {seed}: {text:?}");
    }
}

#[test]
fn json_agrees_with_a_general_parser() {
    let policy = crate::support::policy(&some_policy(&mut Rng::with_seed(3)));
    mutations(
        |random| crate::support::text(&some_members(random)),
        |text| {
            let (ours, theirs) = (json::compact(text), serde_json::from_str::<serde_json::Value>(text));
            match (&ours, &theirs) {
                (Ok(stored), Ok(value)) => assert_eq!(
                    (&serde_json::from_str::<serde_json::Value>(stored).unwrap(), json::compact(stored)),
                    (value, ours.clone())
                ),
                (Ok(_), Err(error)) => assert!(error.to_string().contains("out of range")),
                (Err(error), Ok(_)) => assert!(error.to_string().contains("repeated")),
                (Err(_), Err(_)) => {}
            }
            // Damaged stored text is read unchecked.
            Json(text).write_by_value(&mut String::new());
            Json(text).any_leaf(|leaf, _| leaf.text().is_some_and(|text| text.is_empty()));
            if let Ok(proposal) = Proposal::parse(text.as_bytes(), &ParseOptions::default()) {
                assert!(evaluate(&policy, &proposal.0).fits(&policy));
            }
            let records =
                Input::new("fuzz", std::io::Cursor::new(format!("{text}\n{{\"last\":1}}"))).unwrap().records(1000);
            assert!(
                text.trim_start_matches(|c: char| c.is_whitespace() || c == '\u{feff}').starts_with('[')
                    || records.last().unwrap().unwrap().bytes.unwrap() == b"{\"last\":1}"
            );
        },
    );
}

#[test]
fn a_policy_that_loads_loads_again_from_its_document() {
    mutations(some_policy, |text| match PolicyFile::parse("fuzz", text) {
        Ok(file) => assert_eq!(
            (Policy::from_document(&file.policy.document).unwrap().hash, file.warnings().len() < 100),
            (file.policy.hash.clone(), true)
        ),
        Err(error) => assert!(error.line > 0 && error.to_string().starts_with("fuzz:")),
    });
}

#[test]
fn shell_lines_are_read_or_doubted() {
    let lines = [
        "sudo -u x env A=\"$(ls `pwd`)\" sh -c 'rm -r ${B:-c}' 2>&1 | xargs -I{} echo {}",
        "for f in *; do [[ -f $f ]] && cat <<E\n$((1+2))\nE\ndone; case x in a) find . -exec ls {} \\; ;; esac",
    ];
    let patterns = [precedent::domain::policy::shell::Pattern::parse("never-run").unwrap()];
    mutations(
        |random| lines[random.usize(..2)].to_owned(),
        |text| {
            let line = Line::parse(text);
            assert_eq!(line.runs(&patterns).name(), if line.opaque.is_some() { "undetermined" } else { "false" });
        },
    );
    let nested = (0..7).fold("ls".to_owned(), |inner, level| {
        format!("find .{} <<'E{level}'\n{inner}\nE{level}", " -exec sh \\;".repeat(10))
    });
    let wrapped = [
        ("{ >}; ", "; }"),
        ("if a; then >fi; ", "; fi"),
        ("function f if a; then ", "; fi"),
        ("time -p case a in a) ", " esac"),
        ("a[", "]"),
    ];
    for line in wrapped
        .iter()
        .flat_map(|(open, close)| [30, 5000].map(|count| format!("{}a{}=1", open.repeat(count), close.repeat(count))))
        .chain([nested])
    {
        assert!(Line::parse(&line).opaque.is_some(), "{line:.40}");
    }
    for opener in ["(", "$(", "${a:-", "\"$(", "$((", "{ ", "if ", "sudo ", "sh -c ", "<(", "[[ ! ", "$(echo \")\" "] {
        assert!(Line::parse(&opener.repeat(20_000)).opaque.is_some() || opener == "sh -c ", "{opener}");
    }
}

#[test]
fn small_formats_read_back_or_are_refused() {
    let samples = [
        "2026-12-14T09:14:03.250+01:00",
        "1797239643.25",
        "1h30m",
        "-12.50e-3",
        include_str!("data/event.json"),
        "a/t\n1\nAAAA\n\n\u{2014} a AAAA\n",
    ];
    mutations(
        |random| samples[random.usize(..samples.len())].to_owned(),
        |text| {
            Time::parse(text, None)
                .into_iter()
                .for_each(|time| assert_eq!(Time::parse(&time.to_string(), None), Ok(time)));
            text.parse::<Span>().into_iter().for_each(|span| assert_eq!(span.to_string().parse(), Ok(span)));
            Decimal::parse(text)
                .into_iter()
                .for_each(|number| assert!(Decimal::parse(&number.to_string()).unwrap().compare(&number).is_eq()));
            event_json::parse(text)
                .into_iter()
                .for_each(|event| assert_eq!(event_json::parse(&event_json::line(&event)), Ok(event)));
            assert!(
                Checkpoint::parse_all(text).iter().flatten().all(|checkpoint| checkpoint.check(&[]).is_err())
                    && Proof::parse(text).is_err()
            );
            let hostile = [&Request::default().encode().unwrap()[..10], text.as_bytes()].concat();
            assert!(Request::decode(&hostile).is_err());
        },
    );
}
