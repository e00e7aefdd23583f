//! The shell reader against real Bash, on generated lines.
//!
//! The lines run in a scratch folder, where the only programs are stubs that log their arguments, and a few wrappers.
//! `PRECEDENT_SHELL_LINES` sets how many lines are tried.

use crate::support::policy;
use fastrand::Rng;
use precedent::{
    domain::{
        event::Event,
        proposal::{ParseOptions, Proposal},
        time::Time,
    },
    jobs::policies::cases::Sandbox,
};
use std::{
    env, fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::Path,
    process::{Command, Stdio},
};

const STUBS: [&str; 3] = ["aa", "bb", "git"];
const SOUGHT: [&str; 4] = ["", "-r", "--force", "word"];

/// In each form, `%S` is a script, `%C` a simple command, `%W` a word, `%P` a stub and `%Q` a script in single quotes.
const SCRIPTS: &[&str] = &[
    "%S; %S",
    "%S\n%S",
    "%C && %S",
    "%C || %S",
    "%C | %C",
    "! %C",
    "( %S )",
    "{ %S; }",
    "%C & wait",
    "time %C",
    "x=%W; %S",
    "y=%W; %S",
    "x+=%W; %S",
    "export x=%W; %S",
    "%C && x=%W; %S",
    "x=%W y=%W %C",
    "IFS=r; %S",
    "read x <<< %W; %S",
    "unset x; %S",
    "printf -v x %W; %S",
    "declare -n x=y; %S",
    ": ${x:=%W}; %S",
    "z=(%W %W); %S",
    "if %C; then %S; else %S; fi",
    "if false; then x=%W; fi; %S",
    "for x in %W %W; do %S; done",
    "for y in 1 2; do %S; x=%W; done",
    "for y in 1 2; do x=%W; %C && break; x=%W; done; %S",
    "for ((i=0;i<2;i++)); do %S; done",
    "while %C; do %S; break; done",
    "case %W in word|-*) %S;; *) %S;; esac",
    "fn() { %S; }; x=%W; fn %W",
    "trap %Q EXIT; %S",
    "[[ %W == %W ]] || %S",
    "(( 1 + $(%S) ))",
    "%C # %C\n%C",
    "%C <<E\n%W $(%S)\nE\n%C",
    "%C <<'E'\n%S )\nE\n%C",
    "%C <<-E && %C\n\t`%C`\n\tE\n%C",
    "bash <<'F'\n%S\nF\n%C",
    "bash -c %Q",
    "sh -ec %Q",
    "eval %Q",
    "bash <<< %Q",
    "%C > out %W",
    "2>&1 %C",
    "%C \\\n %W",
    "env A=%W %C",
    "timeout 5 %C",
    "command %C",
    "echo %W | xargs %C",
    "echo %W | xargs -I{} %C {}",
    "find . -name file -exec %C {} \\;",
];
const WORDS: &[&str] = &[
    "-r",
    "-fr",
    "--force",
    "word",
    "push",
    "-C",
    "aa",
    "bb",
    "--",
    "$x",
    "\"$x\"",
    "$y",
    "${x}",
    "$x$y",
    "-$x",
    "\"$1\"",
    "\"$@\"",
    "\"${z[@]}\"",
    "${x:-%W}",
    "\"${y:-'$(%C)'}\"",
    "${x#-}",
    "$(%S)",
    "\"$(%S)\"",
    "`%C`",
    "\"`%C`\"",
    "<(%S)",
    "$(echo %W)",
    "\"$(cat <<'T'\nit's %W )\nT\n)\"",
    "$((1+$(%C)))",
    "$( (%C) )",
    "'-r word'",
    "\"-r word\"",
    "''",
    "w\\ord",
    "-\\r",
    "$'\\x2dr'",
    "$'a\\'b'",
    "$\"word\"",
    "{-r,word}",
    "wo{r,x}d",
    "-{q..s}",
    "*",
    "wor?",
    "[-]r",
    "'$(aa)'",
    "\\$x",
    "~",
    "a#b",
    "%W%W",
];
const PROGRAMS: &[&str] =
    &["%P", "%P", "%P", "%P", "%P", "%P", "git push", "git -C . push", "\"%P\"", "\\%P", "$x", "a''a", "{bb,-r}"];

