# The soak's policy. Its windows are short and it holds nothing, so the state that it needs stops growing in minutes.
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
