//! What well-known programs take as arguments. For any other program, every operand may be a file that it reads.
//!
//! An option needs an entry only if it takes a value. Each list is separated by spaces, except that of the names.

use super::subcommands::is_listed;

/// What a program does with its operands.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Operands {
    NoFiles,
    Read,
    /// It reads them, or the working folder if there are none.
    ReadOrFolder,
    Written,
    /// It reads all but the last, which it writes to.
    Copied,
    Moved,
}

pub(super) struct Program {
    /// The programs, or the programs with a subcommand, separated by commas.
    names: &'static str,
    pub operands: Operands,
    /// The first operand is a pattern, a script or a mode, unless one of these options gives that.
    pub first_is_text_unless: Option<&'static str>,
    /// With one of these options it writes the operands that it would otherwise read.
    pub in_place: &'static str,
    /// The options whose value is a message, a pattern or code.
    pub text: &'static str,
    /// The options whose value is a file that it reads, or one that it writes.
    pub read: &'static str,
    pub written: &'static str,
    /// The options whose value is something else.
    pub other: &'static str,
    /// Its long options have one dash, so `-delete` is not six flags.
    pub has_no_bundles: bool,
    /// The entry lists every option that takes a value.
    pub is_complete: bool,
}

const UNKNOWN: Program = Program {
    names: "",
    operands: Operands::Read,
    first_is_text_unless: None,
    in_place: "",
    text: "",
    read: "",
    written: "",
    other: "",
    has_no_bundles: false,
    is_complete: false,
};
const NO_FILES: Program = Program { operands: Operands::NoFiles, ..UNKNOWN };
const WRITER: Program = Program { operands: Operands::Written, ..UNKNOWN };

