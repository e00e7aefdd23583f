# A starter for coding agents. The hook gives every agent's tools the names that Claude Code has for them.
# The strictest rule that fires wins: block, then require_approval, then warn, then allow.
# `undetermined` is a rule's outcome for a line that cannot be read well enough, such as `$CMD -rf x`.
# These rules see the commands in a line, and not what a script or an interpreter does. For more than a guard rail,
# set `default: require_approval` and allow what you trust with `only_runs`.
version: 1
default: allow          # when no rule fires
# mode: observe         # record the outcomes but stop nothing, while you try it out

lists:
  shells: [Bash, Monitor,  shell.exec]
  editors: [Write, Edit, MultiEdit, NotebookEdit, Delete]
  readers: [Read, Grep, NotebookRead]
  secrets:
    ["*/.env", "*/.env.*", "*.pem", "*.p12", "*.pfx", "*/.ssh", "*/.ssh/*", "*/.aws", "*/.aws/*", "*/.gnupg",
     "*/.gnupg/*", "*/.kube/config", "*/.docker/config.json", "*/.config/gcloud/*", "*/.config/gh/hosts.yml",
     "*/.netrc", "*/.pgpass", "*/.pypirc", "*/.git-credentials", "*/id_rsa", "*/id_ecdsa", "*/id_ed25519",
     "*/.claude/.credentials.json", "*/.codex/auth.json", "*/.precedent/keys", "*/.precedent/keys/*"]
  not-secrets: ["*.example", "*.sample", "*.template", "*.dist", "*.pub", "*/known_hosts"]
  # The files that name the hook, and the gate's own data.
  gate-files:
    ["*/.claude", "*/.claude/settings*.json", "*/managed-settings.json", "*/.codex", "*/.codex/hooks.json",
     "*/.codex/config.toml", "*/.gemini", "*/.gemini/settings.json", "*/.copilot", "*/.copilot/hooks*",
     "*/.github/hooks*", "*/.cursor", "*/.cursor/hooks.json", "*/.precedent", "*/.precedent/*",
     "*/precedent.config.yaml"]
  scratch-folders: [/tmp, /var/tmp, /private/tmp, /var/folders, ~/AppData/Local/Temp, ~/.claude/plans, ~/.claude/projects]