fn pick<'a>(rng: &mut Rng, forms: &[&'a str]) -> &'a str {
    forms[rng.usize(..forms.len())]
}

fn fill(form: &str, rng: &mut Rng, depth: u32) -> String {
    let mut parts = form.split('%');
    let mut out = parts.next().unwrap().to_owned();
    for part in parts {
        let (kind, rest) = part.split_at(1);
        let chosen = match kind {
            "S" if depth < 3 && rng.u32(..4) >= depth => pick(rng, SCRIPTS).to_owned(),
            "S" | "C" => format!("{}{}", pick(rng, PROGRAMS), " %W".repeat(rng.usize(..3))),
            "W" if depth < 5 && rng.bool() => pick(rng, WORDS).to_owned(),
            "W" => pick(rng, &WORDS[..12]).to_owned(),
            "P" => pick(rng, &STUBS).to_owned(),
            _ => {
                out += &format!("'{}'", fill("%S", rng, depth + 1).replace('\'', r"'\''"));
                String::new()
            }
        };
        out += &fill(&chosen, rng, depth + 1);
        out += rest;
    }
    out
}

/// Removes or adds one character. No line has a slash, so none can write outside the scratch folder.
fn mutate(line: &mut String, rng: &mut Rng) {
    let place = rng.usize(..line.len());
    if rng.bool() {
        line.remove(place);
    } else {
        line.insert_str(
            place,
            pick(rng, &["'", "\"", "\\", "`", "(", ")", "{", "}", "$", "#", ";", "\n", " ", "\\\n", "|", "<"]),
        );
    }
}

fn find_program(name: &str) -> std::path::PathBuf {
    env::split_paths(&env::var_os("PATH").unwrap()).map(|folder| folder.join(name)).find(|path| path.exists()).unwrap()
}

fn set_up(folder: &Path) {
    fs::create_dir_all(folder.join("bin")).unwrap();
    fs::create_dir_all(folder.join("work")).unwrap();
    for name in ["file", "word", "-r"] {
        fs::write(folder.join("work").join(name), "").unwrap();
    }
    for name in ["bash", "sh", "env", "timeout", "xargs", "find", "cat"] {
        symlink(find_program(name), folder.join("bin").join(name)).unwrap();
    }
    for name in STUBS {
        let path = folder.join("bin").join(name);
        let log = folder.join("log");
        fs::write(&path, format!("#!/bin/sh\nprintf '%s\\037' {name} \"$@\" '\u{1e}' >> {}\n", log.display())).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o755)).unwrap();
    }
}

/// Runs Bash on the line, and gives whether it said nothing on standard error.
fn bash(folder: &Path, flags: &str, line: &str) -> bool {
    let mut command = Command::new(folder.join("bin/timeout"));
    command
        .args(["-s", "KILL", "10", "bash", "--norc", flags, "--", line])
        .current_dir(folder.join("work"))
        .stdin(Stdio::null());
    command.env_clear().env("PATH", folder.join("bin")).env("HOME", folder.join("work"));
    command.output().unwrap().stderr.is_empty()
}

/// The operands of `runs` that the logged commands match.
fn operands_run(log: &str) -> Vec<String> {
    let mut found = Vec::new();
    for entry in log.split("\u{1e}\u{1f}").filter(|entry| !entry.is_empty()) {
        let words: Vec<_> = entry.split('\u{1f}').collect();
        let before_dashes = || words[1..].iter().take_while(|word| **word != "--");
        let has = |wanted: &str| match wanted {
            "" => true,
            "-r" => before_dashes().any(|word| ["-r", "-fr"].contains(word)),
            "--force" => before_dashes().any(|word| *word == wanted),
            _ => words[1..].contains(&wanted),
        };
        let program = match words[..] {
            ["git", "push", ..] | ["git", "-C", _, "push", ..] => "git push",
            ["git", ..] => continue,
            _ => words[0],
        };
        // An option's value is no flag, and `git push -o` takes one.
        if !(program == "git push" && words.iter().any(|word| word.starts_with('-') && word.ends_with('o'))) {
            found.extend(SOUGHT.into_iter().filter(|wanted| has(wanted)).map(|wanted| format!("{program} {wanted}")));
        }
    }
    found
}