const PROGRAMS: &[Program] = &[
    Program {
        names: "echo,printf,true,false,:,sleep,kill,pkill,pgrep,killall,ps,which,type,command,basename,dirname,seq,tr,expr,\
                yes,pwd,id,whoami,uname,printenv,env,export,declare,typeset,local,readonly,unset,set,shopt,shift,read,\
                let,exit,return,break,continue,wait,alias,trap,eval,cd,pushd,popd,ping,dig,nslookup,man",
        ..NO_FILES
    },
    Program { names: "date", read: "-f --file -r", other: "-d --date", ..NO_FILES },
    Program { names: "xargs", read: "-a --arg-file", ..NO_FILES },
    Program { names: "rm,rmdir,unlink,tee", is_complete: true, ..WRITER },
    Program { names: "mkdir", other: "-m --mode", ..WRITER },
    Program { names: "touch,truncate,shred", other: "-d --date -t -s --size -n", read: "-r --reference", ..WRITER },
    Program { names: "gzip,gunzip,bzip2,xz,zstd,patch,vi,vim,nano,ed,sponge,dos2unix", ..WRITER },
    Program {
        names: "chmod,chown,chgrp",
        first_is_text_unless: Some("--reference -x -w -r"),
        is_complete: true,
        ..WRITER
    },
    Program {
        names: "cp,ln",
        operands: Operands::Copied,
        written: "-t --target-directory",
        other: "-S --suffix",
        ..UNKNOWN
    },
    Program {
        names: "install",
        operands: Operands::Copied,
        written: "-t --target-directory",
        other: "-m -o -g",
        in_place: "-d",
        ..UNKNOWN
    },
    Program {
        names: "mv,git mv",
        operands: Operands::Moved,
        written: "-t --target-directory",
        other: "-S --suffix",
        ..UNKNOWN
    },
    Program { names: "rsync", operands: Operands::Copied, text: "--exclude --include -f --filter -e --rsh", ..UNKNOWN },
    Program { names: "scp", operands: Operands::Copied, read: "-i -F", other: "-P -o -J", ..UNKNOWN },
    Program { names: "ssh", read: "-i -F", other: "-p -o -l -L -R -J", ..NO_FILES },
    Program { names: "ls,du,tree", operands: Operands::ReadOrFolder, text: "-I --ignore --exclude -P", ..UNKNOWN },
    Program { names: "head,tail", other: "-n --lines -c --bytes", ..UNKNOWN },
    Program { names: "cut", other: "-d --delimiter -f --fields -c -b", ..UNKNOWN },
    Program { names: "sort", written: "-o --output", other: "-k --key -t -S", ..UNKNOWN },
    Program { names: "diff", text: "-x --exclude -I", other: "-U", ..UNKNOWN },
    Program {
        names: "grep,egrep,fgrep,zgrep,git grep",
        first_is_text_unless: Some("-e --regexp -f --file"),
        text: "-e --regexp --include --exclude --exclude-dir",
        read: "-f --file",
        other: "-A -B -C -m --max-count -d --context",
        ..UNKNOWN
    },
    Program {
        names: "rg,ag,ack",
        operands: Operands::ReadOrFolder,
        first_is_text_unless: Some("-e --regexp -f --file --files"),
        text: "-e --regexp -g --glob --iglob -r --replace",
        read: "-f --file",
        other: "-A -B -C -m --max-count -t --type -T --type-not --context --max-depth --color --sort",
        ..UNKNOWN
    },
    Program {
        names: "fd,fdfind",
        operands: Operands::ReadOrFolder,
        first_is_text_unless: Some(""),
        text: "-e -E --exclude",
        other: "-t -d",
        ..UNKNOWN
    },
    Program {
        names: "sed,gsed",
        first_is_text_unless: Some("-e --expression -f --file"),
        in_place: "-i -I --in-place",
        text: "-e --expression",
        read: "-f --file",
        ..UNKNOWN
    },
    Program {
        names: "awk,gawk,mawk",
        first_is_text_unless: Some("-f --file"),
        in_place: "-i",
        text: "-F -v",
        other: "-i",
        read: "-f --file",
        ..UNKNOWN
    },
    Program {
        names: "jq",
        first_is_text_unless: Some("-f --from-file"),
        read: "-f --from-file",
        other: "--indent",
        ..UNKNOWN
    },
    Program {
        names: "yq",
        first_is_text_unless: Some("--from-file"),
        in_place: "-i --inplace",
        read: "--from-file",
        other: "-o",
        ..UNKNOWN
    },
    Program { names: "perl,ruby", in_place: "-i", text: "-e -E", ..UNKNOWN },
    Program { names: "python,python2,python3", text: "-c", other: "-m -W -X", ..UNKNOWN },
    Program { names: "node,deno", text: "-e --eval -p --print", ..UNKNOWN },
    Program { names: "pwsh,powershell", text: "-c -Command -command", has_no_bundles: true, ..UNKNOWN },
    Program { names: "pytest", text: "-k -m", ..UNKNOWN },
    Program {
        names: "psql",
        text: "-c --command",
        read: "-f --file",
        written: "-o --output",
        other: "-h -p -U -d",
        ..NO_FILES
    },
    Program { names: "mysql", text: "-e --execute", other: "-h -P -u -D", ..NO_FILES },
    Program {
        names: "curl",
        text: "-d --data --data-raw --data-binary --data-urlencode --json -F --form -H --header -w --write-out -A -u --user",
        read: "-T --upload-file -K --config -b --cookie --cacert -E --cert --key --netrc-file",
        written: "-o --output -D --dump-header -c --cookie-jar --output-dir",
        other: "-X --request -m --max-time --connect-timeout --retry",
        ..NO_FILES
    },
    Program {
        names: "wget",
        text: "--post-data --header",
        read: "--post-file --body-file -i --input-file",
        written: "-O --output-document -o --output-file -P --directory-prefix",
        ..NO_FILES
    },
    Program { names: "tar", text: "--exclude", read: "-f --file -T -X", other: "-C --directory", ..UNKNOWN },
    Program { names: "zip", text: "-x --exclude", ..UNKNOWN },
    Program { names: "unzip", written: "-d", ..UNKNOWN },
    Program {
        names: "find",
        text: "-name -iname -path -ipath -wholename -regex -iregex -printf",
        read: "-newer",
        written: "-fprint -fprint0 -fprintf -fls",
        other: "-type -maxdepth -mindepth -mtime -mmin -size -user -group -perm",
        has_no_bundles: true,
        ..NO_FILES
    },
    Program { names: "go,java,terraform,tofu,openssl", has_no_bundles: true, ..UNKNOWN },
    Program {
        names: "git commit",
        text: "-m --message --author --date --trailer",
        read: "-F --file",
        other: "-C -c --fixup --squash",
        ..UNKNOWN
    },
    Program {
        names: "git tag,git merge,git notes,git revert,git cherry-pick",
        text: "-m --message",
        read: "-F --file",
        ..NO_FILES
    },
    Program { names: "git stash", text: "-m --message", ..UNKNOWN },
    Program { names: "git push", text: "-o --push-option", other: "--repo", ..NO_FILES },
    Program { names: "git reset", is_complete: true, ..UNKNOWN },
    Program { names: "git clean", text: "-e --exclude", ..WRITER },
    Program { names: "git rm", ..WRITER },
    Program { names: "git checkout,git restore", other: "-b -B -s --source --orphan", ..WRITER },
    Program { names: "git clone", operands: Operands::Copied, other: "-b --branch --depth -o --origin -c", ..UNKNOWN },
    Program {
        names: "git log,git show,git diff,git shortlog,git rev-list,git blame",
        text: "--grep --author --committer -S -G --since --until --after --before",
        written: "--output",
        other: "-n --max-count -L",
        ..UNKNOWN
    },
    Program {
        names: "git fetch,git pull,git branch,git switch,git rebase,git remote,git rev-parse,git merge-base,git describe,\
                git config,git reflog,git check-ignore,git status",
        ..NO_FILES
    },
    Program {
        names: "gh,glab",
        text: "-t --title -b --body -m --message -n --notes -q --jq --template -S --search -f --raw-field -H --header",
        read: "--body-file --notes-file --input --env-file",
        other: "-R --repo -B --base --head -l --label --json -L --limit -X --method",
        ..UNKNOWN
    },
    Program {
        names: "kubectl,oc",
        read: "-f --filename --from-file --from-env-file --kubeconfig",
        other: "-n --namespace -l -o --context",
        ..UNKNOWN
    },
    Program { names: "docker,podman", read: "--env-file", ..UNKNOWN },
];

impl Program {
    /// The entry for the program with its subcommand, or else for the program.
    pub fn named(name: &str, subcommand: Option<&str>) -> &'static Self {
        let find =
            |is_wanted: &dyn Fn(&str) -> bool| PROGRAMS.iter().find(|program| program.names.split(',').any(is_wanted));
        let of_subcommand =
            subcommand.and_then(|subcommand| find(&|known| known.split_once(' ') == Some((name, subcommand))));
        of_subcommand.or_else(|| find(&|known| known == name)).unwrap_or(&UNKNOWN)
    }

    /// What the option's value is, if it takes one.
    pub fn value_of(&self, option: &str) -> Option<ValueKind> {
        let lists = [
            (self.text, ValueKind::Text),
            (self.read, ValueKind::Read),
            (self.written, ValueKind::Written),
            (self.other, ValueKind::Other),
        ];
        lists.into_iter().find(|(list, _)| is_listed(list, option)).map(|(_, kind)| kind)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum ValueKind {
    Text,
    Read,
    Written,
    Other,
}
