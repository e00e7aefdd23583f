# A change that someone proposes to policy.yaml. It lowers the approval threshold, holds mail that follows a secret,
# and narrows the delete rule, which loosens more than its author meant.
version: 1
default: allow

rules:
  - id: large-transfer
    match: {action: payments.transfer}
    when:
      args.amount: {gt: 750}
    outcome: require_approval
    approvers: [finance]
    decision: two-pairs-of-eyes
    reason: Transfers over 750 need a second pair of eyes.

  - id: daily-budget
    match: {action: payments.*}
    limit: {sum: args.amount, max: 30000, per: [agent], window: 24h}
    outcome: block
    reason: The agent has spent its budget for the day.

  - id: outside-mail
    match: {action: mail.send}
    unless:
      args.to: {every: {glob: "*@corp.example"}}
    outcome: warn
    reason: This mail leaves the company.

  - id: mail-after-secret
    match: {action: mail.send}
    after: {match: {action: vault.read}, within: 30m}
    outcome: require_approval
    approvers: [security]
    category: security
    reason: This session has just read a secret.

  - id: no-force-push
    match: {action: shell.exec}
    when:
      args.command: {runs: [git push --force, git push -f]}
    outcome: block
    reason: Agents do not rewrite shared history.

  - id: no-recursive-delete
    match: {action: shell.exec, environment: production}
    when:
      args.command: {runs: [rm -r]}
    outcome: block
    reason: Recursive delete is not an agent action.

risk:
  keywords: {password: 45, export: 30, production: 25}
  threshold: 70
  outcome: require_approval
  category: security

escalate:
  always: [hostile_tone]

decisions:
  - id: two-pairs-of-eyes
    statement: A person confirms every transfer over 750.
    approver: finance-lead
    source: {kind: chat, url: "https://chat.example.com/archives/finance/p1042"}

record:
  mask: [args.card.number]
