# A starter for a coding agent. The actions are Claude Code's tool names; add your own agent's beside them.
# The strictest rule that fires wins: block, then require_approval, then warn, then allow.
# A block list sees only the commands in a line, not what a script or an interpreter does. For more than a
# guard rail, set `default: require_approval` and allow what you trust with `only_runs`.
version: 1
default: allow          # when no rule fires
# mode: observe         # record the outcomes but stop nothing, while you try it out

lists:
  shells: [Bash, shell.exec]
  secrets: ["*/.ssh/*", "*/.aws/*", "*/.kube/config", "*.pem", "*/.env", "*/.env.*", .env]

rules:
  - id: no-rewriting-history
    match: {action: {list: shells}}
    when:
      args.command: {runs: [git push --force, git push -f, git reset --hard, git clean -f]}
    outcome: block
    reason: This throws away work that may not be yours.

  - id: recursive-delete
    match: {action: {list: shells}}
    when:
      args.command: {runs: [rm -r, rm -R, rm --recursive, find -delete]}
    outcome: require_approval
    reason: A person confirms a recursive delete.

  - id: shipping
    match: {action: {list: shells}}
    when:
      args.command: {runs: [git push, npm publish, cargo publish, terraform apply, kubectl apply, kubectl delete]}
    outcome: require_approval
    reason: This changes something outside the working copy.

  - id: installs
    match: {action: {list: shells}}
    when:
      args.command: {runs: [pip install, npm install, apt-get install, cargo install]}
    outcome: warn
    reason: This changes the environment.

  - id: secret-files
    match: {action: [Read, Edit, Write]}
    when:
      args.file_path: {glob: {list: secrets}}
    outcome: block
    category: security
    reason: Credentials are not for the agent to read.

  - id: writes-outside-the-project
    match: {action: [Edit, MultiEdit, Write]}
    unless:
      args.file_path: {under: [., /tmp]}   # `.` is context.cwd
    outcome: require_approval
    reason: This file is outside the project.

  - id: runaway-loop
    match: {action: {list: shells}}
    limit: {max: 120, per: [session], window: 5m}
    outcome: block
    reason: Over 120 commands in five minutes looks like a loop.