rules:
  - id: no-rewriting-history
    match: {action: {list: shells}}
    when:
      args.command:
        runs: [git push --force, git push -f, git push --mirror, git reset --hard, git clean -f, git clean --force]
    outcome: block
    undetermined: require_approval
    reason: This throws away work that may not be yours.

  - id: recursive-delete
    match: {action: {list: shells}}
    when:
      args.command: {runs: [rm -r, rm -R, rm --recursive, find -delete, find rm, xargs rm, rimraf, shred]}
    outcome: require_approval
    reason: A person confirms a delete of many files.

  - id: shipping
    match: {action: {list: shells}}
    when:
      args.command:
        runs: [git push, gh pr merge, gh release create, gh repo delete, npm publish, npm unpublish, pnpm publish,
               yarn publish, yarn npm publish, bun publish, cargo publish, uv publish, poetry publish, twine upload,
               gem push, docker push, terraform apply, terraform destroy, tofu apply, tofu destroy, pulumi up,
               pulumi destroy, kubectl apply, kubectl delete, helm install, helm upgrade, helm uninstall]
    outcome: require_approval
    reason: This changes something outside the working copy.

  - id: installs
    match: {action: {list: shells}}
    when:
      args.command: {runs: [pip install, pip3 install, npm install, apt install, apt-get install, cargo install]}
    outcome: warn
    reason: This changes the environment.

  # A tool gives its file under one of these names, and a patch gives a list of files.
  - id: secret-files
    match: {action: [{list: readers}, {list: editors}]}
    when:
      any:
        - args.file_path or args.notebook_path or args.path:
            some: {path: &secret {glob: {list: secrets}, not: {glob: {list: not-secrets}}}}
        - args.glob: {regex: '(^|[/*{,])\.(env|pem)\b', not: {glob: {list: not-secrets}}}
    outcome: block
    undetermined: require_approval
    category: security
    reason: Credentials are not for the agent to read.

  # A computed file name, as in `cat "$f"`, is everyday work and only warns. The next rule holds it if the line hints
  # at a secret or at the gate.
  - id: secret-files-in-a-command
    match: {action: {list: shells}}
    when:
      args.command: {paths: {some: *secret}}
    unless: &only-looks-at-names
      args.command: {only_runs: [ls, test, "[", stat, echo, cd]}
    outcome: require_approval
    undetermined: warn
    category: security
    reason: This names a file that holds credentials.

  - id: computed-names-near-secrets-or-the-gate
    match: {action: {list: shells}}
    when:
      any:
        - args.command:
            regex: '(^|[\s/"''=(])\.(env\b|e[n*?\[]\W|ssh\b|aws\b|gnupg\b|netrc\b)|\.pem\b|\bid_(rsa|ecdsa|ed25519)'
            paths: {some: *secret}
        - args.command:
            regex: '\.precedent\b|\.(claude|codex|gemini|cursor)\W{1,4}(settings|hooks\.json|\*)'
            writes: {some: {glob: {list: gate-files}}}
    unless: *only-looks-at-names
    outcome: require_approval
    category: security
    reason: This may touch credentials, or the gate's own files.

  - id: writes-outside-the-project
    match: {action: {list: editors}}
    unless:
      any:
        - context.project_root: {exists: true}
          args.file_path or args.notebook_path or args.path:
            every: &in-project {under: [{field: context.project_root}, {list: scratch-folders}]}
        - context.project_root: {exists: false}
          args.file_path or args.notebook_path or args.path:
            every: {under: [., {list: scratch-folders}]}   # `.` is context.cwd
    outcome: require_approval
    reason: This file is outside the project.

  - id: commands-that-write-outside-the-project
    match: {action: {list: shells}}
    when:
      context.project_root: {exists: true}
      args.command: {writes: {some: {not: *in-project}}}
    outcome: require_approval
    undetermined: warn
    reason: This writes to a file outside the project.

  - id: the-gate-itself
    match: {action: {list: shells}}
    when:
      args.command:
        runs: [precedent approvals grant, precedent approvals deny, precedent approvals standing,
               precedent approvals release, precedent policy apply, precedent policy rollback, precedent policy unset,
               precedent token create, precedent token revoke, precedent hook, precedent resume, precedent serve,
               precedent decide, precedent receipt, precedent ingest, precedent audit erase,
               claude --bare, claude --safe-mode]
    outcome: block
    undetermined: require_approval
    category: security
    reason: The gate is run by people, and not by the agent that it checks.

  - id: the-gates-files
    match: {action: [{list: editors}, {list: shells}]}
    when:
      any:
        - action: {list: editors}
          args.file_path or args.notebook_path or args.path: {some: {path: {glob: {list: gate-files}}}}
        - action: {list: shells}
          args.command: {writes: {some: {glob: {list: gate-files}}}}
    outcome: require_approval
    undetermined: warn
    category: security
    reason: This changes the hook's settings, or the gate's data.

  # PowerShell and cmd have a grammar of their own, so their lines are only searched as text.
  - id: powershell
    match: {action: [PowerShell, {list: shells}]}
    when:
      any:
        - action: PowerShell
        - args.command: {anywhere: {regex: '(?i)(^|[\s/\\;&|(])(pwsh|powershell|cmd)(\.exe)?\s+[-/]'}}
      args.command:
        anywhere:
          regex:
            - '(?i)\b(remove-item|ri|rm|del|erase|rd|rmdir)\b[^;|\n]*\s(-r\w*|//?s)\b'
            - '(?i)\s-r\w*\b[^;\n]*\|\s*(remove-item|ri|rm|del)\b'
            - '(?i)\bgit(\.exe)?(\s+-[cC]\s+\S+|\s+--\S+)*\s+(push\b|reset\b[^;|\n]*--hard|clean\b[^;|\n]*\s(-\w*f|--force))'
            - '(?i)\b((npm|pnpm|yarn|cargo)\s+publish|(terraform|tofu)\s+(apply|destroy)|kubectl\s+(apply|delete))\b'
            - '(?i)(^|[\s/\\"''=(])(\.env(\.(local|dev\w*|prod\w*|stag\w*|test))?([\s"''*;|)]|$)|\.(ssh|aws|gnupg)\b)|\.pem\b'
            - '(?i)\bprecedent(\.exe)?\b[^;|\n]*\b(grant|deny|standing|release|apply|rollback|unset|token|hook|resume|serve|decide)\b'
            - '(?i)\.precedent\b|\.(claude|codex|gemini|cursor)[/\\](settings|hooks\.json)'
            - '(?i)\b(invoke-expression|iex)\b|\s-(ec|enc|encodedcommand)\s'
    outcome: require_approval
    reason: This line seems to delete, ship, read credentials, touch the gate, or run computed code.

  - id: runaway-loop
    match: {action: [PowerShell, {list: shells}]}
    limit: {max: 120, per: [session], window: 5m}
    outcome: block
    reason: Over 120 commands in five minutes looks like a loop.
