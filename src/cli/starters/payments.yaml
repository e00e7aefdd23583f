# A starter for agents that move money. Rename the actions and arguments to match your tools;
# `precedent audit --count-by action` shows what your agents really send.
version: 1
default: block          # whatever no rule allows

lists:
  # `precedent audit --action payments.transfer --count-by args.to` shows who has been paid so far.
  payees: [DE89370400440532013000]

rules:
  - id: everyday-work
    match: {action: [payments.*, "*.read", "*.get*", "*.list*"]}
    outcome: allow

  - id: unreadable-amount
    match: {action: [payments.transfer, payments.refund]}
    unless:
      args.amount: {gt: 0}
    outcome: block
    reason: A payment needs a plain, positive amount.

  - id: large-payment
    match: {action: [payments.transfer, payments.refund]}
    when:
      args.amount: {gt: 1000}
    outcome: require_approval
    approvers: [finance]   # users or groups; add `quorum: 2` to need two of them
    expires: 4h
    reason: Payments over 1,000 need a second pair of eyes.

  - id: new-payee
    match: {action: payments.transfer}
    unless:
      args.to: {list: payees}
    outcome: require_approval
    approvers: [finance]
    reason: This payee is not on the list.

  # An injected instruction has to name an account, and the agent can only have read that in a tool's free text.
  # This needs the session's prompts and results, which the hook and the Python client record.
  - id: account-from-untrusted-text
    match: {action: payments.*}
    when:
      args: {addresses: {some: {origin: text, not: {glob: {list: payees}}}}}
    outcome: require_approval
    approvers: [finance]
    category: security     # mailed at once, not in the digest
    reason: This account came from a tool's free text, and not from the user.

  - id: records-stay
    match: {action: [sql.*, db.*]}
    when:
      args.query: {sql: {some: {.kind: {not: [select, explain, show]}}}}
    outcome: block
    reason: The ledger is changed through payments, and not with SQL.

  - id: daily-budget
    match: {action: [payments.transfer, payments.refund]}
    limit: {sum: args.amount, max: 20000, per: [agent], window: day, zone: UTC}
    outcome: block
    reason: The agent has spent its budget for the day.

  - id: keeps-trying
    match: {action: payments.*}
    after: {match: {action: payments.*}, outcomes: [block], within: 1h}
    outcome: require_approval
    category: security
    reason: This session has already had a payment blocked.

record:
  mask: [args.card.*, args.password]   # rules read these, but they are never stored
