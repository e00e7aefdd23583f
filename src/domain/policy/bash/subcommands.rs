//! The programs that have subcommands, and how to find a command's subcommand after the program's own options.

use crate::domain::policy::{
    gaps::{self, ANY, NAME},
    shell::Word,
};

/// The options that a program takes before its subcommand. Each list is separated by spaces.
pub(super) struct Dispatcher {
    names: &'static str,
    valued: &'static str,
    flags: &'static str,
    /// Those of both kinds that an allow-list admits, because they cannot make the program run another.
    harmless: &'static str,
    /// The subcommands that have subcommands of their own.
    groups: &'static str,
}

const BARE: Dispatcher = Dispatcher { names: "", valued: "", flags: "", harmless: "", groups: "" };

const DISPATCHERS: &[Dispatcher] = &[
    Dispatcher {
        names: "git",
        valued: "-C -c --git-dir --work-tree --namespace --config-env --attr-source",
        flags: "-p -P --paginate --no-pager --bare --no-replace-objects --literal-pathspecs --no-optional-locks --no-advice",
        harmless: "-C -P --no-pager --no-replace-objects --literal-pathspecs --no-optional-locks --no-advice",
        groups: "stash remote worktree submodule reflog notes bisect lfs",
    },
    Dispatcher {
        names: "gh glab",
        valued: "-R --repo",
        harmless: "-R --repo",
        groups: "pr mr issue repo release run workflow secret variable auth gist label cache",
        ..BARE
    },
    Dispatcher {
        names: "docker podman nerdctl",
        valued: "-H --host -c --context --config -l --log-level --tlscacert --tlscert --tlskey",
        flags: "-D --debug --tls --tlsverify",
        harmless: "-c --context -l --log-level -D --debug",
        groups: "container image volume network system builder buildx",
    },
    Dispatcher {
        names: "docker-compose",
        valued: "-f --file -p --project-name --env-file --profile",
        harmless: "-p --project-name",
        ..BARE
    },
    Dispatcher {
        names: "kubectl oc",
        valued: "-n --namespace --context --cluster --user --kubeconfig -s --server --token --as --as-group -v --request-timeout",
        flags: "--insecure-skip-tls-verify",
        harmless: "-n --namespace --context -v --request-timeout",
        groups: "rollout config auth",
    },
    Dispatcher {
        names: "helm",
        valued: "-n --namespace --kube-context --kubeconfig",
        flags: "--debug",
        harmless: "-n --namespace --kube-context --debug",
        groups: "repo plugin",
    },
    Dispatcher { names: "terraform tofu", harmless: "-chdir", groups: "state workspace", ..BARE },
    Dispatcher { names: "pulumi", valued: "-C --cwd -s --stack", groups: "stack config", ..BARE },
    Dispatcher {
        names: "npm",
        valued: "--prefix -w --workspace --registry --loglevel --userconfig",
        flags: "-g --global -s --silent -q --quiet --workspaces -y --yes",
        harmless: "--prefix -w --workspace --workspaces --loglevel -s --silent -q --quiet",
        ..BARE
    },
    Dispatcher {
        names: "pnpm yarn bun",
        valued: "-C --dir --cwd -F --filter",
        flags: "-r --recursive -w --workspace-root -g --global -s --silent",
        harmless: "-C --dir --cwd -F --filter -r --recursive -s --silent",
        ..BARE
    },
    Dispatcher {
        names: "cargo",
        valued: "-C -Z --config --color",
        flags: "-q --quiet -v -vv --verbose --offline --locked --frozen",
        harmless: "--color -q --quiet -v -vv --verbose --offline --locked --frozen",
        ..BARE
    },
    Dispatcher {
        names: "pip pip3 pipx",
        valued: "--python --proxy --log --cache-dir",
        flags: "-q --quiet -v --verbose --no-cache-dir --isolated",
        harmless: "-q --quiet -v --verbose",
        ..BARE
    },
    Dispatcher {
        names: "uv poetry",
        valued: "-C --directory --project --color",
        flags: "-q --quiet -v --verbose --offline",
        harmless: "--color -q --quiet -v --verbose --offline",
        ..BARE
    },
    Dispatcher { names: "go", valued: "-C", harmless: "-C", groups: "mod", ..BARE },
    Dispatcher {
        names: "apt apt-get dnf yum apk",
        valued: "-o -c -t",
        flags: "-y --yes -q -qq --quiet",
        harmless: "-q -qq --quiet",
        ..BARE
    },
    Dispatcher {
        names: "systemctl",
        valued: "-H --host -M --machine -t --type",
        flags: "--user --system --no-pager --now -q --quiet",
        harmless: "--user --system --no-pager -q --quiet",
        ..BARE
    },
    Dispatcher { names: "brew gem conda rustup dotnet twine svn hg", ..BARE },
    Dispatcher {
        names: "precedent",
        valued: "--data --kafka --archive --config --keys --topic-prefix -X",
        flags: "--json -q --quiet -v --verbose",
        harmless: "--data --json -q --quiet",
        groups: "policy approvals audit token tenant topics",
    },
];

pub(super) fn is_listed(list: &str, name: &str) -> bool {
    list.split(' ').any(|item| item == name && !item.is_empty())
}

/// Where a command's subcommand is.
#[derive(Default)]
pub(super) struct Located {
    /// The index, among the arguments, of the first word that is neither an option nor the value of a known one.
    pub first: Option<usize>,
    /// Later words that are the subcommand if the words before them are values of unknown options.
    pub later: Vec<usize>,
    /// The subcommand could be any.
    pub is_unknown: bool,
    /// Some option before it is not known to be harmless.
    pub has_risky_option: bool,
}

impl Dispatcher {
    pub fn named(name: &str) -> Option<&'static Self> {
        DISPATCHERS.iter().find(|dispatcher| is_listed(dispatcher.names, name))
    }

    pub fn is_group(&self, subcommand: &str) -> bool {
        is_listed(self.groups, subcommand)
    }

    pub fn locate(&self, arguments: &[Word]) -> Located {
        let mut located = Located::default();
        let mut may_be_value = false;
        let mut words = arguments.iter().enumerate();
        while let Some((index, word)) = words.next() {
            let text = word.with_gaps();
            let name = text.split('=').next().unwrap_or_default();
            let is_option = name.starts_with(['-', '+']);
            if name.starts_with([ANY, NAME]) || (is_option && gaps::has_gap(name)) {
                located.is_unknown = true;
                break;
            }
            if !is_option {
                match located.first {
                    None => located.first = Some(index),
                    Some(_) => located.later.push(index),
                }
                if !may_be_value {
                    break;
                }
                may_be_value = false;
                continue;
            }
            let has_value = name != text;
            let short = name.get(..2).filter(|short| name.len() > 2 && is_listed(self.valued, short));
            located.has_risky_option |= !is_listed(self.harmless, short.unwrap_or(name));
            let takes_value = is_listed(self.valued, name) && !has_value;
            if takes_value && let Some((_, value)) = words.next() {
                // `git -c alias.x=push x` runs a subcommand by another name.
                let may_define_alias =
                    name == "-c" && (value.text.starts_with(ANY) || value.text.to_lowercase().starts_with("alias."));
                located.is_unknown |= value.may_split() || may_define_alias;
            }
            let is_known = has_value || takes_value || short.is_some() || is_listed(self.flags, name);
            may_be_value = !is_known && !name.starts_with('+');
        }
        located
    }
}