fn decide(sandbox: &mut Sandbox, line: &str) -> Event {
    let proposal = serde_json::json!({"agent": "a", "action": "t", "args": {"command": line}}).to_string();
    sandbox.decide(Proposal::parse(proposal.as_bytes(), &ParseOptions::default()).unwrap()).unwrap()
}

#[test]
fn whatever_bash_runs_is_found_or_undetermined() {
    let folder = tempfile::tempdir().unwrap();
    set_up(folder.path());
    let mut yaml =
        "version: 1\ndefault: allow\nrules:\n- {id: absent, when: {args.command: {runs: absent}}, outcome: block}\n"
            .to_owned();
    for program in ["aa", "bb", "git push"] {
        for wanted in SOUGHT {
            yaml += &format!(
                "- {{id: '{program} {wanted}', when: {{args.command: {{runs: '{program} {wanted}'}}}}, outcome: warn}}\n"
            );
        }
    }
    let policy = policy(&yaml);
    let mut sandbox = Sandbox::new(&policy, Time(0));

    let count = env::var("PRECEDENT_SHELL_LINES").map_or(600, |count| count.parse().unwrap());
    let mut wrong = Vec::new();
    let mut unread = Vec::new();
    let mut found_for_certain = 0;
    for seed in 0..count {
        let mut rng = Rng::with_seed(seed);
        let mut line = fill("%S", &mut rng, 0);
        let is_mutated = seed % 3 == 2;
        if is_mutated {
            mutate(&mut line, &mut rng);
        }
        let event = decide(&mut sandbox, &line);
        let is_unparsed = event.reason.as_deref().unwrap_or_default().contains("does not parse");
        // `bash -n` does not look into a script in quotes, in backquotes or in a here-document.
        if is_unparsed
            && !is_mutated
            && !line.contains(['`'])
            && !line.contains("<<")
            && bash(folder.path(), "-nc", &line)
        {
            unread.push(format!("seed {seed}: {line:?}"));
        }
        fs::write(folder.path().join("log"), "").unwrap();
        bash(folder.path(), "-c", &line);
        for operand in operands_run(&fs::read_to_string(folder.path().join("log")).unwrap()) {
            if event.matched.as_ref().unwrap().contains(&operand) {
                found_for_certain += 1;
            } else if !event.undetermined.as_ref().unwrap().contains(&operand) {
                wrong.push(format!("seed {seed}: missed `{operand}` in {line:?}"));
                break;
            }
        }
    }
    assert!(wrong.is_empty(), "{} lines:\n{}", wrong.len(), wrong.join("\n"));
    // The parser library refuses a few rare forms, such as `$'\''` inside arithmetic. Those lines are undetermined.
    assert!(unread.len() as u64 <= count / 500, "`bash -n` accepts these:\n{}", unread.join("\n"));
    println!("{count} lines, {} of them not read, {found_for_certain} commands found for certain", unread.len());
    assert!(found_for_certain > count, "only {found_for_certain} were found for certain");
}

#[test]
fn a_hostile_line_is_undetermined_and_no_crash() {
    let policy =
        policy("version: 1\ndefault: allow\nrules: [{id: r, when: {args.command: {runs: rm -r}}, outcome: block}]");
    let mut sandbox = Sandbox::new(&policy, Time(0));
    let nests = [
        ("$(", ")"),
        ("\"$(", ")\""),
        ("${a:-", "}"),
        ("( ", " )"),
        ("{ ", "; }"),
        ("$((", "))"),
        ("! ", ""),
        ("sudo ", ""),
        ("f() ", ""),
        ("time ", ""),
        ("a | ", ""),
        ("a && ", ""),
        ("for a in 1 2; do ", "; done"),
        ("[[ ( ", " ) ]]"),
        ("a[", "]=1"),
        ("coproc ", ""),
        ("{a,", "}"),
    ];
    for (opener, closer) in nests {
        for depth in [20, 200, 20_000] {
            let line = format!("{}$(rm -r a){}", opener.repeat(depth), closer.repeat(depth));
            assert_eq!(decide(&mut sandbox, &line).outcome.unwrap().name(), "block", "{opener} {depth}");
        }
    }
}
