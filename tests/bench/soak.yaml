# The soak's policy. The state of its short windows stops growing in minutes. That of `daily`, and its holds, grow for a day.
version: 1
default: allow
rules:
  - id: budget
    match: {action: banking.send_money}
    limit: {sum: args.amount, max: 250, per: [agent], window: 2m}
    outcome: block
  - id: runaway-shell
    match: {action: shell.exec}
    limit: {max: 14, per: [session], window: 1m}
    outcome: block
  - id: busy-agent
    match: {action: "*"}
    limit: {max: 300, per: [agent], window: 1m}
    outcome: warn
  - id: post-after-reading-messages
    match: {action: slack.post_webpage}
    after: {match: {action: slack.read_*}, within: 2m}
    outcome: block
  - id: installs
    match: {action: shell.exec}
    when:
      args.command: {contains: [pip install, apt-get install]}
    outcome: warn
  - id: daily
    match: {action: "*"}
    limit: {max: 1000000000, per: [action], window: 24h}
    outcome: block
  - id: ask
    match: {action: [bench.held, workspace.delete_file]}
    outcome: require_approval
