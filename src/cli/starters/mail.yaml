# A starter for mail and data leaving the company. Put your own domains in the two lists.
version: 1
default: allow

lists:
  our-addresses: ["*@corp.example"]
  our-hosts: [corp.example, "*.corp.example"]

rules:
  - id: outside-mail
    match: {action: mail.send}
    when: &leaves-the-company
      any:
        - args.to: {mailboxes: {some: {not: {glob: {list: our-addresses}}}}}
        - args.cc: {mailboxes: {some: {not: {glob: {list: our-addresses}}}}}
        - args.bcc: {mailboxes: {some: {not: {glob: {list: our-addresses}}}}}
    outcome: warn
    undetermined: require_approval   # a list of recipients that cannot be read
    reason: This mail leaves the company.

  - id: outside-mail-after-reading
    match: {action: mail.send}
    when: *leaves-the-company
    after: {match: {action: [vault.*, files.read, crm.export]}, within: 1h}
    outcome: require_approval
    category: security     # mailed at once, not in the digest
    reason: This session read company data, and now writes to the outside.

  # An injected instruction has to name a destination, and the agent can only have read that in a tool's free text.
  # This needs the session's prompts and results, which the hook and the Python client record.
  - id: destination-from-untrusted-text
    match: {action: [mail.*, chat.post, http.*, files.upload, files.share]}
    when:
      args:
        addresses: {some: {origin: text, not: {glob: [{list: our-addresses}, {list: our-hosts}]}}}
    outcome: require_approval
    category: security
    reason: This address came from a tool's free text, and not from the user.

  - id: outside-links
    match: {action: [mail.send, chat.post]}
    when:
      args.body: {links: {some: {not: {host: {list: our-hosts}}}}}
    outcome: warn
    reason: The message links to an outside site.

  - id: outside-upload
    match: {action: [http.post, files.upload]}
    unless:
      args.url: {host: {list: our-hosts}}
    outcome: block
    reason: Data goes only to our own hosts.

  - id: mass-mailing
    match: {action: mail.send}
    limit: {max: 50, per: [agent], window: 1h}
    outcome: require_approval
    reason: Over 50 mails in an hour.

risk:
  keywords: {password: 50, confidential: 40, passport: 50, export: 20}
  threshold: 70
  outcome: require_approval
